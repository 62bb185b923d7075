"""The modules that tianshou 0.4 had, and 2.x lacks. This one also stands for ``tianshou.utils.lr_scheduler``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler

MODULES = {
    "": "base random modelfree modelbased imitation multiagent",
    ".modelfree": "pg a2c ppo dqn bdq c51 rainbow qrdqn iqn fqf npg trpo ddpg td3 sac redq discrete_sac",
    ".modelbased": "psrl icm",
    ".imitation": "base bcq cql td3_bc discrete_bcq discrete_cql discrete_crr gail",
    ".multiagent": "mapolicy",
}
"""Below ``tianshou.policy``."""

MOVED = {
    "tianshou.data.buffer.base": "tianshou.data.buffer.buffer_base",
    "tianshou.env.worker.base": "tianshou.env.worker.worker_base",
    "tianshou.utils.logger.base": "tianshou.utils.logger.logger_base",
}
"""With their names on 2.x."""


def existed(name: str) -> bool:
    """Whether tianshou 0.4 had this module."""
    parent, _, child = name[len("tianshou.policy") :].rpartition(".")
    return name == "tianshou.policy" or (
        name.startswith("tianshou.policy.") and child in MODULES.get(parent, "").split()
    )


class MultipleLRSchedulers:
    """Several schedulers where a policy takes one."""

    __module__ = "tianshou.utils.lr_scheduler"  # what a pickle names, as on every other release

    def __init__(self, *schedulers: LRScheduler) -> None:
        self.schedulers = schedulers

    def step(self) -> None:
        for each in self.schedulers:
            each.step()

    def state_dict(self) -> list[dict[str, object]]:
        return [each.state_dict() for each in self.schedulers]

    def load_state_dict(self, state_dict: Sequence[dict[str, object]]) -> None:
        for each, state in zip(self.schedulers, state_dict):
            vars(each).update(state)
