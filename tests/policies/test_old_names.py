import copy
import pickle

import pytest
import tianshou
import torch
from tianshou.policy import BasePolicy
from tianshou.policy.base import BasePolicy as FromItsModule
from tianshou.policy.modelfree.ppo import PPOPolicy

from qlib_rl_compat import stack
from tests import task

pytestmark = pytest.mark.core


def test_a_policy_copies_and_pickles_under_tianshous_names():
    policy = task.make_policy()
    assert isinstance(policy, PPOPolicy)
    assert tianshou.policy.BasePolicy is BasePolicy is FromItsModule
    task.fit(task.make_vessel(policy))
    assert b"qlib_rl_compat" not in pickle.dumps([policy, PPOPolicy])
    trained = []
    for each in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)), policy):
        task.seed()
        task.fit(task.make_vessel(each))
        trained.append(task.weights(each))
    assert torch.equal(trained[0], trained[2])
    assert torch.equal(trained[1], trained[2])


def test_other_policies_import_or_name_their_successor():
    if not stack.has("algorithms"):
        assert issubclass(tianshou.policy.REDQPolicy, BasePolicy)
        return
    from qlib_rl_compat.policies.policy_package import SUCCESSORS

    assert all(hasattr(tianshou.algorithm, name) for name in SUCCESSORS.values())
    with pytest.raises(ImportError, match=r"tianshou\.algorithm\.REDQ,"):
        from tianshou.policy import REDQPolicy
    with pytest.raises(ImportError, match=r"tianshou\.algorithm\.REDQ,"):
        from tianshou.policy.modelfree.redq import REDQPolicy  # noqa: F401
