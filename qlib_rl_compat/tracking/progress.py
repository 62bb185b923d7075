"""A progress bar for ``Trainer.fit`` and ``Trainer.test``."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from qlib.rl.trainer.callbacks import Callback
from qlib.rl.utils.log import LogLevel, LogWriter

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer, TrainingVesselBase
    from tqdm import tqdm


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _Listener(LogWriter):
    """Moves the bar. It is a writer, since a callback does not hear of single episodes."""

    def __init__(self, bar: tqdm, trainer: Trainer) -> None:
        super().__init__(LogLevel.CRITICAL)
        self.bar, self._trainer = bar, trainer
        self.shown: dict[str, str] = {}
        self._started = time.monotonic()

    def log_episode(self, length: int, rewards: list[float], contents: object) -> None:
        validating = self._trainer.current_stage == "val"
        self.shown["steps/s"] = f"{self.global_step / max(time.monotonic() - self._started, 1e-9):.0f}"
        if not validating:
            self.shown["reward"] = f"{sum(rewards):.4g}"
        self.bar.set_postfix(self.shown, refresh=False)
        self.bar.update(0 if validating else 1)


class ProgressBar(Callback):
    """Shows episodes, steps per second, the time left and the latest reward.

    Give it to a trainer in ``callbacks``. It is quiet unless its output is a terminal or a notebook.

    Args:
        **tqdm_options: Passed to tqdm, such as ``disable=False`` to show the bar in a log file too.
    """

    def __init__(self, **tqdm_options: object) -> None:
        self.tqdm_options = tqdm_options

    def _start(self, trainer: Trainer, **options: object) -> None:
        from tqdm.auto import tqdm

        class Bar(tqdm):
            monitor_interval = 0  # no thread, which might hold a lock when a worker is forked

        self._stop(trainer)
        bar = Bar(**{"unit": "ep", "disable": False if _in_notebook() else None, **options, **self.tqdm_options})
        trainer.loggers.append(_Listener(bar, trainer))

    def _stop(self, trainer: Trainer) -> None:
        for listener in _listeners(trainer):
            listener.bar.close()
            trainer.loggers.remove(listener)

    def on_fit_start(self, trainer: Trainer, vessel: TrainingVesselBase) -> None:
        per_iteration = trainer.fast_dev_run or getattr(vessel, "episode_per_iter", 0)
        total = per_iteration * (trainer.max_iters or 0)
        self._start(trainer, desc="train", total=total or None, initial=per_iteration * trainer.current_iter)

    def on_iter_end(self, trainer: Trainer, vessel: TrainingVesselBase) -> None:
        for listener in _listeners(trainer):
            listener.shown.update(
                {key: f"{trainer.metrics[key]:.4g}" for key in ("reward", "val/reward") if key in trainer.metrics}
            )
            listener.bar.set_postfix(listener.shown)

    def on_fit_end(self, trainer: Trainer, vessel: TrainingVesselBase) -> None:
        self._stop(trainer)

    def on_test_start(self, trainer: Trainer, vessel: TrainingVesselBase) -> None:
        states = getattr(vessel, "test_initial_states", None)
        total = None if states is None else min(len(states), trainer.fast_dev_run or len(states))
        self._start(trainer, desc="test", total=total)

    def on_test_end(self, trainer: Trainer, vessel: TrainingVesselBase) -> None:
        self._stop(trainer)


def _listeners(trainer: Trainer) -> list[_Listener]:
    return [logger for logger in trainer.loggers if isinstance(logger, _Listener)]
