import errno
import os
import time
from pathlib import Path

import pytest

from qlib_rl_compat import files


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_another_program_has_open_is_waited_for_and_never_lost(monkeypatch, refusals):
    def replace_as_on_windows(draft, path):
        if len(waits) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied", str(draft))
        real(draft, path)

    waits, real, path = [], os.replace, Path("kept")
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "replace", replace_as_on_windows)
    monkeypatch.setattr(time, "sleep", waits.append)
    if refusals == 2:
        files.write_bytes(path, b"new")
    else:
        with pytest.raises(PermissionError, match="denied: 'kept'"):
            files.write_bytes(path, b"new")
    left = [(each.name, each.read_bytes()) for each in Path().iterdir()]
    assert left == [("kept", b"new" if refusals == 2 else b"old")]
