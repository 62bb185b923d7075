import os
from pathlib import Path

import numpy as np
import pytest
import torch
from qlib.rl.order_execution import PPO
from torch import nn

from tests import processes, task


def train(layers, shared, monkeypatch):
    task.seed()
    trunk, passes = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), *layers()), []
    trunk.output_dim = 6
    vessel = task.make_vessel(task.make_policy(trunk=trunk))
    with monkeypatch.context() as patched:
        patched.setattr(nn.Tanh, "forward", lambda self, x: passes.append(torch.is_grad_enabled()) or x.tanh())
        if not shared:
            patched.setattr(PPO, "learn", PPO.learn.__wrapped__)
        task.fit(vessel, 2)
    return sum(passes), task.weights(vessel.policy)


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.mark.parametrize(
    ("layers", "passes"),
    [(list, 4), (lambda: [nn.Dropout()], 8), (lambda: [nn.BatchNorm1d(6)], 8), (lambda: [Noise()], 8)],
)
def test_the_trunk_runs_once_only_where_that_changes_nothing(layers, passes, monkeypatch):
    fast, plain = train(layers, True, monkeypatch), train(layers, False, monkeypatch)
    assert (fast[0], plain[0]) == (passes, 8)
    np.testing.assert_allclose(fast[1], plain[1], rtol=0, atol=1e-5)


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
        from qlib_rl_compat.patching import ShapeError
        from qlib_rl_compat.policies import numba_cache
        sys.modules["tianshou.kernel"] = kernel
        def hits():
            numba_cache.enable(importlib.reload(kernel))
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
