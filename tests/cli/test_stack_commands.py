import json
import re
from pathlib import Path

import pytest

from qlib_rl_compat import cli, stack
from qlib_rl_compat.activation.table import PATCHES
from tests.processes import python


@pytest.mark.core
def test_a_stack_that_cannot_work_names_its_fix(monkeypatch, capsys):
    installed = stack.version
    monkeypatch.setattr(stack, "version", lambda name: "0.9.1" if name == "pyqlib" else installed(name))
    assert cli.main(["doctor"]) == 1
    assert 'pip install "pyqlib>=0.9.6"' in capsys.readouterr().out


@pytest.mark.core
def test_doctor_fits_one_screen_and_lists_everything_on_request(capsys):
    assert cli.main(["doctor"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24
    assert f"tianshou        {stack.version('tianshou')}" in lines
    assert lines[-1] == "This stack works."
    assert cli.main(["doctor", "--verbose"]) == 0
    listing = capsys.readouterr().out
    assert "Trainer.fit: changed by" in listing
    assert [patch.name for patch in PATCHES if f" {patch.name} " not in listing] == []


@pytest.mark.core
def test_doctor_fits_one_screen_when_much_is_wrong(monkeypatch, capsys):
    causes = [f"Fault {number}." + "\n    More." * 9 for number in range(9)]
    monkeypatch.setattr(stack, "problems", lambda: [stack.Problem(cause, "mend it") for cause in causes])
    assert cli.main(["doctor"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 30
    assert "9 problems" in lines[-1]
    assert cli.main(["doctor", "--verbose"]) == 1
    listing = capsys.readouterr().out
    assert all(cause in listing for cause in causes)


@pytest.mark.core
def test_the_demo_learns(capsys):
    assert cli.main(["demo"]) == 0
    before, after = map(float, re.findall(r"training +([\d.]+)", capsys.readouterr().out))
    assert before < 0.7 < 0.95 < after


@pytest.mark.one_stack
def test_doctor_accounts_for_every_patch_and_compat_alone_trains():
    report = json.loads(python("-m", "qlib_rl_compat", "doctor", "--json", QLIB_RL_COMPAT="compat,-gym_banner").stdout)
    assert report["ok"]
    assert report["hook_active"]
    assert report["versions"]["tianshou"] == stack.version("tianshou")
    states = {patch["name"]: (patch["state"], patch["detail"]) for patch in report["patches"]}
    assert states["finite_env"] == ("applied", "")
    assert states["gym_banner"] == states["data_queue"] == ("skipped", "switched off by QLIB_RL_COMPAT")
    assert {patch["kind"] for patch in report["patches"] if patch["state"] == "applied"} == {"compat"}


@pytest.mark.parametrize("target", [["script.py"], ["-m", "script"]])
@pytest.mark.one_stack
def test_run_patches_where_the_hook_cannot(target):
    Path("script.py").write_text("import sys; print(__name__, sys.argv[1:], sys.meta_path[0].__name__); sys.exit(3)")
    done = python("-S", "-m", "qlib_rl_compat", "run", *target, "--flag", "-m", check=False)
    assert (done.stdout.strip(), done.returncode) == ("__main__ ['--flag', '-m'] PatchFinder", 3), done.stderr
