"""The patches without which a workflow would fail or give other results."""

from __future__ import annotations

from qlib_rl_compat.activation import installation
from qlib_rl_compat.execution.market.errors import InputError

NEEDED_PATCHES = (
    *("policy_package", "old_policy_calls", "old_collector", "ppo_numbers", "clip_loss_grad", "action_spaces"),
    *("optional_info", "either_discrete", "gym_generator", "finite_env", "real_steps", "data_queue", "dealt_states"),
    *("whole_buffer", "reward_values", "any_number", "writers", "writer_events", "plain_log_state", "exact_resume"),
    *("atomic_checkpoints", "safe_weights", "vessel_weights", "weight_file", "resumed_callbacks", "handler_caches"),
    *("order_amounts", "simulator_amounts", "action_amounts", "simulator_history_types", "unfilled_metrics"),
    *("last_step_observation", "batched_mode", "episode_minibatches"),
)


def install(command: str) -> None:
    """Call this before Qlib RL is imported. Raises InputError if the switch leaves one out."""
    try:
        installation.require(command, *NEEDED_PATCHES)
    except ValueError as error:
        raise InputError(str(error)) from None
