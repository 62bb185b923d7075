"""A one-layer GRU over packed sequences, with its backward pass written out.

torch's own builds a graph for every time step, and on a CPU spends most of its time on that graph's small sums.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


def packed_gru(rnn: nn.GRU, inputs: torch.Tensor, initial: torch.Tensor, counts: list[int]) -> torch.Tensor:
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
