"""Every change that this package makes to Qlib or tianshou. Rows of one target apply in this order."""

from __future__ import annotations

from qlib_rl_compat.activation.execution_rows import EXECUTION_PATCHES
from qlib_rl_compat.activation.row import Patch

__all__ = ["PATCHES", "Patch"]

_FINITE_ENV = "qlib.rl.utils.finite_env"
_LOG = "qlib.rl.utils.log"
_VESSEL = "qlib.rl.trainer.vessel"
_TRAINER = "qlib.rl.trainer.trainer"
_CALLBACKS = "qlib.rl.trainer.callbacks"
_POLICY = "qlib.rl.order_execution.policy"

# fmt: off
PATCHES: tuple[Patch, ...] = (
    # tianshou
    Patch("clip_loss_grad", "compat", "tianshou", "policies.early:accept_clip_loss_grad",
          "Qlib's DQN always passes an option that this release lacks.", "not huber_loss"),
    Patch("action_spaces", "compat", "tianshou", "policies.early:accept_both_families",
          "A policy neither recognises nor clips the other family's action space.", "not keyword_policies"),
    Patch("optional_info", "compat", "tianshou", "policies.early:make_info_optional",
          "Policies read batch.info, which Qlib's callers do not supply.", "not keyword_policies"),
    Patch("ppo_numbers", "compat", "tianshou", "policies.early:keep_ppo_numbers",
          "PPO draws random numbers and normalises advantages differently.",
          "advantage_epsilon and not keyword_policies"),
    Patch("old_policy_calls", "compat", "tianshou", "policies.graft:accept_old_calls",
          "Policies refuse 0.4's arguments and have renamed its attributes.", "keyword_policies and not algorithms"),
    Patch("policy_package", "compat", "tianshou", "policies.supply:offer_policy_package",
          "tianshou.policy is gone.", "algorithms"),
    Patch("old_collector", "compat", "tianshou", "policies.collector:behave_as_in_04",
          "The collector returns an object, needs a reset and turns exploration off.", "stats_objects"),
    Patch("single_env", "compat", "tianshou", "policies.collector:accept_single_env",
          "The collector cannot wrap an EnvWrapper by itself."),
    Patch("real_steps", "repair", "tianshou", "policies.collector:keep_real_steps_only",
          "Workers that have run out fill the buffer with fake steps, or hang the collector."),
    Patch("numba_cache", "speed", "tianshou", "policies.numba_cache:enable",
          "numba compiles the same functions in every process."),
    # Environments
    Patch("gym_banner", "compat", "qlib.rl", "envs.banner:silence",
          "gym prints a notice because Qlib imports it.", before=True),
    Patch("cheap_validation", "speed", "qlib.rl.interpreter", "envs.validation:make_cheap",
          "Checking a plainly valid observation takes longer than making it."),
    Patch("reward_values", "repair", "qlib.rl.reward", "envs.rewards:check_values",
          "One NaN reward turns every weight into NaN; arrays and tensors break the buffer."),
    Patch("combined_rewards", "repair", "qlib.rl.reward", "envs.rewards:share_env_with_parts",
          "A reward cannot log inside RewardCombination."),
    Patch("finite_env", "compat", _FINITE_ENV, "envs.finite:speak_installed_protocol",
          "The finite vector env speaks 0.4's protocol only, through workers that lose errors and scalars."),
    Patch("any_marker", "repair", _FINITE_ENV, "envs.markers:mark_any_space",
          "The end-of-data marker cannot be made of booleans or text."),
    Patch("stray_stop", "repair", "qlib.rl.utils.env_wrapper", "envs.markers:keep_stop_iteration_apart",
          "A StopIteration from a simulator passes for the end of the data."),
    # Training
    Patch("data_queue", "repair", "qlib.rl.utils.data_queue", "training.data_queue:remove_thread",
          "A background thread swallows errors, shuffles unrepeatably and finds the end by sleeping."),
    Patch("any_number", "repair", _LOG, "training.logs:accept_any_number",
          "Writers drop numbers that are not Python floats."),
    Patch("csv_writer", "repair", _LOG, "training.logs:write_csv_safely",
          "CsvWriter needs its parent folder, and writes text that a spreadsheet would run."),
    Patch("plain_log_state", "repair", _LOG, "training.logs:save_plain_state",
          "Writers put objects of any class into checkpoints."),
    Patch("native_algorithms", "compat", _VESSEL, "training.native:accept_native_algorithms",
          "The vessel cannot train a native 1.x policy or 2.x Algorithm.", "keyword_policies", ("old_collector",)),
    Patch("whole_buffer", "repair", _VESSEL, "training.buffer:lose_no_step",
          "Steps are silently overwritten, even when their total fits the buffer."),
    Patch("light_collection", "speed", _VESSEL, "training.vessel:travel_light",
          "The collector converts every observation and log to a Batch several times.", needs=("finite_env",)),
    Patch("vessel_single_env", "compat", _VESSEL, "training.vessel:accept_single_env",
          "The vessel fails obscurely on anything but a vector env.", needs=("finite_env",)),
    Patch("vessel_weights", "compat", _VESSEL, "training.weights:translate_for_vessel",
          "Generations of tianshou name the same weights differently."),
    Patch("atomic_checkpoints", "repair", _CALLBACKS, "training.callbacks:save_atomically",
          "A crash while saving corrupts the file or loses latest.pth; files do not open on other stacks."),
    Patch("resumed_callbacks", "repair", _CALLBACKS, "training.callbacks:keep_state_on_resume",
          "A resume resets EarlyStopping and overwrites MetricsWriter's rows."),
    Patch("metrics_writer", "repair", _CALLBACKS, "training.callbacks:write_metrics_safely",
          "MetricsWriter refuses a str path, and writes names that a spreadsheet would run."),
    Patch("logger_list", "repair", _TRAINER, "training.logs:copy_logger_list",
          "The trainer appends to the caller's list of loggers."),
    Patch("dealt_states", "repair", _TRAINER, "training.dealing:deal_initial_states",
          "Workers race for initial states, lose some, and are restarted at every iteration.",
          needs=("finite_env", "data_queue")),
    Patch("safe_weights", "compat", _TRAINER, "training.weights:read_with_allow_list",
          "From torch 2.6 on Qlib cannot read its own checkpoints; before, they can run any code."),
    Patch("exact_resume", "repair", _TRAINER, "training.resume:resume_exactly",
          "A resume loses the optimizer, the statistics and the generators, and runs any code in the file."),
    # Tracking
    Patch("writers", "repair", _LOG, "tracking.hooks:fill_in_writers",
          "TensorboardWriter, MlflowWriter and PickleWriter are empty classes that silently write nothing."),
    Patch("writer_events", "repair", _TRAINER, "tracking.hooks:inform_writers",
          "Those writers hear neither of the losses nor of the stage and iteration.", needs=("writers",)),
    Patch("writers_in_yaml", "repair", "qlib.rl.contrib.train_onpolicy", "tracking.configured:read_in_train_onpolicy",
          "The training command ignores trainer.loggers and trainer.callbacks in its YAML."),
    # Qlib's policies
    Patch("either_discrete", "compat", _POLICY, "policies.qlib_policies:accept_either_discrete",
          "PPO and DQN refuse the other family's Discrete."),
    Patch("text_observations", "repair", _POLICY, "policies.qlib_policies:pass_text_through",
          "Text in an observation cannot reach the network."),
    Patch("weight_file", "compat", _POLICY, "training.weights:translate_weight_file",
          "Weights from another generation do not load, and the error does not name the file."),
    Patch("shared_trunk", "speed", _POLICY, "policies.shared_trunk:run_once",
          "PPO runs the network that actor and critic share twice."),
    *EXECUTION_PATCHES,
)
# fmt: on
