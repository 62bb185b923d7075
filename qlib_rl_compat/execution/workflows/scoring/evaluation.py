"""`report`, `evaluate` and `evaluate_policy`: gather the results of policies, and write a report on them."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence, TypeVar

import pandas as pd

from qlib_rl_compat.execution.market.clock import date_text
from qlib_rl_compat.execution.market.days import Market
from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.market.options import PathOrFrame, day_number, source_of, sources_of
from qlib_rl_compat.execution.market.orders import read_orders
from qlib_rl_compat.execution.project import qlib_data
from qlib_rl_compat.execution.project.config import checks, settings
from qlib_rl_compat.execution.project.orders import generate
from qlib_rl_compat.execution.project.store import folder, locks, own_code
from qlib_rl_compat.execution.project.store.results import Result, finished_runs, read_result
from qlib_rl_compat.execution.project.store.runs import Run
from qlib_rl_compat.execution.reporting import page
from qlib_rl_compat.execution.reporting.page import Report
from qlib_rl_compat.execution.workflows.later_bars import LaterBarReader
from qlib_rl_compat.execution.workflows.qlib_setup import install_patches, only_warnings

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, StateInterpreter

MOST_NOTES_ON_ROWS = 10
POLICY_PAGE = "policy.html"
_WorkResult = TypeVar("_WorkResult")


def report(project: folder.PathLike, out: folder.PathLike | None = None, baseline: str | None = None) -> Report:
    """Judge every finished run by its stored results on the test days, and write one self-contained page.

    Args:
        project: A folder with finished runs.
        out: The page, whose name ends in .html. By default ``report.html`` in the project.
        baseline: The name of the baseline that the verdict is against. By default "vwap".

    Returns:
        The verdict, the tables and the page's path.

    Raises:
        ValueError: If no run has finished, if a run's files are damaged, or if no run has that baseline.
    """
    root = Path(project)
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        path = page.page_path(root / folder.REPORT if out is None else Path(out))
        finished, unfinished = finished_runs(root.resolve())
        results, notes = [read_result(run) for run in finished], []
        if unfinished:
            notes.append(f"Left out because unfinished: {some(f'{run.name} seed {run.seed}' for run in unfinished)}.")
        return page.write_report(path, root.resolve().name, manifest, results, notes, baseline)


def evaluate(
    project: folder.PathLike,
    bars: PathOrFrame | Sequence[PathOrFrame],
    orders: PathOrFrame | None = None,
    config: str | None = None,
    out: folder.PathLike | None = None,
    baseline: str | None = None,
    **reading: object,
) -> Report:
    """Judge the trained policies on later bars, and write the report's page. No run is changed.

    Days up to the last validation day are left out and counted, since the policies have seen them.

    Args:
        project: A folder with finished runs.
        bars: A DataFrame, a file, a folder of files or a Qlib data folder, or several. They are read as the
            project's bars were.
        orders: A DataFrame or a file of orders. By default each symbol and day gets a buy and a sell.
        config: The one config or trial to judge. By default all, of which one that fails is left out with a note.
        out: The page, whose name ends in .html. By default ``evaluation.html`` in the project.
        baseline: The name of the baseline that the verdict is against. By default "vwap".
        **reading: Keywords of `prepare`, such as `columns` or `timezone`, to read these bars in another way.

    Returns:
        The verdict, the tables and the page's path.

    Raises:
        ValueError: If no run can be used, if the bars or orders cannot be read, or if they have no unseen day.
        TypeError: If a keyword is unknown.
    """
    root = Path(project)
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        path = page.page_path(root / folder.EVALUATION if out is None else Path(out))
        finished, _ = finished_runs(root.resolve(), config)
        # Of walk-forward runs, the last window's is the one that a user would trade with.
        newest = [run for run in finished if run.fold is None or run.fold.number == run.fold.total]
        if not newest:
            raise InputError(f"{root} has not finished its last walk-forward window. Continue with train --resume.")
        failed = _FailedRuns()
        results = failed.try_each(newest, read_result)
        last_seen = max(result.record["splits"]["valid"]["last"] for result in results)

        reader = LaterBarReader(manifest, folder.read_reading(root), reading, may_select=True)
        market, table, notes = _read_bars_and_orders(reader, bars, orders)
        is_seen = table["day"] <= day_number("", last_seen)
        seen_days = table.loc[is_seen, "day"].nunique()
        if is_seen.all():
            raise InputError(
                f"The policy has already seen all {counted(seen_days, 'day')} with orders: it was trained and "
                f"validated on the days up to {last_seen}. Give later bars."
            )
        if seen_days:
            notes.insert(
                0,
                f"Left out {counted(seen_days, 'day')} with {counted(int(is_seen.sum()), 'order')}: the policy has "
                f"seen the days up to {last_seen}, in training or validation.",
            )
        table = table[~is_seen]
        notes += _notes_on_days(market, table, last_seen, manifest)
        install_patches("evaluate")
        results = _score_again(results, market, table, manifest, failed)
        notes += failed.notes
        if manifest["synthetic"]:
            notes.append("The policy was trained on synthetic bars.")
        facts = {**manifest, "synthetic": False, "symbols": sorted(set(table["symbol"]))}
        found = page.write_report(path, f"{root.resolve().name}, on later bars", facts, results, notes, baseline)
        return dataclasses.replace(found, seen_days=seen_days)


def _read_bars_and_orders(
    reader: LaterBarReader, bars: PathOrFrame | Sequence[PathOrFrame], orders: PathOrFrame | None
) -> tuple[Market, pd.DataFrame, list[str]]:
    """The checked bars, the table of orders, and notes on what was mended or dropped."""
    sources = sources_of(bars)
    if not sources:
        raise InputError("Give the bars to evaluate on, with --bars.")
    found, day = reader.read(sources)
    market = reader.market(found, day)
    notes, bad_rows = found.notes + market.notes, found.bad_rows
    if not market.stocks:
        reasons = some(market.left_out["reason"].unique(), 3)
        raise InputError(
            f"Too little history: no day can be traded, as each needs the day before. Left out: {reasons}."
        )
    if orders is None:
        table = generate(market)
    else:
        table, order_notes, dropped = read_orders(source_of(orders), market, reader.options)
        notes, bad_rows = notes + order_notes, bad_rows + dropped
        if table.empty:
            raise InputError(" ".join(["There is no order that can be traded.", *dropped[:3]]))
    notes += bad_rows[:MOST_NOTES_ON_ROWS]
    if len(bad_rows) > MOST_NOTES_ON_ROWS:
        notes.append(f"{counted(len(bad_rows) - MOST_NOTES_ON_ROWS, 'more row')} had to be mended or dropped.")
    return market, table, notes


def _notes_on_days(market: Market, orders: pd.DataFrame, last_seen: str, manifest: dict[str, Any]) -> list[str]:
    notes, left_out = [], market.left_out[market.left_out["date"].astype(str) > last_seen]
    if len(left_out):
        days = some((f"{date} {symbol} ({reason})" for symbol, date, reason in left_out.itertuples(index=False)), 3)
        notes.append(f"Days without orders: {days}.")
    if new := sorted(set(orders["symbol"]) - set(manifest["symbols"])):
        notes.append(f"The policy was not trained on {some(new)}.")
    test = manifest["splits"]["test"]
    if again := sum(date_text(day) <= test["last"] for day in orders["day"].unique()):
        notes.append(f"The project's own report also covers {again:,} of these days.")
    return notes


def _score_again(
    results: list[Result], market: Market, orders: pd.DataFrame, manifest: dict[str, Any], failed: _FailedRuns
) -> list[Result]:
    """The results with these orders in place of their test orders. The baselines are fitted as they were before."""
    # These import Qlib RL, which must wait for the patches, and which `report` does without.
    from qlib_rl_compat.execution.workflows.later_data import LaterData, may_read_files
    from qlib_rl_compat.execution.workflows.scoring import agent, scores

    shift, ordered = manifest["clock_shift"], set(orders["symbol"])
    stored = {result.run: result for result in results}
    data = LaterData(results[0].run.project, manifest, any(may_read_files(result.config) for result in results))
    for stock in market.stocks:
        if stock.symbol in ordered:
            data.add(stock, market.calendar.trading_day)

    def on_later_bars(run: Run) -> Result:
        result = stored[run]
        with agent.trained_agent(run, result.config) as trained:
            validation = trained.orders("valid")
            baselines = scores.fit_baselines(trained, trained.orders("train"), validation)
            entries, valid = [each.entry() for each in baselines], result.valid
            if valid is None or entries != result.record["baselines"]:  # The run was scored against fewer baselines.
                valid = scores.score_table(trained, validation, baselines, shift)
        with agent.trained_agent(run, result.config, data.path) as trained:
            listed = trained.order_list(qlib_data.order_table(orders))
            table = scores.score_table(trained, listed, baselines, shift)
            examples = scores.examples(trained, listed, table, shift)
            arrival = scores.arrival_rule(trained, listed)
        splits = {**result.record["splits"], "test": listed.period()}
        record = {**result.record, "arrival": arrival, "baselines": entries, "examples": examples, "splits": splits}
        return dataclasses.replace(result, record=record, test=table, valid=valid, stands_alone=True)

    return failed.try_each(list(stored), on_later_bars)


def evaluate_policy(
    project: folder.PathLike,
    policy: object,
    config: str = "opds",
    *,
    name: str = "policy",
    state_interpreter: StateInterpreter | None = None,
    action_interpreter: ActionInterpreter | None = None,
    baseline: str | None = None,
    out: folder.PathLike | None = None,
) -> Report:
    """Judge any policy on the project's test orders, and write the report's page. Nothing else is stored.

    Args:
        project: A folder made by `prepare`.
        policy: A function from an order's ``SAOEState`` to the amount to trade next, a `Baseline`, a tianshou
            policy, or anything with a ``predict`` like Stable-Baselines3's. The last two act through interpreters.
        config: The config whose costs, objective, baselines and interpreters are used.
        name: What the report calls the policy.
        state_interpreter: In place of the config's.
        action_interpreter: In place of the config's.
        baseline: The name of the baseline that the verdict is against. By default "vwap".
        out: The page, whose name ends in .html. By default ``policy.html`` in the project.

    Returns:
        The verdict, the tables and the page's path.

    Raises:
        ValueError: If the project, the config, the name or the kind of policy is wrong.
    """
    root = Path(project).resolve()
    if not re.fullmatch(r"\w[\w ,+-]*", name) or name in (path.stem for path in root.glob("configs/*")):
        raise InputError(f"name is {name!r}, but must be a few words, and not the name of a config.")
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        path = page.page_path(Path(project) / POLICY_PAGE if out is None else Path(out))
        written = settings.read_config(settings.find_config(root, config))
        located = settings.located(written, root)
        install_patches("evaluate")
        from qlib_rl_compat.execution.workflows.scoring.agent import ExternalAgent, same_random_state, torch_threads
        from qlib_rl_compat.execution.workflows.scoring.scores import score

        threads = located["runtime"].get("threads")
        with own_code.importable(located, root), same_random_state(), torch_threads(threads), only_warnings():
            checks.check_components(located)
            external = ExternalAgent(located, policy, state_interpreter, action_interpreter)
            scores = score(external, manifest["clock_shift"])
        described = {key: written[key] for key in ("simulator", "data")}
        run = Run(root, name, located["runtime"].get("seed", 1))
        result = Result(run, described, scores.record, scores.test, scores.valid)
        return page.write_report(path, f"{name}, on {root.name}", manifest, [result], [], baseline)


class _FailedRuns:
    """Leaves out each config that has a failing run, and notes why. Its other seeds would be a biased sample."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def try_each(self, runs: Sequence[Run], work: Callable[[Run], _WorkResult]) -> list[_WorkResult]:
        """What `work` gives for each run of the configs that do not fail. Raises InputError if all of them fail."""
        outcomes: dict[Run, _WorkResult] = {}
        failures: dict[str, Exception] = {}
        for run in runs:
            if run.name not in failures:
                try:
                    outcomes[run] = work(run)
                except Exception as error:  # A user's own classes may fail in any way.
                    failures[run.name] = error
        self.notes += [f"Left out {name}: {_cause(error)}" for name, error in failures.items()]
        kept = [outcome for run, outcome in outcomes.items() if run.name not in failures]
        if failures and not kept:
            raise InputError(" ".join(["No run can be used.", *self.notes])) from next(iter(failures.values()))
        return kept


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
