"""The report of the simulator that runs Qlib's full backtest."""

from __future__ import annotations

from typing import Callable

from qlib.rl.order_execution.simulator_qlib import SingleAssetOrderExecution

from qlib_rl_compat.patches._changes import wrap


def name_indicators() -> None:
    """For ``backtest_report``."""

    def step(original: Callable[..., None], self: SingleAssetOrderExecution, action: float | None) -> None:
        original(self, action)
        if "indicator_dict" in self.report_dict:
            # The name that contrib.backtest still asks for.
            self.report_dict["indicator"] = self.report_dict["indicator_dict"]

    wrap(SingleAssetOrderExecution, "step", step)
