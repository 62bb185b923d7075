"""Working on several runs, of which some may fail."""

from __future__ import annotations

from typing import Callable, Sequence, TypeVar

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.runs import Run

Outcome = TypeVar("Outcome")


class Attempts:
    """Leaves out each config that has a failing run, and notes why. Its other seeds would be a biased sample."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def on_each(self, runs: Sequence[Run], work: Callable[[Run], Outcome]) -> list[Outcome]:
        """The outcomes of the configs that work. Raises InputError if none does."""
        outcomes: dict[Run, Outcome] = {}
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
