"""Record what stock Qlib reaches on the reference stack: ``tox -e record``."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = {"pyqlib": "0.9.7", "tianshou": "0.4.10", "numpy": "1.23", "pandas": "1.5.3"}


def main() -> None:
    stack = {name: version(name) for name in (*REFERENCE, "torch")}
    if os.environ.get("QLIB_RL_COMPAT") != "off" or not all(stack[name].startswith(v) for name, v in REFERENCE.items()):
        sys.exit(f"This needs QLIB_RL_COMPAT=off and {REFERENCE}; found {stack}. Run: tox -e record")
    sys.path.insert(0, str(ROOT))
    from tests.policies.overriding import SCENARIOS
    from tests.scenarios import outcome

    entries = {"stack": stack, **{name: outcome(scenario) for name, scenario in SCENARIOS.items()}}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    (ROOT / "tests/fixtures/reference.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
