"""`prepare`: from bars to a project."""

from __future__ import annotations

import dataclasses
import datetime
import html
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

import pandas as pd

from qlib_rl_compat.execution.market.cleaning.volumes import check_volumes
from qlib_rl_compat.execution.market.clock import date_text, hours_text, parse_hours
from qlib_rl_compat.execution.market.days import NO_VOLUME, Market, arrange
from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.market.options import PathOrFrame, day_number, reading_options, source_of, sources_of
from qlib_rl_compat.execution.market.orders import read_orders
from qlib_rl_compat.execution.market.reading.bars import read_bars
from qlib_rl_compat.execution.market.sample import as_csv, sample_bars
from qlib_rl_compat.execution.market.sessions.hours import find_trading_day
from qlib_rl_compat.execution.market.sessions.time_zones import shifted_days
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project import orders as order_lists
from qlib_rl_compat.execution.project.config import generated
from qlib_rl_compat.execution.project.config.generated import write_configs
from qlib_rl_compat.execution.project.store import folder, locks
from qlib_rl_compat.execution.project.store.folder import PathLike
from qlib_rl_compat.execution.workflows.later_bars import reading_record

BAD_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Prepared:
    """What `prepare` concluded. Printing it gives the command's output.

    Attributes:
        path: The project's folder.
        manifest: The contents of project.json.
        left_out: The ``symbol``, ``date`` and ``reason`` of each day that has bars and gets no orders.
        notes: A sentence for each thing that was assumed, mended or not used.
    """

    path: Path
    manifest: dict[str, Any]
    left_out: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join(f"{label:<10} {text}" for label, text in self._rows())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (f"<tr>{cell('th', label)}{cell('td', html.escape(text))}</tr>" for label, text in self._rows())
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'

    def _rows(self) -> list[tuple[str, str]]:
        """The label and the text of each line of the output."""
        facts = self.manifest
        assumed = ", assumed because the times fit either" if facts["stamp_is_assumed"] else ""
        rows = [
            ("Project", f"{self.path}{' (synthetic data)' if facts['synthetic'] else ''}"),
            ("Symbols", f"{len(facts['symbols']):,}: {some(facts['symbols'], 8)}"),
            ("Bar size", f"{facts['bar_size']} min, {facts['bars_per_day']} bars a day (--bar-size)"),
            ("Hours", f"{facts['hours']}{f' on {name}' if (name := facts['exchange']) else ''} (--hours)"),
            ("Stamps", f"at the {facts['stamp']} of each bar{assumed} (--stamp)"),
            ("Decisions", f"every {facts['step']} min, {facts['steps_per_day']} a day (--step)"),
        ]
        if facts["signals"]:
            rows.append(("Signals", f"{some((signal['name'] for signal in facts['signals']), 20)} (--feature)"))
        for name, part in facts["splits"].items():
            size = f"{counted(part['days'], 'day')}, {counted(part['orders'], 'order')}"
            flag = "" if name == "train" else f" (--{name}-from)"
            rows.append((name.capitalize(), f"{part['first']} to {part['last']}: {size}{flag}"))
        rows += [("Left out", line) for line in _left_out_lines(self.left_out)]
        rows += [("Note", note) for note in self.notes]
        project = f'"{self.path}"' if " " in str(self.path) else self.path
        return [*rows, ("Next", f"qlib-rl-compat train {project} --config direct")]


def _left_out_lines(left_out: pd.DataFrame, most: int = 8) -> list[str]:
    """A line for each of the first few dates and reasons, with its symbols."""
    groups = left_out.groupby(["date", "reason"])["symbol"]
    lines = [f"{date} {some(symbols, 2)}: {reason}" for (date, reason), symbols in itertools.islice(groups, most)]
    if groups.ngroups > most:
        lines.append(f"and more: left_out.csv lists all {len(left_out):,}")
    return lines


