"""The rows that differ from stock Qlib on purpose, and the differences that each may explain.

docs/compatibility.md has the same entries in the same order, with what stock does and who meets each.

`explains` is given one difference and the facts that the program stated under stock. Where it is None, the entry
excuses nothing: the generator stays clear of it, or has stock reach the intended result by another route.
"""

import re
from typing import Callable, NamedTuple, Optional


class Intended(NamedTuple):
    name: str
    what: str
    explains: Optional[Callable] = None


def _at(difference, pattern):
    return re.search(pattern, difference.path) is not None


def _each_state_once(difference, facts):
    return (
        _at(difference, "/states as they came$")
        and difference.what == "value"
        and sorted(difference.patched) == sorted(set(difference.stock))
    )


def _own_observation(difference, facts):
    still_called = _at(difference, r"^calls of \w+\.on_env_reset [^/]*$") and difference.what == "value"
    return still_called or _at(difference, "/given to on_env_reset$")


def _no_fake_steps(difference, facts):
    return _at(difference, "/steps collected$") and difference.what == "value" and difference.patched < difference.stock


def _numbers_of_any_type(difference, facts):
    logged = "lamp|policy_act|direction|market_volume|market_price|amount|inner_amount|deal_amount|position"
    if difference.what == "value":  # stock's mean leaves out the episodes in which the number had another type
        mixed = {
            "amount": "an order's amount was no float",
            "market_(volume|price)": "quotes were float32, then float64",
        }
        return any(fact in facts and _at(difference, f"/(metrics|table)(/val)?/{key}$") for key, fact in mixed.items())
    return difference.what == "extra" and _at(difference, f"/(metrics|table)(/val)?/({logged})$")


def _last_step_inside_space(difference, facts):
    return (
        _at(difference, "/current step/cur_step$")
        and difference.what == "value"
        and (difference.stock, difference.patched) == (difference.patched + 1, difference.stock - 1)
        and f"max_step is {difference.stock}" in facts
    )


def _nan_reward_raises(difference, facts):
    return "a reward was NaN" in facts and difference.what == "crash" and difference.patched.startswith("ValueError")


def _second_data_set(difference, facts):
    return _at(difference, "^price in a second data set$")


def _no_marker(difference, facts):
    if _at(
        difference, r"^calls of (LogCollector\.reset|(EnvWrapper|StateInterpreter)\.observation_space) [^/]*/count$"
    ):
        return difference.what == "value" and difference.patched < difference.stock
    return difference.what == "missing" and _at(difference, r"^calls of EnvWrapper\.observation_space ")


def _space_is_read_less(difference, facts):
    is_count = _at(difference, r"^calls of \w+Interpreter\.(observation|action)_space [^/]*/count$")
    return is_count and difference.what == "value" and difference.patched < difference.stock


def _space_is_consulted(difference, facts):
    is_read = _at(difference, r"^calls of (CurrentStep)?StateInterpreter\.observation_space [^/]*$")
    gained = set(difference.patched or ()) - set(difference.stock or ()) if is_read else ()
    is_all = is_read and set(difference.stock or ()) <= set(difference.patched or ())
    return is_all and bool(gained) and all("CurrentStepStateInterpreter" in call for call in gained)


def _trades_on_their_bars(difference, facts):
    in_history = difference.what == "value" and _at(difference, r"/(history_exec|history_steps|metrics)/")
    return in_history and "an extra bar shifts a strategy's later bars" in facts


def _actor_gets_infos(difference, facts):
    if not (_at(difference, r"^calls of PPOActor\.forward [^/]*$") and difference.what == "value"):
        return False
    return {call.replace(" info=Batch,", "") for call in difference.patched} == set(difference.stock)


def _config_is_kept(difference, facts):
    if not (_at(difference, "^config afterwards$") and difference.what == "value"):
        return False
    return set(difference.patched) == {*difference.stock, "cash_limit", "generate_report"}


