"""The parts of qlib.rl that know nothing of orders, used by hand: logs, the queue, checks, markers and options."""

import functools
import types
from pathlib import Path

import numpy as np
import pandas as pd
from qlib.rl.order_execution.policy import AllOne
from qlib.rl.trainer import Checkpoint, EarlyStopping, TrainingVesselBase, backtest
from qlib.rl.utils import ConsoleWriter, CsvWriter, DataQueue, EnvWrapper, LogBuffer, LogCollector, LogLevel, finite_env
from tianshou.data import Collector

from tests import task
from tests.judge.variations.overrides import Overrides

from gym import spaces  # isort: skip

BOX = spaces.Box(0, 1, (1,), np.float64)
SPACES = {"dict": spaces.Dict({"a": BOX, "b": spaces.Discrete(2)}), "tuple": spaces.Tuple([BOX, spaces.Discrete(2)])}
SAMPLES = {
    "dict": [{"a": np.ones(1), "b": 1}, {"a": np.ones(1)}, {"a": np.ones(1), "c": 1}, {"a": np.ones(1), "b": 2}],
    "tuple": [(np.ones(1), 1), [np.ones(1), 0], (np.ones(1),), (np.full(1, 2.0), 1)],
}


OWNERS = [
    "qlib.rl.utils.data_queue:DataQueue",
    "qlib.rl.utils.log:ConsoleWriter",
    "qlib.rl.utils.log:CsvWriter",
    "qlib.rl.trainer.callbacks:EarlyStopping",
    "qlib.rl.trainer.callbacks:Checkpoint",
]


def run(program):
    Overrides(program, OWNERS, ordered=False)
    calls = {
        "log collector": log_collector,
        "writers": functools.partial(writers, program),
        "queue": functools.partial(queue, program),
        "markers": markers,
        "checks of spaces": checks,
        "env without states": env_without_states,
        "policy that does not learn": constant_policy,
        "stopping at a minimum": functools.partial(stopping, program),
        "fast_dev_run": fast_dev_run,
        "backtest": functools.partial(backtested, program),
    }
    with task.portable_draws():
        for name, call in calls.items():
            program.attempt(name, call)
    for name, call in refused().items():
        program.note_error(name, call)


def empty_logs():
    logs = LogCollector(LogLevel.PERIODIC)
    logs.reset()
    return logs


def log_collector():
    logs = empty_logs()
    given = {"string": "buy", "scalar": np.float32(0.5), "array": np.arange(3), "any": None}
    for kind, value in given.items():
        for level in (LogLevel.DEBUG, LogLevel.INFO):
            getattr(logs, f"add_{kind}")(f"{kind} at {level.name}", value, level)
    return logs.logs()


def writers(program):
    options = {"total_episodes": program.pick("total_episodes", [None, 3]), "float_format": ":.2f"}
    console, lines = ConsoleWriter(program.pick("log_every_n_episode", [1, 2]), **options), []
    console.console_logger = types.SimpleNamespace(info=lines.append)
    for prefix, loggers in (("", console), ("valid", [console, CsvWriter(Path("csv"))])):
        console.prefix = prefix
        venv = finite_env.vectorize_env(lambda: task.make_env(task.games(3), Chatty), "dummy", 1, loggers)
        with venv.collector_guard():
            Collector(task.make_policy().eval(), venv).collect(n_step=99)
    return lines, pd.read_csv("csv/result.csv"), console.state_dict()["global_step"]


class Chatty(task.Lamps):
    def step(self, action):
        super().step(action)
        self.env.logger.add_string("colour", f"colour {self.steps}")


def queue(program):
    repeat = program.pick("repeat", [1, 2])
    if repeat > 1:
        program.facts.add("a queue made several passes")
    with DataQueue(range(4), repeat, False, queue_maxsize=program.pick("size", [0, 9])) as items:
        seen = [items.get(), *items, bool(items.done())]
    by_hand = DataQueue([], queue_maxsize=2)
    by_hand.put("AAA")
    return seen, by_hand.get(), bool(by_hand.done())


def markers():
    values = [1.5, 2, np.float32(1), np.ones(2, np.int32), [1.0, 2], (np.ones(1), {"a": 3})]
    filled = [finite_env.fill_invalid(value) for value in values]
    return filled, [bool(finite_env.check_nan_observation(each)) for each in [*values, *filled, np.nan]]


