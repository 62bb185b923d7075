import runpy

import pytest

from tests.processes import ROOT

pytestmark = pytest.mark.two_stacks


@pytest.mark.parametrize(("steps", "profit"), [(3, 1), (1, 0)])
def test_qlibs_dqn_keeps_every_iterations_steps_and_needs_the_stack_to_learn(steps, profit):
    main = runpy.run_path(str(ROOT / "examples/recurrent_dqn.py"))["main"]
    assert main(steps) == (pytest.approx(profit), 6 * 8 * 3)
