"""One pass of a recurrent layer for all the samples whose inputs begin alike, as the steps of one order's day do.

Keys only suggest which samples those are. Their inputs are then compared, so a wrong key costs time and nothing else.
"""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import Iterator, NamedTuple

import numpy as np
import torch
from torch import nn

from qlib_rl_compat.policies.packed_gru import packed_gru


class _Pass(NamedTuple):
    """Where the previous call stopped, for each of its sequences."""

    weights: torch.Tensor
    keys: np.ndarray
    inputs: np.ndarray
    lengths: np.ndarray
    hidden: torch.Tensor


_passes: ContextVar[dict[int, _Pass] | None] = ContextVar("passes", default=None)


@contextlib.contextmanager
def sharing_passes() -> Iterator[None]:
    """In the block Qlib's ``Recurrent`` shares passes, which moves its results by a rounding error."""
    token = _passes.set({})
    try:
        yield
    finally:
        _passes.reset(token)


def is_sharing() -> bool:
    """Whether the caller is within `sharing_passes`."""
    return _passes.get() is not None


def keys_of(*parts: torch.Tensor) -> np.ndarray:
    """A number for each sample, the same for samples that are equal in all these parts."""
    keys = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        bits = part.detach().float().reshape(len(keys), -1).numpy().view(np.int32)
        keys = keys * 1_000_003 + bits.sum(axis=1, dtype=np.int64)
    return keys


def _agree(one: np.ndarray, other: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Whether two sets of sequences are equal over their first `lengths` inputs."""
    width = min(one.shape[1], other.shape[1])
    differs = np.ones((len(one), width * one.shape[2] + 1), bool)
    np.not_equal(one[:, :width].reshape(len(one), -1), other[:, :width].reshape(len(one), -1), out=differs[:, :-1])
    return np.asarray(differs.argmax(axis=1) >= lengths * one.shape[2])


def _leaders(inputs: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples whose sequences are run, and for each sample the position among them of the one that holds it."""
    order = np.lexsort((-lengths, keys))
    _, firsts, group = np.unique(keys[order], return_index=True, return_inverse=True)
    leader = np.empty_like(order)
    leader[order] = order[firsts][group]
    leaders, position = np.unique(
        np.where(_agree(inputs, inputs[leader], lengths), leader, np.arange(len(inputs))), return_inverse=True
    )
    return leaders, position


def shared_output_at(
    embed: nn.Module, rnn: nn.GRU, inputs: torch.Tensor, last: torch.Tensor, keys: np.ndarray
) -> torch.Tensor:
    """``rnn(embed(inputs))[0][i, last[i]]`` for each sample ``i``, for a GRU of one layer.

    Without gradients, a sequence that extends one of the previous call goes on from where that one stopped.
    """
    passes = _passes.get()
    needed = last.numpy() + 1
    assert passes is not None
    leaders, position = _leaders(inputs.numpy(), needed, keys)
    sequences = inputs.numpy()[leaders]
    lengths = needed[leaders]
    keys = keys[leaders]
    begin = np.zeros_like(lengths)
    initial = inputs.new_zeros(len(leaders), rnn.hidden_size)
    remembers = not torch.is_grad_enabled()
    if remembers:
        weights = torch.cat([weight.flatten() for layer in (embed, rnn) for weight in layer.parameters()])
        earlier = passes.get(id(rnn))
        if earlier is not None and torch.equal(earlier.weights, weights):
            by_key = earlier.keys.argsort()
            match = by_key[np.searchsorted(earlier.keys[by_key], keys).clip(max=len(by_key) - 1)]
            shortest = lengths.copy()
            np.minimum.at(shortest, position, needed)
            reached = earlier.lengths[match]
            goes_on = (reached <= shortest) & _agree(sequences, earlier.inputs[match], reached)
            begin[goes_on] = reached[goes_on]
            initial[goes_on] = earlier.hidden[match[goes_on]]

    # Longest first, so that the sequences still running at any time are the first rows.
    order = np.argsort(begin - lengths, kind="stable")
    running = np.arange((lengths - begin).max())[:, None] < (lengths - begin)[order]
    times, rows = np.nonzero(running)
    counts = running.sum(axis=1)
    packed = torch.from_numpy(sequences[order[rows], begin[order[rows]] + times])
    states = packed_gru(rnn, embed(packed), initial[order], counts.tolist())
    offsets = np.concatenate([[0, len(leaders)], len(leaders) + counts.cumsum()])
    rank = order.argsort()
    if remembers:
        passes[id(rnn)] = _Pass(weights, keys, sequences, lengths, states[offsets[lengths - begin] + rank])
    return states.index_select(0, torch.from_numpy(offsets[needed - begin[position]] + rank[position]))
