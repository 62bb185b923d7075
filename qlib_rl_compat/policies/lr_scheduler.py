"""Stands for ``tianshou.utils.lr_scheduler``, which 2.x lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler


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
