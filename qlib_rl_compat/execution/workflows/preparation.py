"""`prepare`: from files of bars to a project."""

from __future__ import annotations

import datetime
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

import pandas as pd

from qlib_rl_compat.execution.market.days import NO_VOLUME, Market, arrange
from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.market.hours import TradingDay, find_trading_day, hours_text, parse_hours
from qlib_rl_compat.execution.market.order_file import read_orders
from qlib_rl_compat.execution.market.reading.bars import Dialect, read_bars
from qlib_rl_compat.execution.market.reading.columns import check_choices
from qlib_rl_compat.execution.market.reading.stamps import DATE_ORDERS, check_timezone, date_text
from qlib_rl_compat.execution.market.sample import sample_bars
from qlib_rl_compat.execution.project import folder, locks, qlib_data, staging
from qlib_rl_compat.execution.project import orders as order_lists
from qlib_rl_compat.execution.project.configs import write_configs
from qlib_rl_compat.execution.project.folder import PathLike

DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True, repr=False)
class Prepared:
    """What `prepare` concluded. Printing it gives the command's output."""

    path: Path
    manifest: dict[str, Any]
    """The contents of project.json."""
    left_out: pd.DataFrame
    """symbol, date and reason of each day with bars that has no orders."""
    notes: list[str]

    def __repr__(self) -> str:
        facts = self.manifest
        assumed = ", assumed because the times fit either" if facts["stamp_is_assumed"] else ""
        rows = [
            ("Project", f"{self.path}{' (synthetic data)' if facts['synthetic'] else ''}"),
            ("Symbols", f"{len(facts['symbols']):,}: {some(facts['symbols'], 8)}"),
            ("Bar size", f"{facts['bar_size']} min, {facts['bars_per_day']} bars a day (--bar-size)"),
            ("Hours", f"{facts['hours']} (--hours)"),
            ("Stamps", f"at the {facts['stamp']} of each bar{assumed} (--stamp)"),
            ("Decisions", f"every {facts['step']} min, {facts['steps_per_day']} a day (--step)"),
        ]
        for name, part in facts["splits"].items():
            size = f"{counted(part['days'], 'day')}, {counted(part['orders'], 'order')}"
            flag = "" if name == "train" else f" (--{name}-from)"
            rows.append((name.capitalize(), f"{part['first']} to {part['last']}: {size}{flag}"))
        rows += [("Left out", line) for line in _left_out_lines(self.left_out)]
        rows += [("Note", note) for note in self.notes]
        return "\n".join(f"{label:<10} {text}" for label, text in rows)


def _left_out_lines(left_out: pd.DataFrame, most: int = 8) -> list[str]:
    groups = left_out.groupby(["date", "reason"])["symbol"]
    lines = [f"{date} {some(symbols, 2)}: {reason}" for _, ((date, reason), symbols) in zip(range(most), groups)]
    if groups.ngroups > most:
        lines.append(f"and more: left_out.csv lists all {len(left_out):,}")
    return lines


