"""Stocks with equal scores are ranked as on NumPy 1.23.

Later releases sort floats with vector instructions, which order ties differently from one processor to the next.
Objects still go through the earlier algorithm.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

import pandas as pd
from qlib.contrib.strategy.signal_strategy import TopkDropoutStrategy

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches._upstream import require_known

if TYPE_CHECKING:
    from qlib.backtest.signal import Signal


class _ScoresAsObjects:
    def __init__(self, signal: Signal) -> None:
        self._signal = signal

    def __getattr__(self, name: str) -> object:
        return getattr(self._signal, name)

    def get_signal(self, *args: object, **kwargs: object) -> pd.Series | pd.DataFrame | None:
        scores = self._signal.get_signal(*args, **kwargs)
        ranked = scores.iloc[:, 0] if isinstance(scores, pd.DataFrame) else scores
        return scores.astype(object) if isinstance(ranked, pd.Series) and not ranked.is_unique else scores


def tied_scores() -> None:
    def decide(original: Callable[..., object], self: TopkDropoutStrategy, *args: object, **kwargs: object) -> object:
        with shadowing(self, "signal", _ScoresAsObjects(self.signal)):
            return original(self, *args, **kwargs)

    require_known(TopkDropoutStrategy, "generate_trade_decision")  # it ranks what `self.signal.get_signal` gives
    wrap(TopkDropoutStrategy, "generate_trade_decision", decide)