def _floats_stay_floats(difference, facts):
    were_objects = (difference.what, difference.stock) == ("type", "column of float")
    return were_objects and _at(difference, r"/history_(exec|steps)/\w+$") and "column float" in difference.patched


def _one_pass_draws(difference, facts):
    return "a queue made several passes" in facts and difference.path == "queue/next draws/torch"


def _plain_numbers(difference, facts):
    is_plain = (difference.what, difference.stock, difference.patched) == ("type", "float64", "float")
    return is_plain and _at(difference, "^load_state_dict/result/(best|metrics/.*)$")


def _without_widths(calls):
    return {re.sub(r"float(32|64)", "float", call) for call in calls}


def _widened(fact):
    def explains(difference, facts):
        if fact not in facts or "float32" not in str(difference.stock):
            return False
        if difference.what == "value" and _at(difference, r"^calls of [^/]*$"):
            return _without_widths(difference.stock) == _without_widths(difference.patched)
        return difference.what == "type"

    return explains


INTENDED = (
    Intended(
        "data_queue",
        "From the second pass over the training states on, their order follows the first pass's seed.",
        _one_pass_draws,
    ),
    Intended("unfilled_metrics", "An order that is left unfilled has metrics, and logs them."),
    Intended("dealt_states", "Validation and test states run once each, in the dataset's order.", _each_state_once),
    Intended(
        "dealt_states",
        "A list or another plain iterable of initial states is shared out among the workers.",
        _each_state_once,
    ),
    Intended(
        "dealt_states",
        "At the end of the data, the environment is not reset and its `observation_space` is not read.",
        _no_marker,
    ),
    Intended("finite_env", "An observation of only NaN is an observation like any other."),
    Intended("finite_env", "Workers after the first get their own seeds, and so does `random` in all workers."),
    Intended("finite_env", "A writer's `on_env_reset` gets that environment's observation.", _own_observation),
    Intended("real_steps", "A worker that has run out of initial states adds no steps.", _no_fake_steps),
    Intended("whole_buffer", "No step is overwritten while an iteration's total fits `buffer_size`."),
    Intended("stray_stop", "A `StopIteration` from your simulator is an error."),
    Intended("reward_values", "A reward that is NaN or infinite is an error.", _nan_reward_raises),
    Intended(
        "cached_spaces",
        "An interpreter's space is read once a stage, and again when a value does not fit.",
        _space_is_read_less,
    ),
    Intended("validation_errors", "The message for a value outside its space begins with the key and the cause."),
    Intended("policy_package", "From tianshou 0.4.11 on, an actor's `forward` can be given `info`.", _actor_gets_infos),
    Intended(
        "any_number", "Numbers of any type that are logged with `add_any` reach the metrics.", _numbers_of_any_type
    ),
    Intended("csv_writer", "`CsvWriter` puts an apostrophe before text that a spreadsheet would run as a formula."),
    Intended("metrics_writer", "`MetricsWriter` does the same with the names of metrics."),
    Intended("logger_list", "The trainer leaves your list of loggers as it is."),
    Intended("writers", "`TensorboardWriter`, `MlflowWriter` and `PickleWriter` write."),
    Intended(
        "exact_resume",
        "A [rerun](checkpoints.md#resuming-and-branching) from a checkpoint ends as the unbroken run does. A "
        "branch takes what stock takes.",
    ),
    Intended(
        "resumed_callbacks", "A rerun keeps `EarlyStopping`'s best result, and `MetricsWriter` keeps its earlier rows."
    ),
    Intended(
        "exact_resume",
        "A NumPy scalar comes back from a checkpoint as a Python number, so that the file opens on NumPy 1 and 2.",
        _plain_numbers,
    ),
    Intended("plain_log_state", "A writer's saved state leaves out the episodes under way."),
    Intended(
        "safe_weights", "A checkpoint that holds your own classes opens only if [you name them](checkpoints.md#trust)."
    ),
    Intended("atomic_checkpoints", "`latest.pth` is a relative link, [with one exception](checkpoints.md#saving)."),
    Intended(
        "short_recurrence",
        "Qlib's `Recurrent` stops at the current bar, so its outputs agree only to float32 rounding.",
    ),
    Intended(
        "shared_trunk",
        "PPO runs a `Recurrent` that actor and critic share once, so its gradients agree only to float32 rounding.",
    ),
    Intended("array_simulator", "The logged `market_price` and `market_volume` are added up in float64."),
    Intended(
        "last_step_observation",
        "`CurrentStepStateInterpreter` stops `cur_step` at `max_step - 1`.",
        _last_step_inside_space,
    ),
    Intended(
        "last_step_observation",
        "At that step it reads its own `observation_space`, so that a subclass with a wider space keeps its number.",
        _space_is_consulted,
    ),
    Intended(
        "handler_caches",
        "A second data set with the same symbols, or a changed file, gives its own prices.",
        _second_data_set,
    ),
    Intended("pickle_caches", "So it does in Qlib's older format of pickled DataFrames."),
    Intended("data_folders", "`init_qlib` forgets the previous folder's calendar and prices."),
    Intended("simulator_errors", "A duplicated bar before an order's end is an error in Qlib's own simulator."),
    Intended(
        "feature_errors",
        "A day whose features are missing or duplicated is an error in Qlib's own `FullHistoryStateInterpreter`.",
    ),
    Intended("order_list_errors", "In `train_onpolicy`, an order whose amount is not positive is an error."),
    Intended(
        "order_amounts",
        "On NumPy 2, an order's float32 amount becomes a float64 at once.",
        _widened("an order's amount was float32"),
    ),
    Intended(
        "simulator_amounts",
        "So does a float32 amount that is given to the simulator's `step`.",
        _widened("a step's amount was float32"),
    ),
    Intended(
        "action_amounts",
        "So does a float32 action that is given to an order-execution interpreter.",
        _widened("an action was float32"),
    ),
    Intended(
        "simulator_history_types",
        "From pandas 2 on, a column of the simulator's history that begins with NaN holds floats.",
        _floats_stay_floats,
    ),
    Intended("strategy_history_types", "So does such a column of a strategy's history.", _floats_stay_floats),
    Intended("checked_backtest", "In `contrib.backtest`, an order that cannot run is an error before any work starts."),
    Intended(
        "checked_backtest",
        "Two orders for one stock on one day each get a result. Under a `cash_limit` they are an error.",
    ),
    Intended("checked_backtest", "Your config keeps `cash_limit` and `generate_report`.", _config_is_kept),
    Intended("order_symbols", "The symbols in a CSV of orders stay text."),
    Intended("backtest_warnings", "`contrib.backtest` does not log two false alarms."),
    Intended("market_hours", "After `init_qlib`, bars are grouped into steps by their own hours."),
    Intended("bar_positions", "An RL strategy's history places trades by the data's calendar.", _trades_on_their_bars),
    Intended("order_bars", "An RL strategy sees each bar of its own order once."),
    Intended("one_bar_steps", "An RL strategy records a step that is one bar long."),
    Intended(
        "twap_step_count",
        "On bars longer than a minute, `TwapRelativeActionInterpreter` counts the steps left in bars.",
    ),
    Intended("portfolio_orders", "Under a portfolio, an RL strategy's history has each stock's own price advantage."),
    Intended(
        "portfolio_orders",
        "Two orders for one stock in one direction, or an order shorter than its step with no trade range to "
        "match, are an error.",
    ),
)

# These repairs change nothing for a program that stock Qlib runs to its end. Every other repair needs an entry above.
ONLY_CURE_ERRORS = {
    *("any_marker", "backtest_report", "benchmark_bars", "cash_limit", "combined_rewards", "fitting_period"),
    *("last_day", "missing_fields", "quick_start_training", "text_observations", "trainer_errors"),
}
