import runpy

import pytest
from qlib.rl.order_execution.policy import DQN

from tests import task
from tests.processes import ROOT

pytestmark = pytest.mark.two_stacks


@pytest.mark.parametrize(("steps", "profit"), [(3, 1), (1, 0)])
def test_qlibs_dqn_keeps_every_iterations_steps_and_needs_the_stack_to_learn(steps, profit):
    main = runpy.run_path(str(ROOT / "examples/recurrent_dqn.py"))["main"]
    assert main(steps) == (pytest.approx(profit), 6 * 8 * 3)


def test_without_that_vessel_qlibs_dqn_learns_from_one_iterations_steps():
    sizes = []

    class Watched(DQN):
        def process_fn(self, batch, buffer, indices):
            sizes.append(len(buffer))
            return super().process_fn(batch, buffer, indices)

    task.fit(task.make_vessel(task.make_policy(Watched), task.games(12), episode_per_iter=3), 3, workers=1)
    assert sizes == [9, 9, 9]
