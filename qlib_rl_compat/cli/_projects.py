"""What `prepare`, `train` and `report` share."""

from __future__ import annotations

import argparse
import sys

from qlib_rl_compat import execution
from qlib_rl_compat.execution.market.errors import InputError


def call(function: str, args: argparse.Namespace) -> int:
    """Call the API function of that name with the options that were given, and print its result or its complaint."""
    options = {name: value for name, value in vars(args).items() if name not in ("command", "handler")}
    try:
        result = getattr(execution, function)(**{name: value for name, value in options.items() if value is not None})
    except (InputError, OSError) as error:
        print(f"qlib-rl-compat {function}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted." + (" Continue with --resume." if function == "train" else ""), file=sys.stderr)
        return 130
    encoding = sys.stdout.encoding or "utf-8"
    print(str(result).encode(encoding, "backslashreplace").decode(encoding))
    return 0
