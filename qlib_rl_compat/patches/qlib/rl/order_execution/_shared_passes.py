"""One pass of a recurrent layer for all the samples whose inputs begin alike, as the steps of one order's day do.

Keys only suggest which samples those are. Their inputs are then compared, so a wrong key costs time and nothing else.

The GRU's backward pass is written out: torch's own builds a graph for every time step,
and on a CPU spends most of its time on that graph's small sums.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from qlib_rl_compat.training.episode_minibatches import EarlierPass, earlier_passes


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
    passes = earlier_passes.get()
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
    states = _packed_gru(rnn, embed(packed), initial[order], counts.tolist())
    offsets = np.concatenate([[0, len(leaders)], len(leaders) + counts.cumsum()])
    rank = order.argsort()
    if remembers:
        passes[id(rnn)] = EarlierPass(weights, keys, sequences, lengths, states[offsets[lengths - begin] + rank])
    return states.index_select(0, torch.from_numpy(offsets[needed - begin[position]] + rank[position]))


def _packed_gru(rnn: nn.GRU, inputs: torch.Tensor, initial: torch.Tensor, counts: list[int]) -> torch.Tensor:
    """The rows of `initial`, then the state after each input. Time ``t`` feeds the first ``counts[t]`` rows."""
    if not counts:
        return initial
    weights = rnn.weight_ih_l0, rnn.weight_hh_l0, rnn.bias_ih_l0, rnn.bias_hh_l0
    states: torch.Tensor = _PackedGRU.apply(inputs, initial, counts, torch.is_grad_enabled(), *weights)
    return states


def _by_gate(weight: torch.Tensor) -> torch.Tensor:
    """Shaped (gate, input, output), so that each gate's values lie together and torch can use vector instructions."""
    return weight.reshape(3, len(weight) // 3, -1).transpose(1, 2).contiguous()


class _PackedGRU(torch.autograd.Function):
    """A one-layer GRU over packed sequences. In `backward`, ``of_x`` is the gradient of ``x``."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, initial: torch.Tensor, counts: list[int], keeps: bool, *weights: torch.Tensor
    ) -> torch.Tensor:
        from_input, from_state, input_bias, state_bias = map(_by_gate, weights)
        states = inputs.new_empty(len(initial) + len(inputs), initial.shape[1])
        state, *outputs = states.split([len(initial), *counts])
        state.copy_(initial)
        ctx.steps = []
        for step, output in zip(inputs.split(counts), outputs):
            state = state[: len(step)]
            gates = torch.baddbmm(input_bias, step.expand(3, -1, -1), from_input)
            recurrent = torch.baddbmm(state_bias, state.expand(3, -1, -1), from_state)
            gates[:2].add_(recurrent[:2]).sigmoid_()
            reset, update, new = gates.unbind()
            new.addcmul_(reset, recurrent[2]).tanh_()
            torch.lerp(new, state, update, out=output)
            if keeps:
                ctx.steps.append((gates, recurrent[2]))
            state = output
        ctx.sizes = [len(initial), *counts]
        ctx.save_for_backward(inputs, states, *weights[:2])
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_states: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, states, from_input, from_state = ctx.saved_tensors
        size, counts = states.shape[1], ctx.sizes[1:]
        of_inputs, of_from_input, of_from_state = map(torch.zeros_like, (inputs, from_input, from_state))
        of_input_bias, of_state_bias = states.new_zeros(2, 3 * size)
        of_each, each = of_states.clone().split(ctx.sizes), states.split(ctx.sizes)
        # Columns: the new gate's input part, the reset gate, the update gate, and the new gate's state part.
        work = states.new_empty(counts[0], 4 * size)
        rolled = from_input.roll(size, 0)
        steps = zip(ctx.steps, inputs.split(counts), of_inputs.split(counts), each, of_each, of_each[1:])
        for (gates, recurrent), step, of_step, before, of_before, of_after in reversed(list(steps)):
            count = len(step)
            reset, update, new = gates.unbind()
            before, of_before, of_gates = before[:count], of_before[:count], work[:count]
            of_new, of_reset, of_update, of_recurrent = of_gates.split(size, 1)
            kept = of_after * update
            torch.ops.aten.tanh_backward.grad_input(of_after - kept, new, grad_input=of_new)
            torch.ops.aten.sigmoid_backward.grad_input((before - new).mul_(of_after), update, grad_input=of_update)
            torch.ops.aten.sigmoid_backward.grad_input(of_new * recurrent, reset, grad_input=of_reset)
            torch.mul(of_new, reset, out=of_recurrent)
            of_input_part, of_state_part, total = of_gates[:, : 3 * size], of_gates[:, size:], of_gates.sum(0)
            of_before.add_(kept).addmm_(of_state_part, from_state)
            torch.mm(of_input_part, rolled, out=of_step)
            of_from_input.addmm_(of_input_part.t(), step)
            of_from_state.addmm_(of_state_part.t(), before)
            of_input_bias += total[: 3 * size]
            of_state_bias += total[size:]
        of_weights = of_from_input.roll(-size, 0), of_from_state, of_input_bias.roll(-size), of_state_bias
        return of_inputs, of_each[0], None, None, *of_weights
