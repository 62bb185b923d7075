import textwrap

import pytest

from qlib_rl_compat import stack
from tests.processes import python, run

pytestmark = pytest.mark.one_stack


@pytest.mark.core
def test_the_hook_is_active_and_imports_next_to_nothing():
    assert "PatchFinder" in run("import sys; print(sys.meta_path)").stdout
    code = """
        import sys
        before = set(sys.modules)
        import qlib_rl_compat.activation.hook as hook
        hook.start(); hook.start()
        print(sys.meta_path.count(hook.PatchFinder), *sorted(set(sys.modules) - before))
    """
    bare = python("-S", "-c", "import os\n" + "\n".join(map(str.strip, code.splitlines())))
    assert bare.stdout.split() == ["1", "qlib_rl_compat", "qlib_rl_compat.activation", "qlib_rl_compat.activation.hook"]


def test_an_ordinary_backtest_loads_neither_torch_nor_tianshou_and_shows_no_banner():
    done = run("import sys, qlib.backtest, qlib.rl.interpreter; print({'torch', 'tianshou'} & set(sys.modules))")
    assert done.stdout.strip() == "set()"
    assert "unmaintained" not in done.stderr


def test_a_program_without_reinforcement_learning_meets_only_compat_rows_and_cures_for_crashes():
    code = """
        import qlib.backtest, qlib.contrib.strategy, qlib.contrib.evaluate
        from qlib_rl_compat.activation.table import PATCHES
        from qlib_rl_compat.patches._changes import applied
        outside = [patch for patch in PATCHES if patch.name in applied and not patch.target.startswith("qlib.rl")]
        print(*(patch.name for patch in outside if patch.kind != "compat"))
    """
    assert run(code).stdout.split() == ["last_day", "benchmark_bars"]


def test_off_adds_no_finder():
    assert (
        "Finder'>"
        not in run("import sys; print([f for f in sys.meta_path if 'compat' in repr(f)])", QLIB_RL_COMPAT="off").stdout
    )


def test_a_misspelt_kind_lists_the_valid_values_once():
    assert run("pass", QLIB_RL_COMPAT="compat,sped").stderr.count("compat, repair, speed") == 1
    doctor = python("-m", "qlib_rl_compat", "doctor", check=False, QLIB_RL_COMPAT="compat,sped")
    assert doctor.returncode == 1
    assert "Fix: unset QLIB_RL_COMPAT" in doctor.stdout


def test_a_misspelt_kind_refuses_qlib_and_does_not_run_it_unpatched():
    done = python("-c", "import qlib.rl", check=False, QLIB_RL_COMPAT="sped")
    assert "ValueError: QLIB_RL_COMPAT='sped' is not valid" in done.stderr.splitlines()[-1]


def test_an_unknown_row_gives_one_warning_that_names_a_similar_row_which_is_still_on():
    code = """
        import multiprocessing, qlib_rl_compat, qlib.backtest
        from qlib_rl_compat.patches._changes import applied
        qlib_rl_compat.uninstall()
        qlib_rl_compat.install()
        worker = multiprocessing.get_context("spawn").Process(target=qlib_rl_compat.install)
        worker.start()
        worker.join()
        print("last_day" in applied, "benchmark_bars" in applied, worker.exitcode)
    """
    done = run(code, QLIB_RL_COMPAT="-last_dya,-zzz,-benchmark_bars", PYTHONWARNINGS="always::RuntimeWarning")
    assert done.stdout.split() == ["True", "False", "0"]
    [warning] = [line for line in done.stderr.splitlines() if "no such patch" in line]
    assert "last_dya. That name is ignored. The patch last_day has a similar name, and is still on." in warning
    assert warning.endswith("zzz. That name is ignored.")


def test_help_shows_the_package_without_the_extras():
    code = """
        import pydoc, sys, qlib_rl_compat, qlib_rl_compat.stack
        installed = qlib_rl_compat.stack.version
        qlib_rl_compat.stack.version = lambda name: None if name == "gymnasium" else installed(name)
        print(pydoc.render_doc(qlib_rl_compat, renderer=pydoc.plaintext))
        qlib_rl_compat.make_env(None, None, None, [0])
    """
    done = python("-c", textwrap.dedent(code), check=False)
    assert "make_env(simulator_fn" in done.stdout
    assert 'Run: pip install "gymnasium' in done.stderr.splitlines()[-1]


def test_install_rescues_a_live_kernel_after_a_failed_import():
    done = run(
        """
        import os
        try:
            from qlib.rl.utils import vectorize_env
            import qlib.rl.order_execution
        except ImportError:
            print("failed first")
        del os.environ["QLIB_RL_COMPAT"]
        import qlib_rl_compat
        qlib_rl_compat.install()
        qlib_rl_compat.install()
        import qlib.rl.trainer
        from tests import task
        task.fit(task.make_vessel())
        print(len(task.play(task.games(5)).played), qlib.rl.trainer.trainer.vectorize_env is vectorize_env)
        print(hasattr(vectorize_env, "__wrapped__"))
        """,
        QLIB_RL_COMPAT="off",
    )
    assert ("failed first" in done.stdout) == stack.has("algorithms")
    assert done.stdout.split()[-3:] == ["5", "True", "True"]


@pytest.mark.parametrize("imported", ["sys", "qlib"])
def test_patches_apply_behind_a_finder_that_loads_qlib_itself(imported):
    code = f"""
        import sys, {imported}
        from importlib.machinery import PathFinder

        class First:
            def find_spec(name, path=None, target=None):
                return PathFinder.find_spec(name, path) if name.startswith("qlib") else None

        sys.meta_path.insert(0, First)
        import qlib.rl.interpreter
        print(*(hasattr(each, "__wrapped__") for each in (qlib.rl.StateInterpreter.validate, qlib.rl.Reward.log)))
    """
    assert run(code).stdout.split() == ["True", "True"]


def test_every_row_applies_when_the_engine_is_what_imports_qlib():
    code = """
        import qlib_rl_compat.engine.order_env
        from qlib_rl_compat.activation import registry
        from qlib_rl_compat.patches._changes import applied
        print(registry.problems(), {"array_simulator", "batched_mode"} <= applied)
    """
    assert run(code).stdout.split() == ["[]", "True"]
