"""Qlib's simple simulator, interpreters, rewards and Recurrent, called by hand."""

import copy
import pickle
import types

import numpy as np
import torch
from qlib.rl.order_execution import CurrentStepStateInterpreter, SAOEState, TwapRelativeActionInterpreter
from qlib.rl.utils import LogCollector

from tests.judge.variations import meddling, orders
from tests.judge.variations.markets import Market
from tests.judge.variations.overrides import Overrides

from gym import spaces  # isort: skip

OWNERS = [
    *orders.AGENT_OWNERS,
    *orders.SIMULATOR_OWNERS,
    "qlib.rl.order_execution.interpreter:CurrentStepStateInterpreter",
    "qlib.rl.order_execution.interpreter:TwapRelativeActionInterpreter",
    "qlib.rl.interpreter:StateInterpreter",
]
KEEP = {
    "as it is": lambda state: state,
    "copy": copy.copy,
    "deep copy": copy.deepcopy,
    "pickle": lambda state: pickle.loads(pickle.dumps(state)),
    "_replace": lambda state: state._replace(position=1.0),
    "rebuilt": lambda state: SAOEState(*state),
    "_asdict": lambda state: state._asdict(),
}


def run(program):
    desk, overrides = orders.Desk(program), Overrides(program, OWNERS)
    trader = Trader(program, desk, overrides)
    first, second = desk.orders(2)
    episodes = [trader.trade("first", first)]
    sequel = program.pick("second episode", [None, "new order", "same order", "same order, flipped"])
    if sequel == "same order, flipped":
        first.direction, first.stock_id = second.direction, second.stock_id
    if sequel:
        episodes.append(trader.trade("second", second if sequel == "new order" else first))
    for read_late in episodes:
        read_late()
    if program.chance("uses the spaces", 0.3):
        use_spaces(program, trader.observer if program.chance("of the full history", 0.5) else trader.brief)
    if desk.style == "handler" and program.chance("second data set", 0.1):
        root = Market(program, desk.market.minutes, days=2, folder="other").write_pickles()
        program.note("price in a second data set", desk.simulator(overrides, second, root).twap_price)


class Trader:
    def __init__(self, program, desk, overrides):
        self.program, self.desk, self.overrides = program, desk, overrides
        self.observer, self.reward = desk.observer(overrides), desk.reward(overrides)
        self.brief = overrides.make(CurrentStepStateInterpreter, desk.max_step)
        self.network = orders.recurrent(program, overrides, self.observer.observation_space)
        self.reward.env = types.SimpleNamespace(logger=LogCollector())
        self.meddle = meddling.choose(program, meddling.ALL, probability=0.5)
        self.acting = program.pick("acting", ["amounts", "categorical", "relative to TWAP"])
        self.categorical = orders.categorical(program, overrides, desk.max_step)
        self.relative = overrides.make(TwapRelativeActionInterpreter)
        self.watching = program.pick("reads", ["every step", "every step", "nothing until the end"]) == "every step"
        program.facts.add(f"max_step is {desk.max_step}")

    def trade(self, name, order):
        """Run one episode. Returns a function that reads what it left behind."""
        program, numbers, kept = self.program, self.program.numbers(name), []
        simulator, keep = self.desk.simulator(self.overrides, order), program.pick("states are kept", KEEP)
        while not simulator.done() and len(kept) < self.desk.max_step:
            simulator.step(self._amount(simulator.get_state(), numbers))
            if self.meddle and len(kept) < 2:
                simulator = self.meddle(simulator) or simulator
            kept.append(keep(simulator.get_state()))
            if self.watching:
                self._watch(f"{name}/step {len(kept)}", simulator)

        def read_late():
            program.note(f"{name}/first state", kept[0])
            attributes = "history_steps", "history_exec", "metrics", "twap_price", "market_price", "market_vol"
            program.note(f"{name}/end", {attribute: getattr(simulator, attribute) for attribute in attributes})

        return read_late

    def _amount(self, state, numbers):
        if self.acting == "categorical":
            return self.categorical(state, numbers.randint(3))
        dtype = self.program.pick("action type", {"float": float, "float64": np.float64, "float32": np.float32})
        if dtype is np.float32:
            self.program.facts.add(
                "a step's amount was float32" if self.acting == "amounts" else "an action was float32"
            )
        if self.acting == "amounts":
            return dtype(float(state.position) * numbers.choice([0, 0.125, 0.3, 0.6]))
        return self.relative.interpret(state, dtype(numbers.uniform(0.5, 1.5)))

    def _watch(self, name, simulator):
        state = simulator.get_state()
        self.reward.env.logger.reset()
        observation = self.observer(state)
        batch = {key: torch.as_tensor(value)[None] for key, value in observation.items()}
        shared = [getattr(state, key) is getattr(simulator, key) for key in state._fields if key != "position"]
        shared += [state.history_exec is simulator.get_state().history_exec, type(state) is SAOEState]
        seen = {"reward": self.reward(state), "logs": self.reward.env.logger.logs(), "shared": shared}
        seen.update({"current step": self.brief.interpret(state), "features": self.network(batch)})
        self.program.note(name, {**seen, "observation": observation} if state.cur_step == 2 else seen)
        if self.program.chance("edits observations", 0.2):
            for array in observation.values():
                array[...] = 0


def use_spaces(program, interpreter):
    space = interpreter.observation_space
    space.seed(1)
    space["position"].sample()
    copies = [copy.deepcopy(interpreter) for _ in range(3)]
    samples = {float(each.observation_space["position"].sample()) for each in copies}
    program.note("spaces/different samples from copies", len(samples))
    space.spaces["mine"] = spaces.Discrete(2)
    space["target"].high[...] = 5
    again = interpreter.observation_space
    program.note("spaces/after an edit", [again is space, len(again.spaces), float(again["target"].high)])
