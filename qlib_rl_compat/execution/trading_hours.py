"""Backtests on any trading hours and bar size. Qlib assumes China's 240 minutes, in bars of one or five."""

from __future__ import annotations

import re
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.patching import replace, require, wrap

_OTHER_HOURS = "other"
_AUCTION_MINUTES = 5


def keeps_hours_of(region: str, stamps: Any) -> bool:
    """Whether the bars open with the region's market and stay within its sessions, stamped at either end."""
    from qlib.config import C
    from qlib.utils.time import get_min_cal

    session = np.array([time.hour * 60 + time.minute for time in get_min_cal(C.min_data_shift, region)])
    allowed = np.concatenate([session, session + 1, session[0] - np.arange(_AUCTION_MINUTES + 1)])
    minutes = np.unique(np.asarray(stamps.hour * 60 + stamps.minute))
    bar = np.diff(minutes).min() if len(minutes) > 1 else 0
    return bool(np.isin(minutes, allowed).all() and minutes[0] <= session[0] + bar)


def step_calendar(module: ModuleType) -> None:
    from qlib.config import C
    from qlib.utils.time import Freq

    original = require(module, "resam_calendar", "calendar_raw", "freq_raw", "freq_sam", "region")

    @replace(module, "resam_calendar")
    def resam_calendar(calendar_raw: Any, freq_raw: Any, freq_sam: Any, region: str | None = None) -> Any:
        bar, step = Freq(freq_raw), Freq(freq_sam)
        if len(calendar_raw) and bar.base == step.base == Freq.NORM_FREQ_MINUTE and bar.count <= step.count:
            stamps = pd.DatetimeIndex(calendar_raw).unique().sort_values()
            if not keeps_hours_of(region or C["region"], stamps):
                # Count bars from each day's first, as the simulators do.
                days = stamps.normalize()
                traded = (np.arange(len(stamps)) - days.searchsorted(days)) * bar.count
                return stamps[traded % step.count < bar.count].to_numpy(dtype=object)
        return original(calendar_raw, freq_raw, freq_sam, region)


def quote_ranges(module: ModuleType) -> None:
    require(module, "is_single_value", "start_time", "end_time", "freq", "region")
    require(module, "NumpyQuote.__init__", "self", "quote_df", "freq", "region")

    @wrap(module.NumpyQuote, "__init__")
    def init(original: Any, self: Any, quote_df: Any, *args: Any, **kwargs: Any) -> None:
        original(self, quote_df, *args, **kwargs)
        if self.freq < pd.Timedelta(days=1) and len(quote_df):
            stamps = pd.DatetimeIndex(quote_df.index.unique("datetime"))
            # Qlib takes 11:29 and 14:59 for the last bars of a session, whatever follows them.
            if self.region == "cn" and np.isin(stamps.hour * 60 + stamps.minute, (11 * 60 + 31, 15 * 60 + 1)).any():
                self.region = _OTHER_HOURS

    @wrap(module, "is_single_value")
    def is_single_value(original: Any, start_time: Any, end_time: Any, freq: Any, region: str = "cn") -> Any:
        return end_time - start_time < freq if region == _OTHER_HOURS else original(start_time, end_time, freq, region)


def any_bar_size(module: ModuleType) -> None:
    from qlib.config import C

    original = require(module, "init_qlib", "qlib_config")

    @replace(module, "init_qlib")
    def init_qlib(qlib_config: dict[str, Any]) -> None:
        original(qlib_config)
        matches = (re.fullmatch(r"provider_uri_(\d+min)", key) for key in qlib_config)
        ignored = {m[1]: qlib_config[m[0]] for m in matches if m and m[1] not in C["provider_uri"]}
        if ignored:
            C["provider_uri"] = {**C["provider_uri"], **ignored}
            C["mount_path"] = {**C["mount_path"], **dict.fromkeys(ignored)}
            C.resolve_path()


def bar_positions(module: ModuleType) -> None:
    from qlib.data.data import Cal

    require(module, "get_day_min_idx_range", "start", "end", "freq", "region")
    require(module, "SAOEStateAdapter._collect_multi_order_metric")

    def positions_in_day(start: Any, end: Any, freq: str, region: str) -> tuple[int, int]:
        _, _, first, last = Cal.locate_index(start, end, freq=freq)
        _, _, opening, _ = Cal.locate_index(start.normalize(), end, freq=freq)
        return first - opening, last - opening

    # Only this module's name: elsewhere the function is given times without a date.
    vars(module)["get_day_min_idx_range"] = positions_in_day

    @wrap(module.SAOEStateAdapter, "_collect_multi_order_metric")
    def collect(original: Any, self: Any, order: Any, datetime: Any, *args: Any, **kwargs: Any) -> Any:
        # Qlib counts through a break as if there were bars in it.
        ticks = self.backtest_data.ticks_index
        return original(
            self, order, ticks[ticks.slice_indexer(datetime[0], datetime[-1])].rename(None), *args, **kwargs
        )


def one_bar_steps(module: ModuleType) -> None:
    require(module, "SAOEStrategy.post_exe_step", "self", "execute_result")

    @wrap(module.SAOEStrategy, "post_exe_step")
    def post_exe_step(original: Any, self: Any, execute_result: Any) -> None:
        first, last = self._last_step_range
        # Qlib takes a step of one bar for no step. That is harmless only if it is the last and nothing was traded.
        if first != last or (not execute_result and last == self.get_data_cal_avail_range(rtype="full")[1]):
            original(self, execute_result)
            return
        for key, adapter in self.adapter_dict.items():
            adapter.update([trade for trade in execute_result or () if trade[0].key_by_day == key], (first, last))


def twap_step_count(module: ModuleType) -> None:
    require(module, "TwapRelativeActionInterpreter.interpret", "self", "state", "action")

    @wrap(module.TwapRelativeActionInterpreter, "interpret")
    def interpret(original: Any, self: Any, state: Any, action: Any) -> Any:
        exchange = getattr(state.backtest_data, "_exchange", None)
        if exchange is not None and exchange.freq != "1min":
            # Under Qlib's backtest, ticks_per_step counts minutes and not bars.
            minutes = pd.Timedelta(exchange.freq) // pd.Timedelta(minutes=1)
            state = state._replace(ticks_per_step=max(state.ticks_per_step // minutes, 1))
        return original(self, state, action)


def last_day(module: ModuleType) -> None:
    from qlib.utils.time import Freq, epsilon_change

    require(module, "TradeCalendarManager.get_step_time", "self", "trade_step", "shift")
    original = module.TradeCalendarManager.get_step_time

    @replace(module.TradeCalendarManager, "get_step_time")
    def get_step_time(self: Any, trade_step: int | None = None, shift: int = 0) -> Any:
        try:
            return original(self, trade_step, shift)
        except IndexError:
            step = self.get_trade_step() if trade_step is None else trade_step
            if self.start_index + step - shift != len(self._calendar) - 1:
                raise
        # A step ends where the next begins, and the calendar's last has no next.
        count, unit = Freq.parse(self.freq)
        length = pd.DateOffset(days=1) if unit == Freq.NORM_FREQ_MINUTE else pd.DateOffset(**{f"{unit}s": count})
        start = self._calendar[-1]
        return start, epsilon_change(start.normalize() + length)