def checks():
    def verdict(space, sample):
        try:
            task.Observer(space).validate(sample)
        except Exception as error:
            message = str(error).partition("\n  Space:")[0].splitlines()[-1]  # Qlib's own, after the cause
            return f"{type(error).__name__}: {message.strip()}"
        return "fits"

    return {name: [verdict(space, sample) for sample in SAMPLES[name]] for name, space in SPACES.items()}


def env_without_states():
    env = EnvWrapper(lambda: task.Lamps(task.Game(1)), task.Observer(), task.Chooser(), None)
    return env.reset(), env.step(1), env.status["initial_state"]


def constant_policy():
    policy = AllOne(task.Observer.observation_space, task.Chooser.action_space, fill_value=2)
    vessel = task.make_vessel(policy, cls=task.InOrder)
    return task.fit(vessel, workers=1).metrics, vessel.result


def stopping(program):
    vessel = task.make_vessel(task.make_policy(weight_decay=0.01), task.games(3), task.InOrder, episode_per_iter=2)
    stoppers = [EarlyStopping("val/number", mode="min", patience=2, baseline=program.pick("baseline", [None, 0.5]))]
    stoppers.append(EarlyStopping("never logged"))
    savers = [Checkpoint(Path("timed"), time_interval=600), Checkpoint(Path("named"), "{iter}-{number:.1f}.pth", None)]
    trainer = task.fit(vessel, 5, workers=1, val_every_n_iters=1, callbacks=[*stoppers, *savers])
    files = sorted(str(file) for folder in ("timed", "named") for file in Path(folder).iterdir())
    return trainer.current_iter, stoppers[0].best, stoppers[0].best_iter, files


def fast_dev_run():
    """The states are all alike, so the queue's order does not count. Its thread draws, so the draws are left out."""
    vessel, recorder = task.make_vessel(states=[task.Game(1)] * 9), task.Recorder()
    trainer = task.fit(vessel, workers=1, val_every_n_iters=1, fast_dev_run=2, loggers=recorder)
    trainer.test(vessel)
    task.seed()
    return recorder.played, trainer.metrics["steps_per_episode"]


def backtested(program):
    recorder, policy = task.Recorder(), task.make_policy()
    parts = task.Lamps, task.Observer(), task.Chooser()
    reward = program.pick("reward of the backtest", {"none": task.Pay(lambda scene: 0), "pay": task.Pay()})
    backtest(*parts, task.games(4), policy, recorder, reward, "dummy", 1)
    task.seed()
    return sorted(zip(recorder.played, recorder.rewards))


def refused():
    def logged_twice():
        logs = empty_logs()
        logs.add_any("fee", 1)
        logs.add_any("fee", 2)

    def after_the_end(call):
        env = task.make_env([])
        env.reset()
        call(env)

    def activated_twice():
        with DataQueue([1], shuffle=False) as items:
            items.activate()

    def without_states(stage):
        vessel = task.make_vessel(**{f"{stage}_initial_states": None})
        try:
            getattr(vessel, f"{stage}_seed_iterator")()
        except BaseException as error:
            raise LookupError if type(error).__name__ == "SeedIteratorNotAvailable" else error from None

    return {
        "a name logged twice": logged_twice,
        "a number as a string": lambda: empty_logs().add_string("fee", 1),
        "a string as a scalar": lambda: empty_logs().add_scalar("fee", "1"),
        "a list as an array": lambda: empty_logs().add_array("fee", [1]),
        "metrics before an episode": lambda: LogBuffer(print).episode_metrics(),
        "reset after the end": lambda: after_the_end(lambda env: env.reset()),
        "step after the end": lambda: after_the_end(lambda env: env.step(0)),
        "render": lambda: task.make_env([]).render(),
        "a queue that was not activated": lambda: iter(DataQueue([1])),
        "a queue activated twice": activated_twice,
        "an unknown mode": lambda: EarlyStopping(mode="most"),
        "a marker for text": lambda: finite_env.fill_invalid(None),
        "a vessel that cannot train": lambda: TrainingVesselBase().train(None),
        **{f"no {each} states": functools.partial(without_states, each) for each in ("train", "val", "test")},
    }