def prepare(
    bars: PathLike | Sequence[PathLike] = (),
    *,
    out: PathLike,
    sample: bool = False,
    seed: int = 0,
    symbol: str | None = None,
    columns: Mapping[str, str] | None = None,
    orders: PathLike | None = None,
    bar_size: int | None = None,
    hours: str | None = None,
    stamp: str | None = None,
    step: int | None = None,
    valid_from: str | datetime.date | None = None,
    test_from: str | datetime.date | None = None,
    max_missing: float = 0.1,
    timezone: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Prepared:
    """Turn CSV or Parquet files of intraday bars, or folders of them, into a project in the folder `out`.

    The keywords are the options of ``qlib-rl-compat prepare``, with ``columns={"volume": "count"}`` for
    ``--column volume=count``. Whatever is None is worked out from the bars.
    Bad input raises ValueError, and then nothing is written.
    """
    paths = [Path(path) for path in ([bars] if isinstance(bars, (str, os.PathLike)) else bars)]
    if bool(paths) == sample:
        raise InputError("Give either files of bars or --sample.")
    for flag, value, choices in (
        ("--stamp", stamp, ("start", "end")),
        ("--date-order", date_order, DATE_ORDERS),
        ("--decimal", decimal, tuple(DECIMAL_MARKS)),
    ):
        if value is not None and value not in choices:
            raise InputError(f"{flag} {value}: choose from {', '.join(choices)}.")
    if bar_size is not None and bar_size < 1:
        raise InputError(f"--bar-size {bar_size}: give whole minutes, at least 1.")
    if not 0 <= max_missing <= 0.5:
        raise InputError(f"--max-missing {max_missing}: give a share of the day's bars from 0 to 0.5.")
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed {seed}: give a number from 0 to {2**32 - 1}.")
    if timezone is not None:
        check_timezone(timezone)
    sessions = None if hours is None else parse_hours(hours)
    cuts = _day("--valid-from", valid_from), _day("--test-from", test_from)
    dialect = Dialect(
        symbol, check_choices(columns or {}), encoding, DECIMAL_MARKS.get(decimal or ""), date_order, timezone
    )
    target = Path(out)
    inputs = paths if orders is None else [*paths, Path(orders)]
    with locks.for_preparing(target):
        staging.check_target(target, overwrite, inputs)

        source = sample_bars(seed) if sample else read_bars(paths, dialect)
        trading_day = find_trading_day(source, bar_size, sessions, stamp, step)
        market = arrange(source, trading_day, max_missing)
        notes = source.notes + market.notes
        del source
        _check_usable(market, trading_day)
        if orders is None:
            splits = order_lists.generate(market, *cuts)
        else:
            own, order_notes = read_orders(Path(orders), market, dialect)
            splits = order_lists.split(own, *cuts)
            notes += order_notes
            if splits["test"].duplicated(["day", "symbol"]).any():
                notes.append("Some test orders share a symbol and a day. train takes all, Qlib's backtest one of each.")

        manifest = _manifest(market, trading_day, splits, sample)
        with staging.staged(target) as new:
            qlib_data.write_market(new / "data", market.stocks, trading_day)
            for name, part in splits.items():
                qlib_data.write_orders(new / "data" / "orders" / name / "orders.pkl", part)
            qlib_data.write_orders(new / "data" / "orders" / "backtest.pkl", order_lists.for_backtest(splits["test"]))
            write_configs(new / "configs", trading_day)
            market.left_out.to_csv(new / "left_out.csv", index=False)
            folder.write_json(new / folder.MANIFEST, manifest)
            staging.check_target(target, overwrite, inputs)  # The folder may have changed meanwhile.
        return Prepared(target, folder.read_manifest(target), market.left_out, notes)


def _day(flag: str, date: str | datetime.date | None) -> int | None:
    if date is None:
        return None
    try:
        return (datetime.date.fromisoformat(str(date)[:10]) - datetime.date(1970, 1, 1)).days
    except ValueError:
        raise InputError(f"{flag} {date}: write the date like 2024-01-31.") from None


def _check_usable(market: Market, trading_day: TradingDay) -> None:
    usable = {day for stock in market.stocks for day in stock.days[stock.tradable].tolist()}
    if len(usable) < 3:
        fix = "Add days, or see --hours and --max-missing."
        if (market.left_out["reason"] == NO_VOLUME).any():
            fix = "If the volume is in another column, pass --column volume=NAME."
        raise InputError(
            f"Only {counted(len(usable), 'day')} can be traded, but training, validation and testing need one each. "
            f"With {trading_day.bar_size}-minute bars and the hours {hours_text(trading_day.sessions)}, "
            "these are left out:\n  " + "\n  ".join([*_left_out_lines(market.left_out, 5)[:5], fix])
        )


def _manifest(market: Market, trading_day: TradingDay, splits: dict[str, pd.DataFrame], sample: bool) -> dict[str, Any]:
    return {
        "kind": folder.KIND,
        "synthetic": sample,
        "symbols": [stock.symbol for stock in market.stocks],
        "bar_size": trading_day.bar_size,
        "bars_per_day": len(trading_day.starts),
        "hours": hours_text(trading_day.sessions),
        "stamp": trading_day.stamp,
        "stamp_is_assumed": trading_day.stamp_is_assumed,
        "step": trading_day.step,
        "steps_per_day": trading_day.steps,
        "splits": {
            name: {
                "first": date_text(part["day"].min()),
                "last": date_text(part["day"].max()),
                "days": int(part["day"].nunique()),
                "orders": len(part),
            }
            for name, part in splits.items()
        },
    }
