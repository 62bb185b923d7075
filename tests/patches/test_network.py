import inspect

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qlib.rl.order_execution import Recurrent

TICKS, STEPS = 20, 5
stock_forward = inspect.unwrap(Recurrent.forward)


def make(kind=Recurrent, **options):
    return kind({"data_processed": np.zeros((TICKS, 3))}, hidden_dim=8, output_dim=6, **options)


def observations(count, last_tick=TICKS):
    return {
        "data_processed": torch.randn(count, TICKS, 3),
        "cur_tick": torch.randint(last_tick + 1, (count,), dtype=torch.int32),
        "cur_step": torch.randint(STEPS, (count,), dtype=torch.int32),
        "num_step": torch.full((count,), STEPS, dtype=torch.int32),
        "acquiring": torch.randint(2, (count,), dtype=torch.int32),
        "target": torch.rand(count) + 1,
        "position_history": torch.rand(count, STEPS),
    }


def with_gradients(forward, network, batch):
    network.zero_grad(set_to_none=True)
    bars = batch["data_processed"].clone().requires_grad_()
    output = forward(network, {**batch, "data_processed": bars})
    (output * torch.linspace(-1, 1, output.numel()).reshape(output.shape)).sum().backward()
    return output, bars.grad, {name: weight.grad for name, weight in network.named_parameters()}


@pytest.mark.parametrize("rnn_type", ["gru", "lstm", "rnn"])
@given(
    layers=st.integers(1, 3),
    count=st.sampled_from([1, 5, 40, 210]),
    last_tick=st.integers(0, TICKS),
    seed=st.integers(0, 99),
)
def test_outputs_and_gradients_are_stock(rnn_type, layers, count, last_tick, seed):
    torch.manual_seed(seed)
    network, batch = make(rnn_type=rnn_type, rnn_num_layers=layers), observations(count, last_tick)
    fast, plain = (with_gradients(forward, network, batch) for forward in (Recurrent.forward, stock_forward))
    torch.testing.assert_close(fast, plain)
    with torch.no_grad():
        torch.testing.assert_close(network(batch), plain[0])


@pytest.mark.parametrize("count", [1, 210])
def test_a_later_bar_that_is_nan_reaches_the_gradients_as_in_stock(count):
    network, batch = make(), observations(count, last_tick=4)
    batch["data_processed"][:, 5:] = float("nan")
    network(batch).sum().backward()
    assert network.raw_rnn.weight_hh_l0.grad.isnan().any()


def test_a_subclass_gets_whole_sequences():
    class Attending(Recurrent):
        def _source_features(self, obs, device):
            sources, sequence = super()._source_features(obs, device)
            return [sequence.mean(1), *sources[1:]], sequence

    network, batch = make(Attending), observations(20)
    assert torch.equal(network(batch), stock_forward(network, batch))


@pytest.mark.parametrize("change", ["hook", "bidirectional", "normalised", "assigned"])
def test_a_changed_network_runs_as_stock(change, monkeypatch):
    network, batch = make(), observations(20)
    if change == "hook":
        network.raw_rnn.register_forward_hook(lambda module, inputs, output: (output[0] * 2, output[1]))
    elif change == "assigned":
        monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x - x.mean())
    elif change == "bidirectional":
        network.raw_rnn = torch.nn.GRU(8, 4, batch_first=True, bidirectional=True)
    else:
        network.raw_fc.add_module("norm", torch.nn.BatchNorm1d(TICKS + 1))
    assert torch.equal(network(batch), stock_forward(network, batch))


@pytest.mark.one_stack
def test_it_can_be_exported_and_transformed():
    network, batch, later = make().eval(), observations(2, last_tick=1), observations(2)
    torch.testing.assert_close(torch.export.export(network, (batch,)).module()(later), network(later))

    def slopes(forward):
        return torch.func.jacrev(lambda bars: forward(network, {**later, "data_processed": bars}))(
            batch["data_processed"]
        )

    torch.testing.assert_close(slopes(Recurrent.forward), slopes(stock_forward))
