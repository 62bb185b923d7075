"""What users do to a simple simulator between two steps. Each function returns the simulator to go on with, or None."""

import copy
import pickle


def choose(program, options, probability):
    return program.pick("meddling", options) if program.chance("meddles", probability) else None


def add_history_column(simulator):
    simulator.history_steps["mine"] = 1.5


def edit_history_cell(simulator):
    history = simulator.get_state().history_steps
    history.iloc[-1, history.columns.get_loc("position")] *= 0.5


def edit_bar_history(simulator):
    history = simulator.get_state().history_exec
    history["amount"] = history["amount"] * 0.5


def shorten_history(simulator):
    simulator.history_exec = simulator.history_exec.iloc[-3:]


def replace_prices(simulator):
    data = simulator.backtest_data
    name = "df" if hasattr(data, "df") else "data"
    simulator.backtest_data = copy.copy(data)
    setattr(simulator.backtest_data, name, (getattr(data, name).astype(float) * 1.25))


def cancel_part(simulator):
    simulator.position = float(simulator.position) * 0.75


def move_benchmark(simulator):
    simulator.twap_price += 0.125


def tighten_limit(simulator):
    simulator.vol_threshold = 0.25


def replace_order(simulator):
    simulator.order = copy.copy(simulator.order)
    simulator.order.amount = float(simulator.order.amount) * 1.25


def edit_prices(simulator):
    data = simulator.backtest_data
    frame = data.df if hasattr(data, "df") else data.data
    frame["$close0"] = frame["$close0"].to_numpy()[::-1].copy()


def flip_order(simulator):
    simulator.order.direction = type(simulator.order.direction)(1 - simulator.order.direction)


def grow_order(simulator):
    simulator.order.amount = float(simulator.order.amount) + 500


def longer_steps(simulator):
    simulator.ticks_per_step += 1


def shallow_copy(simulator):
    return copy.copy(simulator)


def deep_copy(simulator):
    return copy.deepcopy(simulator)


def pickled(simulator):
    return pickle.loads(pickle.dumps(simulator))


def look_ahead(simulator):
    if not simulator.done():
        copy.copy(simulator).step(float(simulator.position) / 2)


def _by_name(*functions):
    return {function.__name__: function for function in functions}


# These leave later episodes alone, so they also suit workers that take the orders in any sequence.
IN_PLACE = _by_name(
    *(add_history_column, edit_history_cell, edit_bar_history, shorten_history, replace_prices, cancel_part),
    *(move_benchmark, tighten_limit, replace_order),
)
ALL = {
    **IN_PLACE,
    **_by_name(edit_prices, flip_order, grow_order, longer_steps, shallow_copy, deep_copy, pickled, look_ahead),
}
