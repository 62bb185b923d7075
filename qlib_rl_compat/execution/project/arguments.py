"""The values that Qlib's classes and ours may be given in a config. Most of them check nothing themselves."""

from __future__ import annotations

import math
from typing import Callable, NamedTuple

LARGEST_SIZE = 100_000
WIDEST_LAYER = 4096


class Rule(NamedTuple):
    """`wording` completes the sentence "it must be ..."."""

    holds: Callable[[object], bool]
    wording: str


def _number(low: float, high: float, wording: str, with_low: bool = True) -> Rule:
    def holds(value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, (int, float)):
            return False
        return low <= value <= high and abs(value) != math.inf and (with_low or value > low)

    return Rule(holds, wording)


def _whole(low: int, high: int) -> Rule:
    return Rule(lambda value: type(value) is int and low <= value <= high, f"a whole number from {low} to {high:,}")


def _list_of(item: Rule, wording: str) -> Rule:
    return Rule(lambda value: isinstance(value, list) and any(value) and all(map(item.holds, value)), wording)


def _either(one: Rule, other: Rule) -> Rule:
    return Rule(lambda value: one.holds(value) or other.holds(value), f"{one.wording}, or {other.wording}")


_NUMBER = _number(-math.inf, math.inf, "a number")
_FROM_0 = _number(0, math.inf, "a number from 0")
_ABOVE_0 = _number(0, math.inf, "a number above 0", with_low=False)
_SHARE = _number(0, 1, "a number from 0 to 1")
_SIZE = _whole(1, LARGEST_SIZE)
_TEXT = Rule(lambda value: isinstance(value, str) and bool(value), "text")
_NULL = Rule(lambda value: value is None, "null")
_COLUMNS = Rule(lambda value: isinstance(value, list) and all(map(_TEXT.holds, value)), "a list of column names")

BY_NAME = {
    "lr": _number(0, 1, "a number above 0 and at most 1", with_low=False),
    "weight_decay": _FROM_0,
    "discount_factor": _SHARE,
    "gae_lambda": _SHARE,
    "eps_clip": _ABOVE_0,
    "vf_coef": _FROM_0,
    "max_grad_norm": _either(_FROM_0, _NULL),
    "max_batch_size": _whole(1, 10**9),
    "estimation_step": _SIZE,
    "target_update_freq": _whole(0, 10**9),
    "weight_file": _TEXT,
    "hidden_dim": _whole(1, WIDEST_LAYER),
    "output_dim": _whole(1, WIDEST_LAYER),
    "rnn_num_layers": _whole(1, 64),
    "rnn_type": Rule(lambda value: value in ("gru", "lstm", "rnn"), "gru, lstm or rnn"),
    "max_step": _SIZE,
    "data_ticks": _SIZE,
    "data_dim": _SIZE,
    "data_dir": _TEXT,
    "feature_columns_today": _COLUMNS,
    "feature_columns_yesterday": _COLUMNS,
    "processed_data_provider": Rule(lambda value: isinstance(value, dict) and "class" in value, "a class with kwargs"),
    "values": _either(_list_of(_SHARE, "a list of shares from 0 to 1, not all 0"), _whole(1, WIDEST_LAYER)),
    "paces": _list_of(_FROM_0, "a list of numbers from 0, not all 0"),
    "curve": _either(_list_of(_ABOVE_0, "a list of numbers above 0"), _NULL),
    "bars_per_step": _SIZE,
    "penalty": _FROM_0,
    "scale": _ABOVE_0,
    "price_weight": _FROM_0,
    "start_time_index": _whole(0, LARGEST_SIZE),
    "end_time_index": _whole(0, LARGEST_SIZE),
}
BY_TYPE_OF_DEFAULT = {
    bool: Rule(lambda value: isinstance(value, bool), "true or false"),
    int: _NUMBER,
    float: _NUMBER,
}


def broken_rule(name: str, value: object, default: object) -> Rule | None:
    """The rule that an argument's value breaks, if any."""
    rule = BY_NAME.get(name) or BY_TYPE_OF_DEFAULT.get(type(default))
    is_default = value is None and default is None
    return None if rule is None or is_default or rule.holds(value) else rule
