"""What configs were judged under: the objective, the costs, and the settings in which they differ."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple, Sequence

from qlib_rl_compat.engine.simulation.costs import Costs
from qlib_rl_compat.engine.simulation.fills import OTHER_SYMBOLS
from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.project.config.schema import SimulatorSection
from qlib_rl_compat.execution.project.config.settings import Config
from qlib_rl_compat.execution.reporting.groups import RunGroup


class ObjectiveWording(NamedTuple):
    """How a report speaks of an objective."""

    phrase: str
    """Completes "is better than a baseline ..."."""
    loss: str
    """What a gain is a share of."""
    definition: str


OBJECTIVE_WORDING = {
    "cost": ObjectiveWording(
        phrase="after costs",
        loss="cost",
        definition="least cost. The score is the price advantage over the window's mean price",
    ),
    "tracking": ObjectiveWording(
        phrase="at tracking the market's VWAP",
        loss="loss",
        definition="tracking the market's VWAP. The score is minus the distance from that price, on either side",
    ),
    "shortfall": ObjectiveWording(
        phrase="in shortfall with risk",
        loss="loss",
        definition="least shortfall. The score is the advantage over the arrival price, less a charge for risk",
    ),
}
ARRIVALS = {
    "last price": "the last price known when the order arrives: the close of the bar before its window, or the day's "
    "open. In bars without opens, yesterday's close stands for the open",
    "last close": "the close of the bar before the order's window. This data holds no opening prices, so from the "
    "day's start it is the first bar's close",
    "first close": "the close of the order's first bar, as runs took it before format 4",
}
"""What the arrival price is, by the name that a run's result.json gives its rule."""
SYMBOL_COSTS = Costs.per_share_labels()
_NO_SETTINGS = {"trainer.checkpoint_path", "runtime.seed"}
"""Keys that are no difference between configs, since they follow from a run's name and seed."""


def _simulator(group: RunGroup) -> SimulatorSection:
    return SimulatorSection(**group.config["simulator"])


def exact(value: float) -> str:
    """A setting's number without rounding."""
    return f"{value:,.10g}"


def objective(group: RunGroup) -> str:
    """A sentence on what the scores measure."""
    text = f"{OBJECTIVE_WORDING[group.objective].definition}, less costs and the penalty for unfilled shares."
    if group.objective == "shortfall":
        text += f" The risk aversion is {exact(_simulator(group).risk_aversion)}, unless an order has its own."
    return text


def arrival(groups: Sequence[RunGroup]) -> str:
    """What the arrival price is. If runs took it in several ways, each way is given with its configs."""
    names = {rule: [group.name for group in groups if rule in group.arrivals] for rule in ARRIVALS}
    used = [rule for rule in ARRIVALS if names[rule]]
    if len(used) == 1:
        return f"It is {ARRIVALS[used[0]]}."
    return " ".join(f"In runs of {some(names[rule])} it is {ARRIVALS[rule]}." for rule in used)


def costs(group: RunGroup) -> str:
    """A sentence on what the policy and the baselines were charged."""
    charged = _simulator(group).costs
    if charged is None:
        return "none. Trades are free, and so is leaving shares unfilled."
    rates = ", ".join(
        f"a {label.lower()} of {exact(getattr(charged, name))} bp" for name, label in SYMBOL_COSTS.items()
    )
    text = (
        f"{rates}, and an impact of {exact(charged.impact)} x daily volatility x "
        f"participation ^ {exact(charged.impact_exponent)}. An unfilled share is charged "
        f"{exact(charged.unfilled_bp)} bp more than the worst way to trade it."
    )
    if charged.by_symbol:
        text += f" Other fees, taxes or spreads hold for {counted(len(charged.by_symbol), 'symbol')}."
    return text


def costs_by_symbol(group: RunGroup) -> dict[tuple[float, ...], list[str]]:
    """The symbols that have costs of their own, by their rates in the order of `SYMBOL_COSTS`."""
    charged = _simulator(group).costs or Costs()
    found: dict[tuple[float, ...], list[str]] = {}
    for symbol, own in sorted(charged.by_symbol.items()):
        values = tuple(own.get(name, getattr(charged, name)) for name in SYMBOL_COSTS)
        found.setdefault(values, []).append(symbol)
    return found


def limits(group: RunGroup) -> str:
    """A sentence on the step, the volume limit and the lots that every schedule had to keep to."""
    simulator = _simulator(group)
    text = f"a decision every {simulator.time_per_step} minutes, and "
    if simulator.vol_limit is None:
        text += "no limit on the share of a bar's volume."
    else:
        text += f"at most {exact(100 * simulator.vol_limit)}% of each bar's volume."
    lots = simulator.lot_size
    if isinstance(lots, dict):
        sizes = (f"{shares:,} for {'others' if name == OTHER_SYMBOLS else name}" for name, shares in lots.items())
        return f"{text} Amounts are whole lots: {some(sizes, 12)}."
    return f"{text} Amounts are whole lots of {lots:,}." if lots else text


def alike(groups: Sequence[RunGroup], *aspects: Callable[[RunGroup], object]) -> list[list[RunGroup]]:
    """The groups, with those together that agree in each aspect."""
    found: dict[str, list[RunGroup]] = {}
    for group in groups:
        found.setdefault(repr([aspect(group) for aspect in aspects]), []).append(group)
    return list(found.values())


def mismatches(groups: Sequence[RunGroup]) -> Iterator[str]:
    """Why the rows of one table may not be compared with each other."""
    faults = {
        "were charged differently": alike(groups, costs, costs_by_symbol),
        "have different objectives": alike(groups, objective),
    }
    for fault, kinds in faults.items():
        if len(kinds) > 1:
            names = " against ".join(some(group.name for group in kind) for kind in kinds[:3])
            yield f"The configs {fault}, so their figures do not compare with each other: {names}."


def differing_settings(groups: Sequence[RunGroup]) -> dict[str, list[object]]:
    """Each group's value, by the setting's dotted name. Arguments are compared between parts of one class only."""
    configs = [dict(_flattened(_with_defaults(group))) for group in groups]
    found = {}
    for key in dict.fromkeys(key for config in configs for key in config):
        part, is_argument, _ = key.replace(".module_path", ".kwargs.").partition(".kwargs.")
        values_by_class: dict[str, list[object]] = {}
        for config in configs:
            kind = repr(config.get(f"{part}.class")) if is_argument else ""
            values_by_class.setdefault(kind, []).append(config.get(key))
        differs = any(value != values[0] for values in values_by_class.values() for value in values)
        if differs and key not in _NO_SETTINGS:
            found[key] = [config.get(key) for config in configs]
    return found


def _with_defaults(group: RunGroup) -> Config:
    simulator = _simulator(group)
    return {**group.config, "simulator": {**dict(simulator), "costs": simulator.costs and vars(simulator.costs)}}


def _flattened(section: Config, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in section.items():
        if isinstance(value, dict) and key not in ("by_symbol", "lot_size"):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value != {}:
            yield f"{prefix}{key}", value
