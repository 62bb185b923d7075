"""Qlib's strategy for a trained policy, which refuses steps of another length than it was trained on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qlib.rl.order_execution.strategy import SAOEIntStrategy
from qlib.utils.time import Freq

if TYPE_CHECKING:
    from qlib.backtest.decision import BaseTradeDecision
    from qlib.rl import ActionInterpreter, StateInterpreter
    from tianshou.policy import BasePolicy


class TrainedStrategy(SAOEIntStrategy):
    """`data` is whatever must stay alive for the interpreters to find their files."""

    def __init__(
        self,
        policy: BasePolicy,
        state: StateInterpreter,
        action: ActionInterpreter,
        bar_size: int,
        step: int,
        data: object = None,
    ) -> None:
        super().__init__(policy, state, action, data_granularity=bar_size)
        self._step, self._data = f"{step}min", data

    def reset(self, outer_trade_decision: BaseTradeDecision | None = None, **kwargs: object) -> None:
        super().reset(outer_trade_decision, **kwargs)
        if self.adapter_dict and Freq(self.trade_calendar.get_freq()) != self._step:
            raise ValueError(
                f"The policy decides every {self._step}, but its executor's time_per_step is "
                f"{self.trade_calendar.get_freq()}. Set that to {self._step!r}."
            )
