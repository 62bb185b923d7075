from unittest import mock

import numpy as np
import pytest
import torch
from qlib.rl.order_execution import PPO, Recurrent
from qlib.rl.order_execution.policy import PPOActor, PPOCritic
from tianshou.data import Batch
from torch import nn

from tests import task
from tests.switching import without_speed_patches


def learn(layers):
    """The passes through the trunk in two minibatches, and the weights. A hook would turn the shortcut off."""
    task.seed()
    seen = {name: torch.ones(8) for name in ("cur_tick", "cur_step", "num_step", "target", "acquiring")}
    seen.update(data_processed=torch.rand(8, 4, 5), position_history=torch.rand(8, 3))
    trunk = Recurrent(seen, hidden_dim=4, output_dim=6)
    trunk.fc = nn.Sequential(*trunk.fc, nn.Tanh(), *layers())
    policy = task.make_policy(trunk=trunk, lr=1e-4)
    figures = {name: torch.rand(8) for name in ("adv", "returns", "v_s", "logp_old")}
    with mock.patch.object(torch, "tanh", wraps=torch.tanh) as tanh:
        policy.learn(Batch(obs=seen, act=torch.zeros(8), **figures), batch_size=4, repeat=1)
    return tanh.call_count, task.weights(policy)


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.mark.parametrize(
    ("layers", "passes"),
    [(list, 2), (lambda: [nn.Dropout()], 4), (lambda: [nn.BatchNorm1d(6)], 4), (lambda: [Noise()], 4)],
)
def test_the_trunk_runs_once_only_where_that_changes_nothing(layers, passes):
    fast = learn(layers)
    with without_speed_patches():
        plain = learn(layers)
    assert (fast[0], plain[0]) == (passes, 4)
    np.testing.assert_allclose(fast[1], plain[1], rtol=0, atol=1e-5)


@pytest.mark.parametrize("cls", [PPO, PPOActor, PPOCritic, nn.Linear])
def test_a_forward_that_is_assigned_on_a_class_gets_both_passes(cls, monkeypatch):
    usual = cls.forward
    monkeypatch.setattr(cls, "forward", lambda *args, **kwargs: usual(*args, **kwargs))
    assert learn(list)[0] == 4
