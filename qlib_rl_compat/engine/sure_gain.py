"""When validation shows enough to leave a schedule that is known to work."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.engine.intervals import estimate

MARGIN = 1.25
"""Times the 95% interval's reach, where a policy can bet on prices. Validation is looked at several times, and a bet
that passes by luck has real costs."""
LEAST_GAIN = 0.002
"""Of the score that is given up. A smaller gain lies within the cost model's own error."""


def is_sure_gain(scores: np.ndarray, present: np.ndarray, days: np.ndarray, objective: str) -> bool:
    """Whether a candidate beats the present schedule beyond noise, and by enough to matter.

    Args:
        scores: The candidate's score on each validation order, in bp.
        present: The present schedule's, on the same orders.
        days: Each order's day.
        objective: The one that the scores are of.
    """
    gain = estimate(scores - present, days)
    margin = 1.0 if objective == "tracking" else MARGIN
    is_beyond_noise = gain.is_gain and gain.mean > margin * (gain.mean - gain.low)
    return bool(is_beyond_noise and gain.mean > LEAST_GAIN * abs(present.mean()))