def prepare(
    bars: PathOrFrame | Sequence[PathOrFrame] = (),
    *,
    out: PathLike,
    sample: bool = False,
    seed: int = 0,
    symbol: str | None = None,
    instruments: str | Sequence[str] = (),
    start: str | datetime.date | None = None,
    end: str | datetime.date | None = None,
    columns: Mapping[str, str] | None = None,
    names: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    orders: PathOrFrame | None = None,
    exchange: str | None = None,
    bar_size: int | None = None,
    hours: str | None = None,
    stamp: str | None = None,
    step: int | None = None,
    valid_from: str | datetime.date | None = None,
    test_from: str | datetime.date | None = None,
    max_missing: float | None = None,
    timezone: str | None = None,
    source_timezone: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    volume_kind: str | None = None,
    volume_unit: float | None = None,
    trust_prices: bool = False,
    costs: bool = True,
    overwrite: bool = False,
) -> Prepared:
    """Turn intraday bars into an order-execution project.

    The keywords are the options of ``qlib-rl-compat prepare``. Whatever is None is worked out from the bars.

    Args:
        bars: A file, a folder, a Qlib data folder or a DataFrame, or a list of them. Bars need a time, a close and
            a volume.
        out: The project's folder.
        sample: Use synthetic bars with a learnable pattern in place of `bars`.
        seed: The seed of the sample.
        symbol: The symbol of bars that have no symbol column, which is otherwise taken from the file's name. Of
            bars that have one, or of a folder whose files are named for theirs, the symbol to keep.
        instruments: The symbols to keep or, in a Qlib data folder, one market such as ``"csi300"``.
        start: The first day to read.
        end: The last day to read.
        columns: The columns whose names are not recognised, by role, as in ``{"volume": "count"}``. The roles are
            symbol, date, time, open, high, low, close, volume, turnover and factor.
        names: All the columns, in order, of files that have no header or a wrong one.
        features: Further columns of the bars, which the policy sees as signals.
        orders: A file or a DataFrame of your own orders, with a date, a symbol, an amount in shares and a
            direction, and perhaps a start and an end. By default each symbol and day gets a buy and a sell.
        exchange: A calendar of exchange_calendars, such as ``"XNYS"``. It gives the time zone, the hours, the
            holidays and the short days.
        bar_size: The minutes in one of the project's bars. Shorter bars and single trades are merged.
        hours: The sessions, as in ``"09:30-11:30,13:00-15:00"``. A night session comes first.
        stamp: ``"start"`` or ``"end"``: the end of a bar that its time names.
        step: The minutes between two decisions of the policy, from one bar to half a day. By default about 30.
        valid_from: The first validation day. By default, training has 70% of the days, and validation 15%.
        test_from: The first test day.
        max_missing: Leave out the days that lack more than this share of their bars, from 0 to 1, in place of
            those that look short or halted.
        timezone: The exchange's time zone, such as ``"America/New_York"``. Times with an offset from UTC are
            converted to it.
        source_timezone: The time zone of times that have no offset, if it is not the exchange's.
        date_order: ``"ymd"``, ``"dmy"`` or ``"mdy"``, for dates such as 01/02/2024.
        decimal: ``"point"`` or ``"comma"``, for numbers such as 1,234.
        encoding: The encoding of text files, if it is not UTF-8, UTF-16, GBK or Windows-1252.
        volume_kind: Whether a row's volume is the bar's own (``"bar"``), the day's running total
            (``"cumulative"``) or a single trade's (``"trade"``).
        volume_unit: The shares in one unit of volume, such as 100 for lots.
        trust_prices: Take no jump in price for a bad tick or a split.
        costs: If False, the generated configs trade free of charge and without limit, as Qlib does.
        overwrite: Replace the data, the generated configs and the runs of a project that is in `out`.

    Returns:
        The project's path and manifest, the days that get no orders, and notes on all that was assumed, mended or
        not used. Print it to read them.

    Raises:
        ValueError: If the input is bad, if it can be read in two ways, or if `out` holds a project and `overwrite`
            is False. The message names the cause and the option that helps. Nothing is written.
        ImportError: If `exchange` is given and exchange_calendars is not installed.
    """
    sources = sources_of(bars)
    own_orders = None if orders is None else source_of(orders)
    if bool(sources) == sample:
        raise InputError("Give either files of bars or --sample.")
    if max_missing is not None and not 0 <= max_missing <= 1:
        raise InputError(f"--max-missing {max_missing}: give a share of the day's bars from 0 to 1.")
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed {seed}: give a number from 0 to {2**32 - 1}.")
    calendar = None if exchange is None else ExchangeCalendar(exchange)
    sessions = None if hours is None else parse_hours(hours)
    cuts = day_number("--valid-from", valid_from), day_number("--test-from", test_from)
    options = reading_options(
        calendar,
        symbol=symbol,
        instruments=instruments,
        start=start,
        end=end,
        columns=columns,
        names=names,
        features=features,
        bar_size=bar_size,
        stamp=stamp,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        timezone=timezone,
        source_timezone=source_timezone,
        volume_kind=volume_kind,
        volume_unit=volume_unit,
        trust_prices=trust_prices,
    )
    if sample and (options.instruments or start or end or options.names or options.features or source_timezone):
        raise InputError("--sample takes no --instruments, --start, --end, --names, --feature or --source-timezone.")
    target = Path(out)
    inputs = [source for source in (*sources, own_orders) if isinstance(source, Path)]
    with locks.for_preparing(target):
        folder.check_target(target, overwrite, inputs)
        found = sample_bars(seed) if sample else read_bars(sources, options)
        check_volumes(found, options, running_totals=False, units={})
        trading_day = find_trading_day(found, options, calendar, sessions, step)
        shifted = shifted_days(found, trading_day, options)
        market = arrange(found, trading_day, calendar, max_missing, shifted)
        notes, bad_rows = found.notes + market.notes, found.bad_rows
        reading = reading_record(found, options, market, max_missing)
        del found  # to free its memory before the writing
        _check_usable(market, trading_day)
        if own_orders is None:
            splits = order_lists.split(order_lists.generate(market), *cuts)
        else:
            own, order_notes, dropped = read_orders(own_orders, market, options)
            notes, bad_rows = notes + order_notes, bad_rows + dropped
            try:
                splits = order_lists.split(own, *cuts)
            except InputError as error:
                raise InputError(" ".join([str(error), *dropped[:3]])) from None
        with folder.staged(target) as new:
            folder.write_json(new / folder.READING, {"format": folder.FORMAT, **reading})
            notes += _write(new, market, splits, options.features, sample, bad_rows, own_orders is not None, costs)
            notes += generated.keep_users_configs(target, new)
            if sample:
                folder.write_text(new / folder.SAMPLE_BARS, as_csv(sample_bars(seed)))
                notes.append(f"The bars are in {target / folder.SAMPLE_BARS}.")
            folder.check_target(target, overwrite, inputs)  # The folder may have changed meanwhile.
        return Prepared(target, folder.read_manifest(target), market.left_out, notes)


