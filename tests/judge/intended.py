"""The rows that differ from stock Qlib on purpose, and the differences that each may explain.

`explains` is given one difference and the facts that the program stated under stock. Where it is None, the row explains
nothing: its effect would spread to every later number, so the generator stays clear of it.
"""

import re
from typing import Callable, NamedTuple, Optional


class Intended(NamedTuple):
    name: str
    what: str
    why: str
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
        "dealt_states",
        "Validation and test states run once each, in the dataset's order. A plain iterable is shared out.",
        "Stock shuffles them, loses some in a race, and repeats a list in every worker.",
        _each_state_once,
    ),
    Intended(
        "dealt_states",
        "At the end of the data, the environment is not reset and its observation_space is not read.",
        "Stock samples it to make the marker of the end.",
        _no_marker,
    ),
    Intended(
        "policy_package",
        "From tianshou 0.4.11 on, an actor whose forward takes info is given it. So it is under old_policy_calls.",
        "Those releases pass it, and 0.4.10 leaves the default.",
        _actor_gets_infos,
    ),
    Intended(
        "checked_backtest",
        "The caller's config keeps cash_limit and generate_report.",
        "Stock removes them, so that a second call with that config fails.",
        _config_is_kept,
    ),
    Intended(
        "strategy_history_types",
        "A history's column that begins with NaN holds floats. So it does under simulator_history_types.",
        "pandas 1.5 makes objects of it, with the same values, until the first number arrives.",
        _floats_stay_floats,
    ),
    Intended(
        "finite_env",
        "on_env_reset gets that env's observation. Workers after the first, and `random` in all, get their own seeds.",
        "Stock passes the list of all observations, and its forked workers all draw the same noise.",
        _own_observation,
    ),
    Intended(
        "real_steps",
        "A worker that has run out of states adds no steps.",
        "Stock counts made-up steps.",
        _no_fake_steps,
    ),
    Intended(
        "whole_buffer",
        "No step is overwritten while the total fits the buffer.",
        "Stock gives each worker an equal ring, however unevenly they share the steps.",
    ),
    Intended(
        "any_number",
        "Numbers of any type that are logged with add_any reach the metrics.",
        "Stock drops all but Python floats.",
        _numbers_of_any_type,
    ),
    Intended(
        "unfilled_metrics",
        "An order that is left unfilled has metrics, and logs them.",
        "Stock leaves it out, so that the mean fill rate is always 1.",
    ),
    Intended(
        "last_step_observation",
        "CurrentStepStateInterpreter's cur_step stops at max_step - 1.",
        "Stock's last observation is outside its own space.",
        _last_step_inside_space,
    ),
    Intended(
        "last_step_observation",
        "At that step it reads its own observation_space.",
        "A subclass that has widened the space keeps its number.",
        _space_is_consulted,
    ),
    Intended(
        "reward_values",
        "A NaN reward that reaches the env raises.",
        "In stock it turns every weight and every mean into NaN.",
        _nan_reward_raises,
    ),
    Intended(
        "handler_caches",
        "A second data set with the same symbols gets its own prices.",
        "Stock's cache ignores the folder.",
        _second_data_set,
    ),
    Intended(
        "exact_resume",
        "A resumed run ends as the unbroken one does. The judge compares it with stock's unbroken run.",
        "Stock loses the optimizer, the statistics and the generators.",
    ),
    Intended(
        "exact_resume",
        "A NumPy scalar comes back from a checkpoint as a Python number.",
        "NumPy 1 and 2 pickle them under different names.",
        _plain_numbers,
    ),
    Intended(
        "data_queue",
        "Only a queue's first pass draws from torch's global generator.",
        "Stock's thread draws again at each pass, in a race with the learner.",
        _one_pass_draws,
    ),
    Intended(
        "resumed_callbacks",
        "The same for EarlyStopping and MetricsWriter.",
        "Stock resets the one and overwrites the other's rows.",
    ),
    Intended(
        "order_amounts",
        "On NumPy 2, an order's float32 amount is widened.",
        "NumPy 1 widened it in the first sum; NumPy 2 would not.",
        _widened("an order's amount was float32"),
    ),
    Intended(
        "simulator_amounts",
        "The same for an amount given to the simulator.",
        "As above.",
        _widened("a step's amount was float32"),
    ),
    Intended("action_amounts", "The same for a policy's action.", "As above.", _widened("an action was float32")),
    Intended(
        "bar_positions",
        "A strategy's history places trades by the data's calendar.",
        "Stock goes by China's hours, so after an extra bar it books each trade on another bar than the account.",
        _trades_on_their_bars,
    ),
    Intended("one_bar_steps", "A step may be one bar long.", "Stock fails an assertion."),
    Intended(
        "twap_step_count",
        "On bars longer than a minute, the steps left are counted in bars.",
        "Stock takes bars for minutes.",
    ),
    Intended("market_hours", "After init_qlib, bars are grouped by their own hours.", "Stock uses China's."),
)
