"""The learner's tensors against the simulator's arrays."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qlib_rl_compat.engine.direct.training import TensorOrders
from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.engine.simulation.rollout import run
from qlib_rl_compat.execution import ShareActionInterpreter
from tests.engine.simulation.test_costs import loader_for
from tests.engine.test_oracle import COSTS, ORDERS
from tests.patches.scenarios import order_for

pytestmark = pytest.mark.each_numpy


class Blind:
    observation_space = None

    def on_arrays(self, states):
        none = np.zeros((len(states), 1))
        return {"features": none, "price_features": none, "side": none[:, 0], "vwap_share": states.vwap_share}


@given(
    st.lists(ORDERS, min_size=1, max_size=3),
    st.sampled_from(["cost", "tracking", "shortfall"]),
    st.sampled_from([None, 0.25]),
    st.integers(0, 99),
)
def test_the_score_is_the_simulators_and_has_a_gradient(rough_market, orders, objective, vol_limit, seed):
    loader, parts = (
        loader_for(rough_market, vol_limit, {"objective": objective}, **COSTS),
        PartRunner(Blind(), ShareActionInterpreter()),
    )
    parts._checks_observations = False
    orders = [order_for(rough_market, **each) for each in orders]
    shares = np.random.RandomState(seed).choice([0, 1e-30, 0.2, 0.5, 1], (len(orders), 4))
    batch = run(loader.load(orders), lambda states: states.position * shares[states.rows, states.tick // 4])
    tensors = TensorOrders.of((loader.load([order]) for order in orders), parts, torch.device("cpu"))
    tensor = torch.tensor(shares, dtype=torch.float32, requires_grad=True)
    score = tensors.execute(tensor).score
    assert score.tolist() == pytest.approx(batch.score(np.arange(len(orders))).tolist(), rel=1e-4, abs=2e-3)
    score.sum().backward()
    assert tensor.grad.isfinite().all()
