"""With a user's own network, training ends on stock Qlib's bits.

The last bits depend on the processor and on torch's build, so stock runs on the same machine. The tox environment
`stock` does that, and STOCK_RESULTS names its file.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from qlib.rl.order_execution.policy import PPO
from tianshou.data import Batch, PrioritizedVectorReplayBuffer
from tianshou.utils import RunningMeanStd

from qlib_rl_compat import stack
from tests import task
from tests.policies import same_bits

pytestmark = pytest.mark.core
NEEDS = {
    "dqn_huber": "huber_loss",
    "normalised_data": "statistics_normalise",
    "overridden_collecting": "collector_reset_options and gym_plain_generator",
}


@pytest.fixture(scope="module")
def stock():
    found = json.loads(Path(os.environ["STOCK_RESULTS"]).read_text())
    assert found["torch"] == torch.__version__, "the stock results must come from the same torch"
    return found


@pytest.mark.skipif("STOCK_RESULTS" not in os.environ, reason="needs the results of the tox environment `stock`")
@pytest.mark.parametrize("name", [name for name in same_bits.PROGRAMS if stack.satisfies(NEEDS.get(name, ""))])
def test_weights_and_statistics_equal_stocks(name, stock):
    ours = same_bits.outcome(name)
    assert ours["statistics"] == stock[name]["statistics"]
    assert ours["weights"] == stock[name]["weights"]


def test_the_critics_values_are_rescaled_in_float32():
    class Watching(PPO):
        def compute_episodic_return(self, batch, buffer, indices, v_s_, v_s, **options):
            types.update((v_s.dtype.name, v_s_.dtype.name))
            return super().compute_episodic_return(batch, buffer, indices, v_s_, v_s, **options)

    types = set()
    task.fit(task.make_vessel(task.make_policy(Watching)), 2)
    assert types == {"float32"}


def test_running_statistics_have_numpy_1s_types():
    statistics, data = RunningMeanStd(), np.arange(4, dtype=np.float32)
    statistics.update(data)
    assert type(statistics.mean) is type(statistics.var) is np.float64
    assert hasattr(statistics, "norm") == stack.has("statistics_normalise")
    if stack.has("statistics_normalise"):
        assert RunningMeanStd().norm(data).dtype == statistics.norm(data).dtype == np.float32


def test_a_buffer_works_with_float32_numbers_in_float64():
    buffer, third = PrioritizedVectorReplayBuffer(4, 1, alpha=0.6, beta=0.4), np.float32([1 / 3])
    for done in (False, False, True):
        flags = {"done": [done], "terminated": [done], "truncated": [False]}
        rows, returns, _, _ = buffer.add(Batch(obs=[0], act=[0], rew=third, **flags))
        priority = buffer.weight[rows]
        buffer.update_weight(rows, np.float32([8]))
    assert returns.tolist() == [3 * float(third[0])]
    assert priority.item() == pytest.approx(8**0.6, rel=1e-12)  # float32 is 1e-8 off
