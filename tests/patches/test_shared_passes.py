import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch
from torch import nn

from qlib_rl_compat.patches.qlib.rl.order_execution._shared_passes import shared_output_at
from qlib_rl_compat.training.episode_minibatches import EpisodeBatch, sharing_passes


def layers_and_days(seed):
    torch.manual_seed(seed)
    days = torch.randn(4, 9, 3)
    days[1, :5] = days[0, :5]
    return nn.Linear(3, 6), nn.GRU(6, 5, batch_first=True), days


def some_steps(days):
    day, last = torch.randint(4, (12,)), torch.randint(9, (12,))
    # Days 0 and 1 share a key, and are the same only up to a point.
    return days[day] * (torch.arange(9) <= last[:, None])[..., None], last, day.clamp(min=1).numpy()


def plainly(embed, rnn, inputs, last):
    return rnn(embed(inputs))[0][torch.arange(len(last)), last]


@given(st.integers(0, 999))
def test_outputs_and_gradients_are_torchs(seed):
    embed, rnn, days = layers_and_days(seed)
    (inputs, last, keys), weights = some_steps(days), [*embed.parameters(), *rnn.parameters()]
    with sharing_passes():
        ours = shared_output_at(embed, rnn, inputs, last, keys)
    theirs, direction = plainly(embed, rnn, inputs, last), torch.randn(12, 5)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(output, weights, direction) for output in (ours, theirs)))


@given(st.integers(0, 999))
def test_a_pass_goes_on_only_while_inputs_and_weights_are_the_same(seed):
    embed, rnn, days = layers_and_days(seed)
    with sharing_passes(), torch.no_grad():
        for call in range(8):
            rnn.bias_hh_l0.data += call == 5
            inputs, last, keys = (each[: 1 + call % 3] for each in some_steps(days))
            torch.testing.assert_close(
                shared_output_at(embed, rnn, inputs, last, keys), plainly(embed, rnn, inputs, last)
            )


def test_a_day_is_read_once_in_a_rollout_and_once_in_a_minibatch():
    (embed, rnn, days), read = layers_and_days(0), []
    embed.register_forward_hook(lambda module, inputs, output: read.append(len(output)))
    with sharing_passes():
        with torch.no_grad():
            for last in (2, 5, 8):
                shared_output_at(embed, rnn, days, torch.full((4,), last), np.arange(4))
        shared_output_at(embed, rnn, days.repeat(3, 1, 1), torch.arange(12) // 4 * 4, np.arange(12) % 4)
    assert read == [12, 12, 12, 36]


@pytest.mark.parametrize("size", [1, 7, 20, 500])
def test_minibatches_hold_whole_episodes_and_every_step_once(size):
    episode = np.repeat(np.arange(30), np.random.RandomState(0).randint(1, 6, 30))
    batch = EpisodeBatch(Batch(episode=episode, step=np.arange(len(episode)), done=np.diff(episode, append=30) > 0))
    parts = list(batch.split(size, merge_last=True))
    assert sorted(np.concatenate([part.step for part in parts])) == list(range(len(episode)))
    assert sum(len(set(part.episode)) for part in parts) == 30
    assert len(parts) == (30 if size == 1 else max(len(episode) // size, 1))
