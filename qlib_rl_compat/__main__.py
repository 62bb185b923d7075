"""``python -m qlib_rl_compat``."""

import sys

from qlib_rl_compat.cli import main

if __name__ == "__main__":
    sys.exit(main())
