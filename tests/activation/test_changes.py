"""The record of changes: undo, all or nothing, one place for each function, and known code only."""

import functools
import inspect
import linecache
import os
import pydoc
import re
import sys
import warnings
from pathlib import Path

import pytest
from qlib.rl.order_execution import PPO, Recurrent, SingleAssetOrderExecutionSimple
from qlib.rl.order_execution.policy import PPOCritic
from qlib.rl.trainer import Checkpoint, Trainer
from qlib.rl.utils import DataQueue, finite_env, vectorize_env
from tianshou.data import Batch

import qlib_rl_compat
from qlib_rl_compat import cli
from qlib_rl_compat.activation import diagnosis, registry
from qlib_rl_compat.activation.table import PATCHES
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.workflows import qlib_setup
from qlib_rl_compat.patches import _changes
from qlib_rl_compat.patches._upstream import ShapeError
from qlib_rl_compat.policies import generation
from tests import task
from tests.switching import switched_to

ROWS = {patch.name: patch for patch in PATCHES}


def our_traces():
    """Every attribute of Qlib's and tianshou's modules and classes that comes from this package."""
    modules = {
        name: module
        for name, module in sys.modules.copy().items()
        if name.startswith(("qlib.", "tianshou")) and getattr(vars(module).get("__spec__"), "origin", None)
    }
    classes = [value for module in modules.values() for value in vars(module).values() if isinstance(value, type)]
    for owner in (*modules.values(), *(cls for cls in classes if cls.__module__ in modules)):
        for name, value in vars(owner).items():
            value = getattr(value, "fget", None) or getattr(value, "__func__", value)
            home = value.__globals__["__name__"] if inspect.isfunction(value) else type(value).__module__
            if (value.__module__ if isinstance(value, type) else home).startswith("qlib_rl_compat"):
                yield f"{owner.__name__}.{name}"


def test_uninstall_takes_everything_back_and_install_applies_it_again():
    diagnosis.diagnose()
    before = _changes.changed()
    assert len(set(our_traces())) > 60
    with switched_to("off"):
        assert list(our_traces()) == []
        assert _changes.changed() == {}
        assert not any("qlib_rl_compat" in repr(finder) for finder in sys.meta_path)
    assert _changes.changed() == before
    assert len(task.play(task.games(3)).played) == 3


def test_a_function_that_is_held_across_uninstall_runs_qlibs_code():
    held = finite_env.vectorize_env
    with switched_to("off"), pytest.raises(KeyError):
        held(lambda: None, "ray", 1, [])
    assert inspect.unwrap(vectorize_env) is inspect.unwrap(finite_env.vectorize_env)


def test_rows_share_one_wrapper_which_goes_with_the_last_of_them():
    def decorator(original):
        return lambda self, *args: sorted({"one", "other"} & _changes.applied)

    try:
        for row in ("one", "other"):
            with _changes.applying(row):
                _changes.decorate(PPOCritic, "forward", decorator)
        assert PPOCritic.forward(None) == ["one", "other"]
        assert PPOCritic.forward.__wrapped__.__globals__["__name__"] == "qlib.rl.order_execution.policy"
        _changes.undo("one")
        assert PPOCritic.forward(None) == ["other"]
        with pytest.raises(RuntimeError, match="forward is changed by other"), _changes.applying("second"):
            _changes.wrap(PPOCritic, "forward", lambda original, self, *args: None)
    finally:
        _changes.undo("one")
        _changes.undo("other")
    assert not hasattr(PPOCritic.forward, "__wrapped__")


def test_help_on_a_changed_function_names_its_rows_and_their_code():
    diagnosis.diagnose()
    for function, rows in (
        (Trainer.fit, "dealt_states, exact_resume, writer_events"),
        (Trainer.get_policy_state_dict, "safe_weights"),
        (DataQueue.get, "data_queue"),
        (finite_env.vectorize_env, "finite_env"),
        (Batch.__getitem__, "quick_batches"),
    ):
        page = pydoc.plain(pydoc.render_doc(function))
        assert f"Changed by qlib-rl-compat: {rows}." in page
        file, line = re.search(r"The code is at (.*):(\d+)\.", page).groups()
        assert Path(qlib_rl_compat.__file__).parent in Path(file).parents
        assert linecache.getline(file, int(line)).startswith("def ")
    assert Trainer.fit.__doc__.startswith(inspect.getdoc(Trainer.fit.__wrapped__))


