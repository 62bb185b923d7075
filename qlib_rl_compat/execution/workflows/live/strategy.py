"""Qlib's strategy for a trained policy, which refuses other steps than it was trained on."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd
from qlib.rl.order_execution.strategy import SAOEIntStrategy
from qlib.utils.time import Freq

if TYPE_CHECKING:
    from qlib.backtest.decision import BaseTradeDecision
    from qlib.rl import ActionInterpreter, StateInterpreter
    from tianshou.policy import BasePolicy


class TrainedStrategy(SAOEIntStrategy):
    """Splits each of a day's orders among the day's steps, as the policy decides.

    Args:
        policy: The trained policy.
        state: Its state interpreter.
        action: Its action interpreter.
        bars_per_day: The bars in a whole trading day.
        bar_size: The minutes in a bar.
        step: The minutes between two decisions.
        data: Whatever must stay alive for the interpreters to find their files.
    """

    def __init__(
        self,
        policy: BasePolicy,
        state: StateInterpreter,
        action: ActionInterpreter,
        bars_per_day: int,
        bar_size: int,
        step: int,
        data: object = None,
    ) -> None:
        super().__init__(policy, state, action, data_granularity=bar_size)
        self._step, self._data = f"{step}min", data
        self._bars_per_day, self._bars_per_step = bars_per_day, step // bar_size

    def reset(self, outer_trade_decision: BaseTradeDecision | None = None, **kwargs: object) -> None:
        """Begin a day's orders. Raises ValueError if Qlib's steps or bars are not those of the policy's training."""
        super().reset(outer_trade_decision, **kwargs)
        if self.adapter_dict:
            self._check_steps(next(iter(self.adapter_dict.values())).backtest_data.ticks_index)

    def _check_steps(self, bars: pd.DatetimeIndex) -> None:
        """Qlib cuts a day into steps by its region's hours, whatever the data's are."""
        calendar = self.trade_calendar
        if Freq(calendar.get_freq()) != self._step:
            raise ValueError(
                f"The policy decides every {self._step}, but its executor's time_per_step is "
                f"{calendar.get_freq()}. Set that to {self._step!r}."
            )
        end = self.trade_exchange.end_time
        if len(bars) != self._bars_per_day or (end is not None and pd.Timestamp(end) < bars[-1]):
            raise ValueError(
                f"Qlib's exchange does not have a whole day of {self._bars_per_day} bars on {bars[0].date()}. "
                "Let the backtest end at 23:59, and use data with the project's hours."
            )
        starts = [calendar.get_step_time(step)[0] for step in range(calendar.get_trade_len())]
        if starts != list(bars[:: self._bars_per_step]):
            raise ValueError(
                f"Qlib's steps on {bars[0].date()} are not those of the bars' hours. Pass the market's region to "
                'qlib.init, such as region="us". For other markets, use qlib.rl.data.integration.init_qlib.'
            )
