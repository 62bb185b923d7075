"""Schedules that a policy is compared with. None of them sees its own day beyond the bars that have ended."""

from __future__ import annotations

from qlib_rl_compat.engine.baselines.base import Baseline
from qlib_rl_compat.engine.baselines.curves import AlmgrenChriss, Twap, VolumeAlmgrenChriss, Vwap
from qlib_rl_compat.engine.baselines.dynamic import DynamicVwap
from qlib_rl_compat.engine.baselines.static import Static


def built_in() -> list[Baseline]:
    """A new one of each baseline that every run is compared with. A verdict names the first one first."""
    return [Vwap(), Twap(), DynamicVwap(), AlmgrenChriss(), VolumeAlmgrenChriss(), Static()]
