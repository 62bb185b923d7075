"""What ``qlib.rl.utils.log.TensorboardWriter`` does."""

from __future__ import annotations

import math
import os
import time
from pathlib import Path
from typing import Any

from qlib.rl.utils.log import LogLevel

from qlib_rl_compat.extras import import_extra
from qlib_rl_compat.tracking.stages import MetricWriter

_FILES = "events.out.tfevents.*"


class EventFiles(MetricWriter):
    def __init__(
        self, folder: str | os.PathLike[str], hparams: object = None, loglevel: int = LogLevel.PERIODIC
    ) -> None:
        super().__init__(hparams, loglevel)
        import_extra("torch.utils.tensorboard", "TensorboardWriter", "tensorboard")
        self.folder = Path(folder)
        self._events: Any = None
        self._hparams_written = False

    def open(self, resumed_after: int) -> None:
        if resumed_after:
            self.close()
        if self._events is None and not self._start_file(resumed_after):
            # TensorBoard reads files in the order of their names. Within one second, the tenth sorts before the ninth.
            self.close()
            time.sleep(1 - time.time() % 1)
            self._start_file(resumed_after)

    def _start_file(self, resumed_after: int) -> bool:
        """Returns whether the new file sorts last."""
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from torch.utils.tensorboard import SummaryWriter

        earlier = set(self.folder.glob(_FILES))
        self._events = SummaryWriter(str(self.folder))
        # Iterations that were logged after the checkpoint are run again, and a START event hides the first try.
        # Two, because TensorBoard's own server takes a folder's first for the beginning of the run.
        start = SessionLog(status=SessionLog.START)
        for _ in range(2 if resumed_after else 0):
            self._events.file_writer.add_event(Event(session_log=start), resumed_after + 1)
        return max(self.folder.glob(_FILES), default=None) not in earlier

    def write(self, scalars: dict[str, float]) -> None:
        if self.hparams and not self._hparams_written:
            self._write_hparams(scalars)
        for tag, value in scalars.items():
            self._events.add_scalar(tag, value, self.iteration)
        self._events.flush()

    def _write_hparams(self, scalars: dict[str, float]) -> None:
        from torch.utils.tensorboard.summary import hparams

        # Not add_hparams, which starts a run of its own that has none of the curves.
        values = {
            key: str(v) if isinstance(v, float) and not math.isfinite(v) else v for key, v in self.hparams.items()
        }
        validated = [tag.replace("train/", "val/", 1) for tag in scalars if tag.startswith("train/")]
        for summary in hparams(values, dict.fromkeys([*scalars, *validated], 0)):
            self._events.file_writer.add_summary(summary)
        self._hparams_written = True

    def close(self, failed: bool = False) -> None:
        if self._events is not None:
            self._events.close()
            self._events = None
