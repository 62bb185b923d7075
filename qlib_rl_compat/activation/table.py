"""Every change that this package makes to other people's code. The order of the rows does not matter."""

from __future__ import annotations

from typing import NamedTuple


class Patch(NamedTuple):
    """A row of the table: one change that a user can switch off."""

    name: str
    """Also the name of the function that makes the change."""
    kind: str
    """compat, repair, speed or feature."""
    target: str
    """The module that it changes. The function is in the file of the same path below ``patches/``."""
    reason: str
    condition: str = ""
    """The stacks that need it, as capabilities from ``stack.py``."""
    needs: tuple[str, ...] = ()
    """Rows without which this one is left out."""
    when: str = ""
    """The module whose import sets it off, if that is not the target."""
    before: bool = False
    """Apply before that module's own code runs."""
    vital: str = ""
    """The stacks on which nothing can train without it, so that leaving it out is refused."""

    @property
    def trigger(self) -> str:
        """The module whose import sets it off. tianshou is left alone until a part of Qlib that uses it is imported."""
        return self.when or ("qlib.rl.utils" if self.target.startswith("tianshou") else self.target)


_POLICIES = "tianshou.policy"
_COLLECTOR = "tianshou.data.collector"
_FINITE_ENV = "qlib.rl.utils.finite_env"
_ENV_WRAPPER = "qlib.rl.utils.env_wrapper"
_LOG = "qlib.rl.utils.log"
_VESSEL = "qlib.rl.trainer.vessel"
_TRAINER = "qlib.rl.trainer.trainer"
_CALLBACKS = "qlib.rl.trainer.callbacks"
_POLICY = "qlib.rl.order_execution.policy"
_SIMULATOR = "qlib.rl.order_execution.simulator_simple"
_INTERPRETER = "qlib.rl.order_execution.interpreter"
_STRATEGY = "qlib.rl.order_execution.strategy"
_NATIVE = "qlib.rl.data.native"
_INTEGRATION = "qlib.rl.data.integration"
_BACKTEST = "qlib.rl.contrib.backtest"
_TRAIN_COMMAND = "qlib.rl.contrib.train_onpolicy"
_IN_THE_ENGINE = (
    *("unfilled_metrics", "last_step_observation", "combined_rewards", "handler_caches", "any_number"),
    *("order_amounts", "simulator_amounts", "action_amounts"),
)
"""The rows whose results the array engine always gives."""

