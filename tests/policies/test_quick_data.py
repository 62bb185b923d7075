"""The quick ways through a Batch and a vector buffer give what tianshou's own code gives."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import qlib.rl.utils  # noqa: F401
import torch
from tianshou.data import Batch, PrioritizedVectorReplayBuffer, ReplayBuffer, ReplayBufferManager, VectorReplayBuffer
from tianshou.data import batch as batch_module

from qlib_rl_compat import stack
from tests.switching import without_speed_patches

pytestmark = [pytest.mark.core, pytest.mark.filterwarnings("ignore")]
COUNT = "_update_state_pre_add" if stack.has("buffer_generators") else "_add_index"


def described(value):
    """With types and the order in memory, which ``==`` would pass over."""
    if isinstance(value, Batch):
        return type(value).__name__, {key: described(part) for key, part in vars(value).items()}
    if isinstance(value, (tuple, list)):
        return [described(part) for part in value]
    layout = value.stride() if torch.is_tensor(value) else getattr(value, "strides", None)
    return type(value).__name__, str(getattr(value, "dtype", "")), layout, repr(value)


def attempt(call, *args, **kwargs):
    try:
        return described(call(*args, **kwargs))
    except Exception as error:
        return type(error)


class Own(Batch):
    pass


def batch_calls():
    table = np.arange(24.0).reshape(4, 3, 2)
    values = [table, np.asfortranarray(table), table[:, ::2], np.arange(4), np.array(1.5), torch.ones(4, 2), None, 3]
    values += [np.array(list("abcd")), np.arange(4).astype("m8[s]"), [{"a": 1}] * 4, {"a": table, "b": {}}, "text"]
    values += [Own(a=table), Batch(), torch.distributions.Categorical(torch.ones(4, 2)), {1: 2}, [torch.ones(2)] * 4]
    indices = [np.array([3, -1, 0]), np.arange(4)[::-1], np.arange(0), np.array([9]), np.ones(4, bool), 1, "x", "y"]
    found = []
    for value in values:
        given = {"x": value, "rows": np.arange(4)}
        found += [attempt(Batch, value), attempt(Batch, given, z=value), attempt(Own, given, copy=True)]
        if isinstance(attempt(Batch, given), type):
            continue
        batch = Batch(given)
        found += [attempt(call, batch) for call in (Batch, copy.copy, copy.deepcopy, dict, len)]
        found += [attempt(batch.__getitem__, index) for index in indices]
        found += [isinstance(value, Batch), isinstance(value, Own), list(batch.keys()), batch.x is value]
    return [*found, attempt(Batch().__getitem__, indices[0]), described(pickle.loads(pickle.dumps(Own(a=table))))]


def test_batches_are_what_tianshou_makes():
    with without_speed_patches():
        expected = batch_calls()
    assert [pair for pair in zip(batch_calls(), expected) if pair[0] != pair[1]] == []


def test_arrays_are_stored_without_being_parsed():
    with mock.patch.object(batch_module, "_parse_value", side_effect=AssertionError):
        assert Batch(obs={"price": np.ones(2)}).obs.price.tolist() == [1, 1]


def step(random, size, **changes):
    ended = random.rand(2, size) < 0.2
    flags = {"terminated": ended[0], "truncated": ended[1], "done": ended.any(0)}
    seen = {"obs": {"price": random.rand(size, 2)}, "obs_next": {"price": random.rand(size, 2)}}
    return Batch({**seen, **flags, "act": random.rand(size), "rew": random.randn(size), **changes})


def state_of(buffer):
    names = sorted(set(vars(buffer)) - {"buffers", "weight", "_random_state", "_meta"})
    return [described(vars(buffer)[name]) for name in names], sorted(described(buffer._meta)[1].items())


def buffer_calls():
    found = []
    for buffer in (
        VectorReplayBuffer(15, 3),
        VectorReplayBuffer(15, 3, ignore_obs_next=True),
        VectorReplayBuffer(15, 3, save_only_last_obs=True),
        ReplayBufferManager([ReplayBuffer(size) for size in (1, 4, 9)]),
        PrioritizedVectorReplayBuffer(15, 3, alpha=0.5, beta=0.5),
    ):
        random = np.random.RandomState(0)
        for number in range(40):
            ids = [np.arange(3), np.array([2, 0]), np.array([1, 1]), np.array([-1]), [0, 1], None][number % 6]
            size = 3 if ids is None else len(ids)
            ones = np.ones(size)
            unusual = {
                12: {"info": {"new": ones}},
                18: {"rew": ones.astype(int)},
                24: {"weight": ones},
                30: {"rew": ones * np.inf},
            }
            found.append(described(buffer.add(step(random, size, **unusual.get(number, {})), ids)))
            found.append([state_of(part) for part in (buffer, *buffer.buffers)])
    return found


def test_buffers_hold_and_answer_what_tianshous_code_does():
    with without_speed_patches():
        expected = buffer_calls()
    assert buffer_calls() == expected


def test_a_usual_step_is_counted_without_asking_each_ring():
    buffer, random = VectorReplayBuffer(15, 3), np.random.RandomState(0)
    buffer.add(step(random, 3), np.arange(3))
    with mock.patch("builtins.min", wraps=min) as smaller:  # tianshou's ring takes one for its size
        buffer.add(step(random, 3), np.arange(3))
    assert (len(buffer), smaller.call_count) == (6, 0 if stack.has("buffer_has_truncated") else 3)


@pytest.mark.parametrize("is_on_class", [False, True])
def test_a_rings_own_counting_is_called(is_on_class, monkeypatch):
    buffer, random, calls = VectorReplayBuffer(15, 1), np.random.RandomState(0), []
    owner = ReplayBuffer if is_on_class else buffer.buffers[0]
    usual = getattr(owner, COUNT)
    monkeypatch.setattr(owner, COUNT, lambda *args: calls.append(1) or usual(*args))
    for _ in range(3):
        buffer.add(step(random, 1), np.arange(1))
    assert calls == [1, 1, 1]
