"""Add this stack's code to ``patches/known_code.json``, after reading what changed in each function that it prints.

Rows that replace or skip one of Qlib's functions apply only to the sources listed there.
"""

import importlib
import json

from qlib_rl_compat.activation.table import PATCHES
from qlib_rl_compat.patches import _upstream

known = json.loads(_upstream.KNOWN_CODE.read_bytes())


def accept(name, code):
    if _upstream.digest(code) not in known.setdefault(name, []):
        known[name].append(_upstream.digest(code))
        print(name)
    return True


if __name__ == "__main__":
    _upstream.is_known = accept
    for patch in PATCHES:
        importlib.import_module(patch.trigger)
    from qlib_rl_compat.patches.qlib.rl.contrib import _command_parts

    _command_parts.ORDER_LIST.require()  # no row asks for it until a trainer runs
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(known[name])}" for name in sorted(known))
    _upstream.KNOWN_CODE.write_bytes(f"{{\n{lines}\n}}\n".encode())
