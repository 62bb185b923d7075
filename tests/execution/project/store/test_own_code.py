"""A run keeps the code that it was trained with, whatever becomes of the user's files."""

import sys
from pathlib import Path

import pytest

from qlib_rl_compat.execution import load, prepare, train
from qlib_rl_compat.execution.workflows.training import fitting
from tests.execution.project.bars import make_bars, save, shorten

pytestmark = pytest.mark.one_stack
NETWORK = """
from pathlib import Path
from qlib.rl.order_execution import Recurrent
from my_helpers.numbers import FACTOR

class Mine(Recurrent):
    made_of = (FACTOR, {version}, Path(__file__).with_name("beside.txt").read_text())
"""


@pytest.fixture(autouse=True)
def project(scratch_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # It would miss an edit within the same second.
    prepare(make_bars(days=6), out="p")
    shorten("p", max_epoch=1)
    yield
    for name in ("my_network", "my_helpers", "my_helpers.numbers"):
        sys.modules.pop(name, None)


def write(folder, version):
    save(NETWORK.format(version=version), f"{folder}/my_network.py")
    save(f"FACTOR = {version}", f"{folder}/my_helpers/numbers.py")
    save("data", f"{folder}/beside.txt")


def using(module_path="my_network"):
    return {"network.class": "Mine", "network.module_path": module_path}


def made_of(project="p", seed=None):
    return load(project, "t", seed).strategy()._policy.actor.extractor.made_of


@pytest.mark.parametrize(
    ("folder", "module_path"), [("p", "my_network"), ("p", "my_network.py"), ("lib", "my_network")]
)
def test_edited_modules_do_not_change_a_run(folder, module_path):
    write(folder, 1)
    sys.path.append(str(Path("lib").resolve()))
    train("p", changes=using(module_path), name="t")
    write(folder, 2)
    assert made_of() == (1, 1, "data")
    Path(folder, "my_network.py").unlink()
    Path("p").rename("moved")
    with pytest.warns(UserWarning, match="goes on with its copy"):
        train("moved", "t", resume=True)
    assert made_of("moved") == (1, 1, "data")


def test_all_seeds_train_the_code_of_the_moment_when_train_began(monkeypatch):
    write("p", 0)
    sys.path.append(str(Path("p").resolve()))
    stale = __import__("my_network")  # as in a notebook
    write("p", 1)
    trained = []

    def look_and_edit(self, trainer, vessel):
        trained.append(vessel.policy.actor.extractor.made_of[:2])
        write("p", 2)

    monkeypatch.setattr(fitting.Record, "on_fit_start", look_and_edit, raising=False)
    train("p", seeds=[1, 2], changes=using(), name="t")
    assert made_of(seed=2)[:2] == (1, 1) and sys.modules["my_network"] is stale
    train("p", seeds=[1, 2], changes=using(), name="t", overwrite=True)
    assert trained == [(1, 1), (1, 1), (2, 2), (2, 2)] and made_of()[:2] == (2, 2)


def test_a_module_that_cannot_be_imported_gets_one_line():
    save("x = 1\n1 / 0", "p/my_network.py")
    with pytest.raises(ValueError, match=r"my_network cannot be imported. ZeroDivisionError.*my_network.py, line 2"):
        train("p", changes=using())


PACED = """
from qlib_rl_compat.execution import VolumePaceActionInterpreter

class Paced(VolumePaceActionInterpreter):
    def pace(self):  # Training never calls it.
        from my_helpers.numbers import late
        return late()
"""
LATE = """
def late():
    import my_network
    import importlib.util
    from . import more
    assert importlib.import_module("my_network") is my_network and importlib.util.find_spec("os")
    return my_network.PACE, more.PACE
"""


@pytest.mark.parametrize("module_path", ["my_paces", "my_paces.py"])
def test_a_module_imported_within_a_method_is_the_copy_of_that_run(module_path):
    save(PACED, "p/my_paces.py")
    save(LATE, "p/my_helpers/numbers.py")
    changes = {"action_interpreter.class": "Paced", "action_interpreter.module_path": module_path}
    policies = []
    for pace in (1, 2, 3):
        save(f"PACE = {pace}", "p/my_network.py")
        save(f"PACE = {10 * pace}", "p/my_helpers/more.py")
        if pace < 3:
            train("p", changes=changes, name=f"t{pace}")
            policies.append(load("p", f"t{pace}").strategy()._action_interpreter)
    Path("p").rename("moved")
    sys.path.insert(0, str(Path("moved").resolve()))
    callers = __import__("my_network")
    assert [each.pace() for each in policies * 2] == [(1, 10), (2, 20)] * 2
    assert sys.modules["my_network"] is callers and callers.PACE == 3