def test_a_row_that_fails_half_way_changes_nothing():
    before = dict(vars(Trainer)), _changes.changed()
    with pytest.raises(ShapeError, match="no longer takes"), _changes.applying("trial"):
        _changes.assign(Trainer, "novelty", 1)
        _changes.wrap(Trainer, "initialize", lambda original, self: None)
        _changes.wrap(Trainer, "initialize_iter", lambda original, self, context: None)
    assert (dict(vars(Trainer)), _changes.changed()) == before
    assert "trial" not in _changes.applied


def test_a_wrapper_must_take_upstreams_keywords():
    with pytest.raises(ShapeError, match=r"now also takes \(max_iters, "), _changes.applying("trial"):
        _changes.wrap(Trainer, "__init__", lambda original, self: None)


def test_a_row_steps_aside_from_code_that_it_was_not_written_against(monkeypatch):
    with switched_to("off"), monkeypatch.context() as patch:
        theirs = functools.wraps(Checkpoint._save_checkpoint)(lambda self, trainer: None)
        patch.setattr(Checkpoint, "_save_checkpoint", theirs)
        patch.setattr(Recurrent, "forward", Recurrent._init_extra_branches)  # Qlib's code, but another function
        patch.delenv("QLIB_RL_COMPAT")
        qlib_rl_compat.uninstall()
        with pytest.warns(RuntimeWarning, match="did not apply atomic_checkpoints"):
            qlib_rl_compat.install()
        for name in ("atomic_checkpoints", "short_recurrence"):
            assert registry.outcome(ROWS[name]).detail.endswith("not the code that this patch was written against")
        assert Checkpoint._save_checkpoint is theirs
        qlib_rl_compat.uninstall()


def test_a_wrapped_method_that_is_inherited_follows_its_base_class(monkeypatch):
    monkeypatch.setattr(PPO.__base__, "learn", lambda self, *args, **kwargs: {"mine": 1})
    vessel = task.make_vessel()
    task.fit(vessel)
    assert vessel.result["mine"] == 1


def test_doctor_says_who_changed_a_function(capsys):
    assert cli.main(["doctor", "Trainer.fit"]) == 0
    line = "qlib.rl.trainer.trainer.Trainer.fit: changed by dealt_states, exact_resume, writer_events\n"
    assert capsys.readouterr().out == line


def test_the_order_of_the_rows_does_not_matter(monkeypatch):
    diagnosis.diagnose()
    before = _changes.changed()
    with monkeypatch.context() as patch:
        patch.setattr(registry, "PATCHES", PATCHES[::-1])
        with switched_to("all"):
            assert _changes.changed() == before
            assert len(task.play(task.games(3)).played) == 3


@pytest.mark.one_stack
@pytest.mark.parametrize(
    ("owner", "name", "row", "taken_along"),
    [
        (DataQueue, "get", "data_queue", "batched_mode"),
        (SingleAssetOrderExecutionSimple, "_next_time", "batched_mode", None),
    ],
)
def test_on_a_changed_qlib_doctor_says_what_is_lost_and_train_refuses(monkeypatch, owner, name, row, taken_along):
    with switched_to("off"), monkeypatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patch.setattr(owner, name, owner.done)  # Qlib's code, but not the function that the rows know
        patch.delenv("QLIB_RL_COMPAT")
        qlib_rl_compat.install()
        assert not {row, taken_along, "array_simulator"} & _changes.applied
        ((cause, fix),) = registry.problems()
        assert f"The patch {row} is not applied" in cause
        assert "train and evaluate" in cause
        assert f"Without {taken_along or row}: " in cause
        with pytest.raises(InputError, match=f"^train cannot work .* patch {row}, .*{name} is not the code.*install"):
            qlib_setup.install_patches("train")
        qlib_setup.install_patches("load")  # which trains nothing
        assert "pip install" in fix
        qlib_rl_compat.uninstall()
    assert registry.problems() == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_steps_aside_takes_along_those_that_need_it_in_any_order_of_imports(monkeypatch, order):
    with switched_to("off"), monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="apply data_queue"):
        patch.setattr(DataQueue, "get", DataQueue.done)
        patch.delenv("QLIB_RL_COMPAT")
        registry.selection.cache_clear()
        for module in ["qlib.rl.utils.data_queue", "qlib.rl.trainer.trainer", "qlib.rl.order_execution"][::order]:
            registry.after_import(module)
        assert "logger_list" in _changes.applied
        assert not {"dealt_states", "batched_mode", "array_simulator"} & _changes.applied
        assert not hasattr(Trainer.venv_from_iterator, "__wrapped__")
        qlib_rl_compat.uninstall()


def test_installing_makes_calls_mean_04():
    with switched_to(os.environ.get("QLIB_RL_COMPAT", "")):
        assert generation.means_04()
