"""Qlib's order-execution interpreters and rewards, with the methods that a shortcut takes the place of."""

from __future__ import annotations

from qlib.rl.order_execution import interpreter, reward

_OBSERVING = ("__call__", "interpret", "validate", "observation_space")
_ACTING = ("__call__", "interpret", "validate", "action_space")
METHODS: dict[type, tuple[str, ...]] = {
    interpreter.FullHistoryStateInterpreter: (*_OBSERVING, "_mask_future_info"),
    interpreter.CurrentStepStateInterpreter: _OBSERVING,
    interpreter.DummyStateInterpreter: _OBSERVING,
    interpreter.CategoricalActionInterpreter: _ACTING,
    interpreter.TwapRelativeActionInterpreter: _ACTING,
    reward.PAPenaltyReward: ("__call__", "reward"),
    reward.PPOReward: ("__call__", "reward"),
}
HELPERS = ("canonicalize", "_to_int32", "_to_float32")
"""The functions of the interpreters' module that they call."""