def _write(
    new: Path,
    market: Market,
    splits: dict[str, pd.DataFrame],
    signals: Sequence[str],
    sample: bool,
    bad_rows: list[str],
    orders_are_own: bool,
    costs: bool,
) -> list[str]:
    """Fill the empty folder, and return notes on what is in it."""
    trading_day = market.calendar.trading_day
    scales = features.fit_scales(market.stocks, signals, splits["train"]["day"].max())
    qlib_data.write_market(new / "data", market.stocks, trading_day, scales)
    whole_day = len(trading_day.starts) * trading_day.bar_size
    has_windows = any((part["end"] - part["start"] < whole_day).any() for part in splits.values())
    if not orders_are_own:
        everything = pd.concat(splits.values())
        splits = {name: order_lists.sampled(part, name) for name, part in splits.items()}
        if sum(map(len, splits.values())) < len(everything):
            qlib_data.write_orders(new / "data" / "orders" / order_lists.UNSAMPLED, everything, with_windows=False)
    for name, part in splits.items():
        qlib_data.write_orders(new / "data" / "orders" / name / "orders.pkl", part, has_windows)
    backtest = order_lists.for_backtest(splits["test"])
    qlib_data.write_orders(new / "data" / "orders" / "backtest.pkl", backtest, with_windows=False)
    write_configs(new / "configs", trading_day, scales, splits["train"], backtest, costs)
    market.left_out.to_csv(new / "left_out.csv", index=False)
    folder.write_json(new / folder.MANIFEST, _manifest(market, splits, scales, sample))

    notes = bad_rows[:BAD_ROWS_SHOWN]
    if len(bad_rows) > BAD_ROWS_SHOWN:
        folder.write_text(new / folder.BAD_ROWS, "".join(f"{row}\n" for row in bad_rows))
        notes.append(f"{folder.BAD_ROWS} lists all {len(bad_rows):,} rows that were mended or dropped.")
    if has_windows:
        notes.append("train and report keep to the windows. Qlib's train_onpolicy command trades all day.")
    if orders_are_own and len(backtest) < len(splits["test"]):
        notes.append(
            f"train takes all test orders. Qlib's backtest takes {len(backtest):,} of them, since it holds one "
            "window, and one order where several share a symbol and a day."
        )
    return notes


def _check_usable(market: Market, trading_day: TradingDay) -> None:
    """Raise InputError unless training, validation and testing can each have a day."""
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


def _manifest(
    market: Market, splits: dict[str, pd.DataFrame], scales: list[features.Scale], sample: bool
) -> dict[str, Any]:
    """The contents of project.json."""
    trading_day, exchange = market.calendar.trading_day, market.calendar.exchange
    return {
        "format": folder.FORMAT,
        "kind": folder.KIND,
        "synthetic": sample,
        "symbols": [stock.symbol for stock in market.stocks],
        "bar_size": trading_day.bar_size,
        "bars_per_day": len(trading_day.starts),
        "hours": hours_text(trading_day.sessions),
        "exchange": exchange and exchange.name,
        "clock_shift": trading_day.clock_shift,
        "signals": [dataclasses.asdict(scale) for scale in scales],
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