# fmt: off
PATCHES: tuple[Patch, ...] = (
    # tianshou. The rows with when="tianshou" serve a script that imports or builds its parts before it imports Qlib.
    # They add names, take calls that the release refuses, and note what is built.
    Patch("clip_loss_grad", "compat", _POLICIES,
          "Qlib's DQN always passes an option that this release lacks.", "not huber_loss"),
    Patch("action_spaces", "compat", _POLICIES,
          "A policy neither recognises nor clips the other family's action space.", "not keyword_policies"),
    Patch("optional_info", "compat", _POLICIES,
          "Policies read batch.info, which Qlib's callers do not supply. 0.4.8's discrete SAC is never greedy.",
          "not keyword_policies"),
    Patch("ppo_numbers", "compat", _POLICIES,
          "PPO draws random numbers and normalises advantages differently.",
          "advantage_epsilon and not keyword_policies"),
    Patch("rescaled_values", "compat", _POLICIES,
          "On NumPy 2, PPO and A2C rescale the critic's values in float64, and so reach other weights.",
          "numpy_weak_scalars and not keyword_policies"),
    Patch("running_statistics", "compat", "tianshou.utils.statistics",
          "On NumPy 2, RunningMeanStd keeps and normalises float32 data in other types.", "numpy_weak_scalars"),
    Patch("buffer_numbers", "compat", "tianshou.data.buffer",
          "NumPy 2 sums float32 rewards, and works out a new step's priority, in float32.", "numpy_weak_scalars"),
    Patch("old_by_default", "compat", _POLICIES,
          "Outside a 0.4-style policy, a Qlib program's batches and buffers would not behave as 0.4's.",
          "keyword_policies", ("old_policy_calls",), when="tianshou"),
    Patch("old_policy_calls", "compat", _POLICIES,
          "Policies refuse 0.4's arguments and have renamed its attributes.", "keyword_policies and not algorithms",
          when="tianshou", vital="keyword_policies"),
    Patch("policy_package", "compat", _POLICIES,
          "tianshou.policy and MultipleLRSchedulers are gone, and three modules have moved.",
          "algorithms", when="tianshou", vital="algorithms"),
    Patch("old_collector", "compat", _COLLECTOR,
          "The collector passes other arguments, returns an object, needs a reset and turns exploration off.",
          "reset_returns_info", vital="stats_objects"),
    Patch("reset_override", "compat", _COLLECTOR,
          "The collector would silently skip an override of _reset_env_with_ids.", "not collector_reset_options"),
    Patch("single_env", "compat", _COLLECTOR,
          "The collector cannot wrap an EnvWrapper by itself.", needs=("finite_env", "old_collector")),
    Patch("real_steps", "repair", _COLLECTOR,
          "Workers that have run out fill the buffer with fake steps, or hang the collector.",
          needs=("finite_env", "old_collector")),
    Patch("old_batches", "compat", "tianshou.data.batch",
          "Batch.to_torch and to_numpy return copies, is_empty is gone, and cat and == have changed.", "batch_copies"),
    Patch("old_buffers", "compat", "tianshou.data.buffer",
          "A buffer stores other keys, has other attributes, and ignores np.random.seed.", "reset_returns_info"),
    Patch("old_networks", "compat", "tianshou.utils.net",
          "Networks take their arguments in another order or not at all, and have other names.", "layer_arguments",
          when="tianshou"),
    Patch("plain_vector_envs", "compat", "tianshou.env.venvs",
          "tianshou's own vector envs and workers refuse gym's protocol, and reset(id=) resets all.",
          "reset_returns_info"),
    Patch("trainer_errors", "repair", "tianshou.trainer",
          "tianshou's trainers fail on 0.4's names and policies, and do not say what to use.", "keyword_policies"),
    Patch("quick_batches", "speed", "tianshou.data.batch",
          "Building, indexing and recognising a Batch take longer than a small network does."),
    Patch("quick_buffers", "speed", "tianshou.data.buffer",
          "A vector buffer counts each ring's step through several slow calls.", "buffer_has_truncated"),
    Patch("numba_cache", "speed", "tianshou",
          "numba compiles the same functions in every process."),
    # Environments
    Patch("gym_banner", "compat", "gym_notices",
          "gym prints a notice because Qlib imports it.", when="qlib.rl", before=True),
    Patch("gym_generator", "compat", "gym.utils.seeding",
          "From NumPy 1.24 on, a space that has been sampled or seeded cannot be copied or pickled.",
          "gym_own_generator and not gym_plain_generator", when="qlib.rl.interpreter"),
    Patch("cached_spaces", "speed", "qlib.rl.interpreter",
          "An interpreter's space is built and checked anew at every step, which takes longer than the step."),
    Patch("validation_errors", "repair", "qlib.rl.interpreter",
          "The error for an observation or an action outside its space names neither the key nor the cause."),
    Patch("combined_rewards", "repair", "qlib.rl.reward",
          "A reward cannot log inside RewardCombination."),
    Patch("reward_values", "repair", _ENV_WRAPPER,
          "One NaN reward turns every weight into NaN; arrays and tensors break the buffer."),
    Patch("stray_stop", "repair", _ENV_WRAPPER,
          "A StopIteration from a simulator passes for the end of the data."),
    Patch("finite_env", "compat", _FINITE_ENV,
          "The finite vector env speaks 0.4's protocol only, through workers that lose errors and scalars.",
          vital="reset_returns_info"),
    Patch("any_marker", "repair", _FINITE_ENV,
          "The end-of-data marker cannot be made of booleans or text.", needs=("finite_env",)),
    # Training
    Patch("data_queue", "repair", "qlib.rl.utils.data_queue",
          "A background thread swallows errors, shuffles unrepeatably and finds the end by sleeping."),
    Patch("any_number", "repair", _LOG,
          "Writers drop numbers that are not Python floats."),
    Patch("short_means", "speed", _LOG,
          "Writers call np.mean for each number of each episode, which takes longer than a batched order does."),
    Patch("csv_writer", "repair", _LOG,
          "CsvWriter needs its parent folder, and writes text that a spreadsheet would run."),
    Patch("plain_log_state", "repair", _LOG,
          "Writers put objects of any class into checkpoints."),
    Patch("native_algorithms", "compat", _VESSEL,
          "The vessel cannot train a native 1.x policy or 2.x Algorithm.", "keyword_policies", ("old_collector",)),
    Patch("whole_buffer", "repair", _VESSEL,
          "Steps are silently overwritten, even when their total fits the buffer.", needs=("real_steps",)),
    Patch("light_collection", "speed", _VESSEL,
          "The collector converts every observation and log to a Batch several times.", needs=("finite_env",)),
    Patch("vessel_single_env", "compat", _VESSEL,
          "The vessel fails obscurely on anything but a vector env.", needs=("finite_env",)),
    Patch("vessel_weights", "compat", _VESSEL,
          "Generations of tianshou name the same weights differently."),
    Patch("atomic_checkpoints", "repair", _CALLBACKS,
          "A crash while saving corrupts the file or loses latest.pth; files do not open on other stacks.",
          needs=("exact_resume",)),
    Patch("resumed_callbacks", "repair", _CALLBACKS,
          "A resume resets EarlyStopping and overwrites MetricsWriter's rows.", needs=("exact_resume",)),
    Patch("metrics_writer", "repair", _CALLBACKS,
          "MetricsWriter refuses a str path, and writes names that a spreadsheet would run."),
    Patch("logger_list", "repair", _TRAINER,
          "The trainer appends to the caller's list of loggers."),
    Patch("dealt_states", "repair", _TRAINER,
          "Workers race for initial states, lose some, and cannot be spawned.",
          needs=("finite_env", "data_queue", "real_steps")),
    Patch("safe_weights", "compat", _TRAINER,
          "From torch 2.6 on Qlib cannot read its own checkpoints; before, they can run any code."),
    Patch("exact_resume", "repair", _TRAINER,
          "A resume loses the optimizer, the statistics and the generators, and runs any code in the file.",
          needs=("plain_log_state",)),
    # Tracking
    Patch("writers", "feature", _LOG,
          "TensorboardWriter, MlflowWriter and PickleWriter are empty classes that silently write nothing.",
          needs=("finite_env",)),
    Patch("writer_events", "feature", _TRAINER,
          "TensorboardWriter, MlflowWriter and PickleWriter hear neither of the losses nor of the stage and iteration.",
          needs=("writers",)),
    Patch("writers_in_yaml", "feature", _TRAIN_COMMAND,
          "The training command ignores trainer.loggers and trainer.callbacks in its YAML."),
    Patch("mlflow_folder", "compat", "qlib.workflow.expm",
          "MLflow refuses the mlruns folder that Qlib's recorder uses by default."),
    # Qlib's policies
    Patch("either_discrete", "compat", _POLICY,
          "PPO and DQN refuse the other family's Discrete."),
    Patch("text_observations", "repair", _POLICY,
          "Text in an observation cannot reach the network."),
    Patch("weight_file", "compat", _POLICY,
          "Weights from another generation do not load, and the error does not name the file."),
    Patch("shared_trunk", "speed", _POLICY,
          "PPO runs Qlib's Recurrent twice, for the actor and for the critic."),
    Patch("short_recurrence", "speed", "qlib.rl.order_execution.network",
          "Recurrent steps its cells through the whole day, though it uses the output at one tick."),
    # Any backtest, with or without reinforcement learning
    Patch("index_series", "compat", "qlib.utils.index_data",
          "pandas 2 rejects Qlib's own index class, which fails contrib.backtest at its end.", "pandas_datetime_units"),
    Patch("fill_operators", "compat", "qlib.contrib.ops.high_freq",
          "FFillNan and BFillNan use fillna(method=...), which pandas 2 deprecates and pandas 3 removes.",
          "pandas_datetime_units"),
    Patch("last_valid_value", "compat", "qlib.utils.resam",
          "A period's last valid price is found with fillna(method=...), which pandas 2 deprecates and 3 removes.",
          "pandas_datetime_units"),
    Patch("feature_normalisation", "compat", "qlib.contrib.data.highfreq_processor",
          "HighFreqNorm writes into an array that pandas 3 makes read-only.", "pandas_copy_on_write"),
    Patch("order_amounts", "compat", "qlib.backtest.decision",
          "NumPy 2 works with a float32 order amount in float32, where NumPy 1 used float64.", "numpy_weak_scalars"),
    Patch("sampled_numbers", "compat", "qlib.utils.resam",
          "NumPy 2 keeps a sampled signal, price or benchmark in float32, so ACStrategy silently skips trades.",
          "numpy_weak_scalars"),
    Patch("target_weights", "compat", "qlib.contrib.strategy.order_generator",
          "NumPy 2 turns a strategy's float32 target weights into amounts in float32, and not in float64.",
          "numpy_weak_scalars"),
    Patch("exchange_numbers", "compat", "qlib.backtest.exchange",
          "On NumPy 2 the exchange rounds float32 weights, amounts and costs, and misses a float64 price limit.",
          "numpy_weak_scalars"),
    Patch("position_numbers", "compat", "qlib.backtest.position",
          "NumPy 2 values a starting position with float32 prices or amounts in float32, and not in float64.",
          "numpy_weak_scalars"),
    Patch("tied_scores", "compat", "qlib.contrib.strategy.signal_strategy",
          "From NumPy 1.25 on, TopkDropoutStrategy picks other stocks among those with equal scores.",
          "numpy_vector_sort"),
    Patch("indicator_types", "compat", "qlib.backtest.high_performance_ds",
          "pandas 2 makes objects of the sums in a PandasOrderIndicator.", "pandas_datetime_units"),
    Patch("benchmark_type", "compat", "qlib.backtest.report",
          "pandas 3.1 makes float64 of a benchmark's returns, which then compound to other last digits.",
          "pandas_wide_group_means"),
    Patch("joblib_options", "compat", "qlib.utils.paral",
          "pyqlib 0.9.6 reads an attribute that joblib 1.5 renamed, which fails every backtest.",
          "not follows_joblib_rename"),
    Patch("priceless_periods", "compat", "qlib.backtest.report",
          "pyqlib 0.9.6 fails a backtest on a bar that has no price.", "not skips_priceless_periods"),
    Patch("last_day", "repair", "qlib.backtest.utils",
          "A backtest fails on the calendar's last day."),
    Patch("benchmark_bars", "repair", "qlib.utils.resam",
          "A backtest on 5-, 15- or 30-minute bars alone asks for one-minute bars of its benchmark."),
    Patch("fitting_period", "repair", "qlib.contrib.data.highfreq_processor",
          "HighFreqNorm fails on an empty fitting period without naming it, and leaves NaN statistics behind."),
    Patch("missing_fields", "repair", "qlib.contrib.data.highfreq_handler",
          "A field that the bars lack fails in an operator, with an error that does not name the file."),
    # The simple simulator and its data
    Patch("simulator_history_types", "compat", _SIMULATOR,
          "pandas 2 warns about the float columns of the history, and pandas 3 makes objects of them.",
          "pandas_datetime_units"),
    Patch("writable_quotes", "compat", _SIMULATOR,
          "pandas 3 makes the simulator's market_price and market_vol read-only.", "pandas_copy_on_write"),
    Patch("simulator_amounts", "compat", _SIMULATOR,
          "On NumPy 2, rounding a float32 amount crashes or changes an episode.", "numpy_weak_scalars"),
    Patch("action_amounts", "compat", _INTERPRETER,
          "On NumPy 2, rounding the amount for a policy's float32 action crashes or changes an episode.",
          "numpy_weak_scalars"),
    Patch("example_pickles", "compat", _NATIVE,
          "Qlib after 0.9.7 unpickles only listed classes, and does not list those in its own example's data."),
    Patch("unfilled_metrics", "repair", _SIMULATOR,
          "An order left unfilled has no metrics, so that mean FFR is always 1."),
    Patch("last_step_observation", "repair", _INTERPRETER,
          "CurrentStepStateInterpreter's last observation is outside its own space."),
    Patch("simulator_errors", "repair", _SIMULATOR,
          "An unknown stock, a holiday or duplicated bars give errors that name neither the order nor the file."),
    Patch("order_list_errors", "repair", _TRAIN_COMMAND,
          "train_onpolicy names neither order nor file if its first order has no bars or an amount is not positive."),
    Patch("feature_errors", "repair", _INTERPRETER,
          "Missing, duplicated or NaN features print the whole observation, and name neither order nor file."),
    Patch("handler_caches", "repair", _NATIVE,
          "Cached days are not told apart by file or columns, so a second data set gets the first's prices."),
    Patch("pickle_caches", "repair", "qlib.rl.data.pickle_styled",
          "The older file format's caches notice neither another folder nor a changed file, and give stale prices."),
    # Many episodes at once, and costs
    Patch("simulator_on_arrays", "feature", _TRAINER,
          "The trainer cannot run an ArraySimulator, which steps many episodes at once.", needs=("dealt_states",)),
    Patch("array_simulator", "speed", _TRAINER,
          "The simple simulator builds DataFrames for each step of each order, where arrays can step them all at once.",
          needs=(*_IN_THE_ENGINE, "dealt_states", "light_collection"), when="qlib.rl.order_execution"),
    Patch("batched_mode", "feature", _TRAINER,
          "The trainer refuses finite_env_type batched, which steps many orders at once on arrays.",
          needs=("dealt_states",), when="qlib.rl.order_execution"),
    Patch("episode_minibatches", "feature", _POLICY,
          "PPO ignores the update's argument minibatches, which asks for minibatches of whole episodes."),
    Patch("execution_in_yaml", "feature", _TRAIN_COMMAND,
          "The training command ignores simulator.costs, trainer.minibatches and trainer.monitor in its YAML.",
          needs=("unfilled_metrics", "episode_minibatches")),
    # Order execution in Qlib's full backtest
    Patch("backtest_concat", "compat", _BACKTEST,
          "Passing concat's axis by position is a warning for every stock on pandas 1.5, and an error from 2."),
    Patch("strategy_history_types", "compat", "qlib.rl.order_execution.utils",
          "pandas 2 and 3 change the column types of the history that a strategy sees.", "pandas_datetime_units"),
    Patch("data_folders", "repair", _INTEGRATION,
          "init_qlib ignores provider_uri_15min and the like, and keeps the previous folder's calendar and prices."),
    Patch("market_hours", "repair", _INTEGRATION,
          "init_qlib sets China's hours for any data, so another market gets uneven steps and shortened periods.",
          needs=("data_folders",)),
    Patch("bar_positions", "repair", _STRATEGY,
          "A strategy's history places trades by China's hours, and not by the data's calendar."),
    Patch("one_bar_steps", "repair", _STRATEGY,
          "A step that is one bar long fails an assertion."),
    Patch("order_bars", "repair", _NATIVE,
          "An order's bars come from all stocks or an earlier exchange, and are misplaced if it starts late."),
    Patch("portfolio_orders", "repair", _STRATEGY,
          "An RL strategy fails under a portfolio: without a trade range, or on a suspended stock or an empty order.",
          needs=("order_bars",)),
    Patch("quick_start_training", "repair", _TRAIN_COMMAND,
          "The keys in Qlib's quick start give a bare KeyError, and its file format an AttributeError."),
    Patch("twap_step_count", "repair", _INTERPRETER,
          "In a backtest on bars longer than a minute, TwapRelativeActionInterpreter miscounts the steps left."),
    Patch("order_symbols", "repair", "qlib.rl.contrib.utils",
          "Symbols in a CSV of orders lose their leading zeros."),
    Patch("checked_backtest", "repair", _BACKTEST,
          "Some orders are dropped without a word, and the report is saved before its folder exists.",
          needs=("backtest_concat",)),
    Patch("cash_limit", "repair", _BACKTEST,
          "A backtest with a cash_limit fails on data that lacks the CSI 300 index."),
    Patch("backtest_report", "repair", _BACKTEST,
          "generate_report fails for TWAP, for a suspended stock and with --use_simulator."),
    Patch("backtest_warnings", "repair", _BACKTEST,
          "Two false alarms are logged for every stock."),
)
# fmt: on

NEEDED_BY_WORKFLOW = (
    *("policy_package", "old_policy_calls", "old_collector", "ppo_numbers", "clip_loss_grad", "action_spaces"),
    *("optional_info", "either_discrete", "gym_generator", "finite_env", "real_steps", "data_queue", "dealt_states"),
    *("whole_buffer", "reward_values", "any_number", "writers", "writer_events", "plain_log_state", "exact_resume"),
    *("atomic_checkpoints", "safe_weights", "vessel_weights", "weight_file", "resumed_callbacks", "handler_caches"),
    *("order_amounts", "simulator_amounts", "action_amounts", "simulator_history_types", "unfilled_metrics"),
    *("last_step_observation", "batched_mode", "episode_minibatches", "rescaled_values"),
)
"""Without these rows, ``train`` and ``evaluate`` would fail or give other results."""
NEEDED_BY_LOAD = (
    *("policy_package", "old_policy_calls", "clip_loss_grad", "action_spaces", "optional_info", "either_discrete"),
    *("gym_generator", "safe_weights", "weight_file", "handler_caches", "order_amounts", "action_amounts"),
    "last_step_observation",
)
"""Those of them that ``load`` needs. A trained policy collects no steps, learns nothing and writes no logs."""
