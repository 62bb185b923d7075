"""Notes which lines of Qlib and tianshou a program runs, in its threads and forked workers too."""

import importlib.util
import os
import sys
import threading
from pathlib import Path

FOLDERS = {name: Path(importlib.util.find_spec(name).origin).parent for name in ("qlib", "tianshou")}
TRACED = (str(FOLDERS["qlib"] / "rl"), str(FOLDERS["tianshou"]))


def start(path):
    """Append each line to `path` when it first runs, since a worker may be killed before it could save anything."""
    file, seen = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), set()

    def on_line(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        if event == "line" and place not in seen:
            seen.add(place)
            os.write(file, "{}:{}\n".format(*place).encode())
        return on_line

    def on_call(frame, event, _):
        return on_line if frame.f_code.co_filename.startswith(TRACED) else None

    threading.settrace(on_call)
    sys.settrace(on_call)
