"""Every change that this package makes to Qlib or tianshou. Rows of one target apply in this order."""

from __future__ import annotations

from typing import NamedTuple


class Patch(NamedTuple):
    name: str
    kind: str
    """compat, repair or speed."""
    target: str
    """The module whose import sets the patch off."""
    function: str
    """``module:function`` below this package. It is called with the target module."""
    reason: str
    condition: str = ""
    """A capability from ``stack.py``, or ``not`` and a capability."""
    needs: tuple[str, ...] = ()
    """Patches without which this one is skipped."""
    before: bool = False
    """Apply before the target's own code runs."""


_FINITE_ENV = "qlib.rl.utils.finite_env"
_LOG = "qlib.rl.utils.log"
_VESSEL = "qlib.rl.trainer.vessel"
_TRAINER = "qlib.rl.trainer.trainer"
_CALLBACKS = "qlib.rl.trainer.callbacks"
_POLICY = "qlib.rl.order_execution.policy"
_SIMULATOR = "qlib.rl.order_execution.simulator_simple"
_INTERPRETER = "qlib.rl.order_execution.interpreter"
_STRATEGY = "qlib.rl.order_execution.strategy"
_NATIVE = "qlib.rl.data.native"
_BACKTEST = "qlib.rl.contrib.backtest"
_TRAIN_COMMAND = "qlib.rl.contrib.train_onpolicy"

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
    Patch("gym_generator", "compat", "qlib.rl.interpreter", "envs.gym_generator:make_copyable",
          "From NumPy 1.24 on, a space that has been sampled or seeded cannot be copied or pickled.",
          "gym_own_generator and not gym_plain_generator"),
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
    Patch("info_batches", "speed", _VESSEL, "policies.info_batches:skip_protocol_check",
          "An array of infos becomes a Batch without a slow check against a runtime protocol.", "stats_objects"),
    Patch("batch_copies", "speed", _VESSEL, "policies.info_batches:copy_directly",
          "The collector copies a Batch at each step by parsing all its values again.", "collector_hooks"),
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
    Patch("writers_in_yaml", "repair", _TRAIN_COMMAND, "tracking.configured:read_in_train_onpolicy",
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
    # Order execution
    Patch("index_series", "compat", "qlib.utils.index_data", "execution.pandas_compat:indicator_series",
          "pandas 2 rejects Qlib's own index class, which fails every backtest at its end.", "pandas_datetime_units"),
    Patch("backtest_concat", "compat", _BACKTEST, "execution.pandas_compat:positional_concat",
          "Passing concat's axis by position is a warning for every stock on pandas 1.5, and an error from 2."),
    Patch("simulator_history_types", "compat", _SIMULATOR, "execution.pandas_compat:simulator_history_types",
          "The simulator's history keeps its float columns, which pandas 2 warns about and pandas 3 makes objects of.",
          "pandas_datetime_units"),
    Patch("strategy_history_types", "compat", "qlib.rl.order_execution.utils",
          "execution.pandas_compat:strategy_history_types",
          "The same for the history that a strategy sees in a backtest.", "pandas_datetime_units"),
    Patch("fill_operators", "compat", "qlib.contrib.ops.high_freq", "execution.pandas_compat:fill_operators",
          "FFillNan and BFillNan use fillna(method=...), which pandas 2 deprecates and pandas 3 removes.",
          "pandas_datetime_units"),
    Patch("last_valid_value", "compat", "qlib.utils.resam", "execution.pandas_compat:valid_value",
          "The last valid price of a period is found with fillna(method=...) too.", "pandas_datetime_units"),
    Patch("feature_normalisation", "compat", "qlib.contrib.data.highfreq_processor",
          "execution.pandas_compat:feature_normalisation",
          "HighFreqNorm writes into an array that pandas 3 makes read-only.", "pandas_copy_on_write"),
    Patch("array_simulator", "speed", _SIMULATOR, "execution.fast_simulator:array_simulator",
          "The simulator steps on arrays, and builds its history frames only when they are read."),
    Patch("array_observations", "speed", _INTERPRETER, "execution.fast_interpreters:array_observations",
          "FullHistoryStateInterpreter masks an array, not a DataFrame."),
    Patch("order_columns", "speed", _TRAIN_COMMAND, "execution.fast_orders:order_columns",
          "train_onpolicy reads each order from arrays, and not as a row of a DataFrame."),
    Patch("order_amounts", "compat", "qlib.backtest.decision", "execution.numpy_compat:order_amounts",
          "A float32 order amount is worked with in float64, as on NumPy 1.", "numpy_weak_scalars"),
    Patch("simulator_amounts", "compat", _SIMULATOR, "execution.numpy_compat:simulator_amounts",
          "The same for the amounts given to the simulator, where float32 rounding crashes or changes episodes.",
          "numpy_weak_scalars"),
    Patch("action_amounts", "compat", _INTERPRETER, "execution.numpy_compat:action_amounts",
          "The same for a policy's float32 actions.", "numpy_weak_scalars"),
    Patch("joblib_options", "compat", "qlib.utils.paral", "execution.older_qlib:backend_options",
          "pyqlib 0.9.6 reads an attribute that joblib 1.5 renamed, which fails every backtest.",
          "not follows_joblib_rename"),
    Patch("priceless_periods", "compat", "qlib.backtest.report", "execution.older_qlib:priceless_periods",
          "pyqlib 0.9.6 fails a backtest on a bar that has no price.", "not skips_priceless_periods"),
    Patch("example_pickles", "compat", _NATIVE, "execution.safe_classes:allow_example_classes",
          "Qlib after 0.9.7 unpickles only listed classes, and does not list those in its own example's data."),
    Patch("unfilled_metrics", "repair", _SIMULATOR, "execution.episode_end:unfilled_metrics",
          "An order left unfilled keeps its metrics, so that mean FFR is not always 1."),
    Patch("last_step_observation", "repair", _INTERPRETER, "execution.episode_end:last_step_observation",
          "CurrentStepStateInterpreter's last observation stays inside its own space."),
    Patch("simulator_errors", "repair", _SIMULATOR, "execution.data_errors:simulator_errors",
          "An unknown stock, a holiday or duplicated bars give an error that names the order, the file and the cause."),
    Patch("order_list_errors", "repair", _TRAIN_COMMAND, "execution.data_errors:order_list_errors",
          "The same for the first order that train_onpolicy reads, and for an amount that is not positive."),
    Patch("feature_errors", "repair", _INTERPRETER, "execution.data_errors:feature_errors",
          "The same for missing, duplicated or NaN features, in place of a printout of the observation."),
    Patch("handler_caches", "repair", _NATIVE, "execution.data_caches:handler_caches",
          "Cached days are told apart by file, columns and exchange, so a second data set gets its own prices."),
    Patch("pickle_caches", "repair", "qlib.rl.data.pickle_styled", "execution.data_caches:pickle_caches",
          "The caches of the older file format notice a file that changed."),
    Patch("any_bar_size", "repair", "qlib.rl.data.integration", "execution.trading_hours:any_bar_size",
          "provider_uri_15min and the like are no longer ignored."),
    Patch("provider_caches", "repair", "qlib.rl.data.integration", "execution.data_caches:provider_caches",
          "A backtest on another data folder does not get the previous folder's calendar and prices."),
    Patch("step_calendar", "repair", "qlib.utils.resam", "execution.trading_hours:step_calendar",
          "Bars outside the region's trading hours are grouped into steps by their own hours."),
    Patch("quote_ranges", "repair", "qlib.backtest.high_performance_ds", "execution.trading_hours:quote_ranges",
          "A period that starts at 11:29 or 14:59 is not cut to one bar where trading goes on."),
    Patch("bar_positions", "repair", _STRATEGY, "execution.trading_hours:bar_positions",
          "A strategy's history places trades by the data's calendar and not by China's hours."),
    Patch("one_bar_steps", "repair", _STRATEGY, "execution.trading_hours:one_bar_steps",
          "A step that is one bar long no longer fails an assertion."),
    Patch("twap_step_count", "repair", _INTERPRETER, "execution.trading_hours:twap_step_count",
          "TwapRelativeActionInterpreter counts the steps left correctly in a backtest on bars longer than a minute."),
    Patch("last_day", "repair", "qlib.backtest.utils", "execution.trading_hours:last_day",
          "A backtest can trade on the calendar's last day."),
    Patch("order_symbols", "repair", "qlib.rl.contrib.utils", "execution.backtest_orders:symbols_as_text",
          "Symbols in a CSV of orders keep their leading zeros."),
    Patch("checked_backtest", "repair", _BACKTEST, "execution.backtest_jobs:checked_backtest",
          "Every order gets its own result or a clear error, and the output folder exists before the report is saved."),
    Patch("cash_limit", "repair", _BACKTEST, "execution.backtest_jobs:cash_limit_without_index",
          "A backtest with a cash_limit runs on data that lacks the CSI 300 index."),
    Patch("report_without_details", "repair", _BACKTEST, "execution.backtest_reports:report_without_details",
          "generate_report works for TWAP and for a suspended stock."),
    Patch("simulator_report", "repair", "qlib.rl.order_execution.simulator_qlib",
          "execution.backtest_reports:simulator_report",
          "generate_report works with --use_simulator."),
    Patch("backtest_warnings", "repair", _BACKTEST, "execution.backtest_warnings:drop_false_alarms",
          "Two false alarms are no longer logged for every stock."),
    Patch("interpreter_spaces", "speed", _INTERPRETER, "execution.fast_interpreters:spaces_once",
          "Each interpreter builds its space once, and the largest is checked without walking through it."),
    Patch("array_rewards", "speed", "qlib.rl.order_execution.reward", "execution.fast_rewards:array_rewards",
          "PAPenaltyReward and PPOReward do not have the history frames built.", needs=("array_simulator",)),
    Patch("stock_arrays", "speed", _NATIVE, "execution.fast_data:days_from_arrays",
          "A stock is unpickled once, into an array that all workers read single days from."),
    Patch("short_recurrence", "speed", "qlib.rl.order_execution.network", "execution.recurrent:short_recurrence",
          "On the CPU, Recurrent steps its cells only as far as each sample needs."),
    Patch("strategy_history", "speed", _STRATEGY, "execution.fast_strategy:deferred_history",
          "In a backtest too, the history frames are built only when they are read."),
    Patch("backtest_vectors", "speed", _BACKTEST, "execution.fast_backtest:small_vectors",
          "The one-number vectors that the executors make for each bar share their index."),
    Patch("backtest_indicators", "speed", _BACKTEST, "execution.fast_backtest:indicator_arguments",
          "An indicator formula has its signature read once, not for each bar."),
    Patch("backtest_quotes", "speed", _BACKTEST, "execution.fast_backtest:quote_lookups",
          "A period of quotes is found by one binary search and summed as an array."),
    Patch("backtest_calendars", "speed", _BACKTEST, "execution.fast_backtest:calendars",
          "The daily calendar is made from one bar a day, and a step ends without building a Timedelta."),
    Patch("short_unpacking", "speed", _LOG, "execution.fast_logs:unpack_as_lists",
          "Each log writer unpacks every logged pair from an array, which is slower than from a list."),
    Patch("short_averages", "speed", _LOG, "execution.fast_logs:short_averages",
          "The log writers do not call np.mean for each single number."),
)
# fmt: on
