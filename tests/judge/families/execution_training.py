"""Trainer and backtest on Qlib's simple simulator, with its interpreters, rewards and Recurrent."""

from tests.judge.variations import meddling, orders, training


def run(program):
    desk = orders.Desk(program)
    meddle = meddling.choose(program, meddling.IN_PLACE, probability=0.25)
    if meddle is meddling.replace_prices and program.choices["quote dtype"] == "float32":
        program.facts.add("quotes were float32, then float64")

    def parts(overrides):
        def simulator_fn(order):
            simulator = desk.simulator(overrides, order)
            if meddle:
                step = simulator.step
                simulator.step = lambda amount: (step(amount), meddle(simulator))[0]
            return simulator

        observer, chooser = desk.observer(overrides), orders.categorical(program, overrides, desk.max_step)
        network = orders.recurrent(program, overrides, observer.observation_space)
        return simulator_fn, observer, chooser, desk.reward(overrides), network

    owners = orders.AGENT_OWNERS + orders.SIMULATOR_OWNERS
    task = training.Task(parts, desk.orders(4), owners)
    training.Session(program, task).run()
