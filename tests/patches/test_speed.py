import os
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from qlib.rl.order_execution import PPO, Recurrent
from qlib.rl.utils import LogWriter
from torch import nn

from qlib_rl_compat.envs import stacking
from tests import processes, task


def test_a_method_that_is_assigned_on_qlibs_policy_sees_the_infos(monkeypatch):
    def process_fn(self, batch, buffer, indices):
        seen.append((type(buffer).__name__, "number" in batch.info.log))
        return usual(self, batch, buffer, indices)

    seen, usual = [], PPO.process_fn
    monkeypatch.setattr(PPO, "process_fn", process_fn)
    task.fit(task.make_vessel())
    assert seen == [("VectorReplayBuffer", True)]


def test_a_users_policy_still_sees_the_infos():
    class Reader(PPO):
        def process_fn(self, batch, buffer, indices):
            seen.append(batch.info.log.number[:, 1].tolist() == batch.obs[:, 3].tolist())
            return super().process_fn(batch, buffer, indices)

    seen = []
    task.fit(task.make_vessel(task.make_policy(Reader)))
    assert seen == [True]


def test_numba_compiles_once_and_survives_a_damaged_or_unwritable_cache():
    """One process, importing the same module anew: a real one for each case would take a minute."""
    Path("kernel.py").write_text("import numba\n@numba.njit\ndef double(x):\n    return 2 * x\n")
    code = """
        import importlib, pathlib, sys, numba, kernel
        from qlib_rl_compat.patches._changes import applying
        from qlib_rl_compat.patches._upstream import ShapeError
        from qlib_rl_compat.patches.tianshou import numba_cache
        sys.modules["tianshou.kernel"] = kernel
        def hits():
            importlib.reload(kernel)
            with applying("numba_cache"):
                numba_cache()
            assert kernel.double(2) == 4
            return sum(kernel.double.stats.cache_hits.values())
        print(hits(), hits())
        for index in pathlib.Path("cache").rglob("kernel*.nbi"):
            index.write_bytes(b"damaged")
        print(hits(), hits())
        numba.config.CACHE_DIR = "kernel.py/below_a_file"
        try:
            hits()
        except ShapeError as error:
            print("NUMBA_CACHE_DIR" in str(error))
    """
    assert processes.run(code, NUMBA_CACHE_DIR=os.path.abspath("cache")).stdout.split() == ["0", "1", "0", "1", "True"]
    assert not list(Path().glob("__pycache__/*.nb?"))


def test_numba_is_cached_while_a_finalizer_imports_a_module():
    """Before Python 3.12 any allocation may collect garbage, and a finalizer's warning imports tracemalloc."""
    code = """
        import gc, sys, numba, platformdirs
        from qlib_rl_compat.patches._changes import applied, applying
        from qlib_rl_compat.patches.tianshou import numba_cache
        gc.callbacks.append(lambda phase, info: sys.modules.setdefault(f"late{len(sys.modules)}", gc))
        sys.modules.update({f"early{number}": gc for number in range(10_000)})
        with applying("numba_cache"):
            numba_cache()
        print("numba_cache" in applied)
    """
    assert processes.run(code, NUMBA_CACHE_DIR=os.path.abspath("cache")).stdout.split() == ["True"]


def test_writers_take_a_mean_without_np_mean():
    with mock.patch.object(np, "mean", side_effect=AssertionError):
        assert LogWriter.aggregation([1.0, 2.0]) == 1.5


def test_qlibs_own_policy_is_spared_the_infos():
    vessel = task.make_vessel()
    with mock.patch.object(stacking, "object_array", wraps=stacking.object_array) as stack:
        task.fit(vessel)
    rows = [row for call in stack.call_args_list for row in call.args[0]]
    assert rows
    assert not any("log" in row for row in rows)


def test_tianshous_compiled_functions_are_cached():
    from tianshou.data.utils import segtree

    assert segtree._reduce.stats.cache_path


def test_recurrent_reads_no_bar_after_the_current_one():
    seen = {name: torch.ones(1) for name in ("cur_tick", "cur_step", "num_step", "target", "acquiring")}
    seen.update(data_processed=torch.ones(1, 48, 5), position_history=torch.ones(1, 8))
    with mock.patch.object(nn.functional, "linear", wraps=nn.functional.linear) as linear:
        Recurrent(seen)(seen)
    bars = linear.call_args_list[0].args[0]
    assert bars.numel() == 2 * 5  # a bar of zeros, and the first
