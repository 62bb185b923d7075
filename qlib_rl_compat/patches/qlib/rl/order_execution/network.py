"""Qlib's ``Recurrent`` network, stepping each sample's cells only as far as the one output it uses."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from qlib.rl.order_execution.network import Recurrent
from tianshou.data import Batch
from torch import nn

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches._torch import is_plain
from qlib_rl_compat.patches._upstream import Untouched
from qlib_rl_compat.patches.qlib.rl.order_execution._shared_passes import keys_of, shared_output_at
from qlib_rl_compat.training.episode_minibatches import is_sharing

RECURRENT = Untouched(Recurrent, "forward", "_source_features")
_CELLS: dict[str, Callable[..., Any]] = {
    "GRU": torch.gru_cell,
    "LSTM": torch.lstm_cell,
    "RNN_TANH": torch.rnn_tanh_cell,
    "RNN_RELU": torch.rnn_relu_cell,
}
# The backward pass of torch's loop over a packed batch is quadratic. From this size, a loop in Python is faster.
_MANY_SAMPLES = 200
# torch.compile's test comes first, since it cannot trace the others. A release without a test lacks the feature.
_INTERCEPTIONS: list[Callable[[], object]] = [
    getattr(owner, name)
    for owner, name in (
        (getattr(torch, "compiler", None), "is_compiling"),
        (torch.jit, "is_tracing"),
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C, "_len_torch_dispatch_stack"),
    )
    if hasattr(owner, name)
]


def short_recurrence() -> None:
    RECURRENT.require()
    wrap(Recurrent, "forward", _forward)


def _can_shorten(embed: nn.Module, rnn: nn.RNNBase) -> bool:
    """Whether an output depends only on the inputs up to it, and nobody watches the others."""
    return (
        is_plain(embed, nn.Sequential)
        and all(is_plain(layer, nn.Linear, nn.ReLU) for layer in embed)
        and is_plain(rnn, nn.GRU, nn.LSTM, nn.RNN)
        and rnn.batch_first
        and not (rnn.bidirectional or rnn.dropout or getattr(rnn, "proj_size", 0))
    )


def _step_cells(rnn: nn.RNNBase, sequence: torch.Tensor, counts: list[int]) -> torch.Tensor:
    """The last output of each sample of a packed batch."""
    cell = _CELLS[rnn.mode]
    has_memory = rnn.mode == "LSTM"
    layers = rnn.all_weights
    zeros = sequence.new_zeros(counts[0], rnn.hidden_size)
    hidden = [zeros] * len(layers)
    memory = [zeros] * len(layers)
    finished = []
    for value, count, remaining in zip(sequence.split(counts), counts, [*counts[1:], 0]):
        for depth, weights in enumerate(layers):
            if has_memory:
                value, memory[depth] = cell(value, (hidden[depth], memory[depth]), *weights)
            else:
                value = cell(value, hidden[depth], *weights)
            hidden[depth] = value
        if remaining < count:
            finished.append(value[remaining:])
            hidden = [state[:remaining] for state in hidden]
            memory = [state[:remaining] for state in memory]
    return torch.cat(finished[::-1])


def _output_at(embed: nn.Module, rnn: nn.RNNBase, inputs: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
    """``rnn(embed(inputs))[0][i, last[i]]`` for each sample ``i``."""
    # Longest first, so that the samples still running at any time are the first rows.
    last, order = last.sort(descending=True)
    running = torch.arange(int(last[0]) + 1).unsqueeze(1) <= last
    times, rows = running.nonzero(as_tuple=True)
    sequence = embed(inputs[order[rows], times])
    counts = running.sum(1)
    if len(last) >= _MANY_SAMPLES and torch.is_grad_enabled():
        outputs = _step_cells(rnn, sequence, counts.tolist())
    else:
        _, state = rnn(nn.utils.rnn.PackedSequence(sequence, counts))
        outputs = (state[0] if rnn.mode == "LSTM" else state)[-1]
    return outputs[order.argsort()]


def _can_share(rnn: nn.RNNBase, inputs: torch.Tensor) -> bool:
    """Whether the update asked for shared passes, and `shared_output_at` can run this layer on these inputs."""
    is_plain_gru = rnn.mode == "GRU" and rnn.num_layers == 1 and rnn.bias
    return is_sharing() and is_plain_gru and inputs.dtype == torch.float32 and not inputs.requires_grad


def _within(positions: torch.Tensor, length: int) -> bool:
    """Whether there is a position for each sample, and each lies in a sequence of this length."""
    return positions.dim() == 1 and len(positions) > 0 and int(positions.min()) >= 0 and int(positions.max()) < length


def _is_eager() -> bool:
    """Whether operations simply run. A trace would keep this batch's lengths, and a transform hides the values."""
    return not any(is_active() for is_active in _INTERCEPTIONS)


def _forward(original: Callable[..., torch.Tensor], self: Recurrent, batch: Batch) -> torch.Tensor:
    if not (
        _is_eager()
        and RECURRENT(self)
        and self.num_sources == 3
        and _can_shorten(self.raw_fc, self.raw_rnn)
        and _can_shorten(self.pri_fc, self.pri_rnn)
    ):
        return original(self, batch)
    bars = batch["data_processed"]
    held = batch["position_history"]
    tick = batch["cur_tick"].long()
    step = batch["cur_step"].long()
    if not (
        all(type(each) is torch.Tensor for each in (bars, held, tick, step))  # not fx's proxies, for one
        and bars.device.type == "cpu"  # On a GPU, cuDNN runs whole sequences in one kernel.
        and _within(tick, bars.shape[1] + 1)
        and _within(step, held.shape[1])
        and math.isfinite(bars.detach().sum() + held.detach().sum())  # In Qlib a later NaN reaches the gradients.
    ):
        return original(self, batch)

    # A bar of zeros comes first, so that the output at a tick has not seen that tick.
    market = nn.functional.pad(bars[:, : int(tick.max())], (0, 0, 1, 0))
    progress = torch.arange(held.shape[1]).float() / batch["num_step"].unsqueeze(1).float()
    own = torch.stack([(held / batch["target"].unsqueeze(1)).float(), progress], 2)
    buying = batch["acquiring"]
    if _can_share(self.raw_rnn, market) and _can_share(self.pri_rnn, own):
        # The steps of one order have the same previous day, and from the second on the same first bar.
        day = keys_of(batch.get("data_processed_prev", buying))
        order = day + keys_of(buying, batch["target"])
        sources = [
            shared_output_at(self.raw_fc, self.raw_rnn, market, tick, (day + keys_of(bars[:, 0])) * (tick > 0).numpy()),
            shared_output_at(self.pri_fc, self.pri_rnn, own, step, order * (step > 0).numpy()),
        ]
    else:
        sources = [
            _output_at(self.raw_fc, self.raw_rnn, market, tick),
            _output_at(self.pri_fc, self.pri_rnn, own, step),
        ]
    sources.append(self.dire_fc(torch.stack([buying, 1 - buying], 1).float()))
    return self.fc(torch.cat(sources, 1))
