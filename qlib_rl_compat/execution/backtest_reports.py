"""``generate_report`` for every strategy and both backends of ``contrib.backtest``."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any

import pandas as pd

from qlib_rl_compat.patching import require, wrap


def report_without_details(module: ModuleType) -> None:
    require(module, "_generate_report", "decisions", "report_indicators")

    @wrap(module, "_generate_report")
    def generate_report(original: Any, decisions: list[Any], report_indicators: list[Any]) -> Any:
        # Only RL strategies attach details to their decisions, and Qlib needs at least one table of them.
        if not any(hasattr(decision, "details") for decision in decisions):
            decisions = [SimpleNamespace(details=pd.DataFrame(columns=["instrument", "datetime", "freq"]))]
        # Likewise for trades: below the day, a suspended stock has none.
        traded = {freq for levels in report_indicators for freq, (_, kept) in levels.items() if _has_orders(kept)}
        return original(decisions, [{f: levels[f] for f in levels if f in traded} for levels in report_indicators])


def _has_orders(indicator: Any) -> bool:
    return any(len(step.get_index_data("ffr")) for step in indicator.order_indicator_his.values())


def simulator_report(module: ModuleType) -> None:
    require(module, "SingleAssetOrderExecution.step", "self", "action")

    @wrap(module.SingleAssetOrderExecution, "step")
    def step(original: Any, self: Any, action: float | None) -> None:
        original(self, action)
        if "indicator_dict" in self.report_dict:
            # The name that contrib.backtest still asks for.
            self.report_dict["indicator"] = self.report_dict["indicator_dict"]
