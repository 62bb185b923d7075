"""A command whose reader has gone, as under ``| head``, finishes its work and keeps its exit status."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import environment

pytestmark = pytest.mark.one_stack


def run_unread(*arguments, **variables):
    """The exit status. It is 1 after a traceback, and 120 if Python cannot flush at exit."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "qlib_rl_compat", *arguments]
        return subprocess.run(command, stdout=pipe, stderr=pipe, env=environment(**variables)).returncode


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["train", "--help"], 0), (["train"], 2)])
def test_usage(arguments, status, unbuffered):
    assert run_unread(*arguments, PYTHONUNBUFFERED=unbuffered) == status


def test_a_command_that_prints_as_it_works():
    assert run_unread("demo", PYTHONUNBUFFERED="1") == 0


def test_a_users_program_keeps_pythons_own_streams_and_garbage_collector():
    Path("script.py").write_text(
        "import gc, sys; sys.exit(7 if sys.stdout is sys.__stdout__ and gc.get_threshold()[0] <= 2000 else 8)"
    )
    assert run_unread("run", "script.py") == 7
