"""The options for reading bars, which `prepare` and `evaluate` share."""

from __future__ import annotations

import argparse


def add_reading_options(parser: argparse.ArgumentParser, title: str) -> None:
    """Add them as a group. ``args.columns`` is a list of pairs, or None."""
    add = parser.add_argument_group(title).add_argument
    add("--symbol", metavar="S", help="the symbol of files that have no such column; in others, the one to keep")
    add("--instruments", nargs="+", metavar="NAME", help="the symbols to keep, or a Qlib market such as csi300")
    add("--start", metavar="DATE", help="the first day to read")
    add("--end", metavar="DATE", help="the last day to read")
    add("--names", metavar="A,B,...", help="the columns, in order, of files that have no header")
    add(
        "--column",
        dest="columns",
        type=_role_and_name,
        action="append",
        metavar="ROLE=NAME",
        help="the column of the symbol, date, time, open, high, low, close, volume, turnover or factor; repeatable",
    )
    add("--timezone", metavar="ZONE", help="the exchange's time zone, for times in UTC or with an offset")
    add("--source-timezone", metavar="ZONE", help="the clock of times that name no offset")
    add("--date-order", choices=("ymd", "dmy", "mdy"), help="for dates like 01/02/2024")
    add("--decimal", choices=("point", "comma"), help="for numbers like 1,234")
    add("--encoding", metavar="NAME", help="if it is not UTF-8, UTF-16, GBK or Windows-1252")
    add(
        "--volume-kind",
        choices=("bar", "cumulative", "trade"),
        help="whether a row's volume is the bar's own, the day's running total, or a single trade's",
    )
    add("--volume-unit", type=float, metavar="SHARES", help="the shares in one unit of volume, such as 100 for lots")
    add("--trust-prices", action="store_const", const=True, help="take no jump in price for a bad tick or a split")


def _role_and_name(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as ROLE=NAME, such as volume=count")
    return role, name
