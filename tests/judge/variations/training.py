"""Trains and tests on any task, in the ways that users do: worker modes, sources of states, stop and resume.

Stock Qlib repeats only some of these. Its forked workers race for the states of a DataQueue, or each get a copy of a
plain iterator. So several forked workers train on one state, and stages with no fixed order are compared without it.
"""

import contextlib
import itertools
import random
from pathlib import Path
from typing import Callable, NamedTuple

import numpy as np
import pandas as pd
import torch
from qlib.rl.trainer import Checkpoint, Trainer, TrainingVessel, backtest
from qlib.rl.utils import LogLevel

from tests.judge.variations import by_hand, callbacks, policies, rewards
from tests.judge.variations.overrides import Overrides
from tests.judge.variations.tape import Tape
from tests.task import portable_draws

ENV_OWNERS = [
    "qlib.rl.utils.env_wrapper:EnvWrapper",
    "qlib.rl.utils.log:LogCollector",
    "qlib.rl.interpreter:StateInterpreter",
    "qlib.rl.interpreter:ActionInterpreter",
    "qlib.rl.reward:Reward",
]
TRAINER_OWNERS = [
    "qlib.rl.trainer.trainer:Trainer",
    "qlib.rl.trainer.vessel:TrainingVessel",
    "qlib.rl.utils.log:LogWriter",
    "qlib.rl.utils.log:LogBuffer",
]
QUEUE_LENGTH = 400  # more than stock's queue reads ahead, so that its thread never shuffles a second time


class Task(NamedTuple):
    """`parts(overrides)` makes a new simulator_fn, state interpreter, action interpreter, reward and network."""

    parts: Callable
    states: list
    owners: list


class Vessel(TrainingVessel):
    session = None

    def train_seed_iterator(self):
        if self.session.racing:
            return itertools.repeat(self.train_initial_states[self.trainer.current_iter])
        if self.session.source == "queue":
            return super().train_seed_iterator()
        return itertools.islice(itertools.cycle(self.train_initial_states), self.trainer.current_iter, None)

    def val_seed_iterator(self):
        return self._once(self.val_initial_states) or super().val_seed_iterator()

    def test_seed_iterator(self):
        return self._once(self.test_initial_states) or super().test_seed_iterator()

    def _once(self, states):
        return {"iterator": iter(states), "generator": (state for state in states), "list": states}.get(
            self.session.source
        )

    def log_dict(self, data):
        self.result = data
        super().log_dict(data)


class Interrupted(Exception):
    pass


class Session:
    def __init__(self, program, task):
        self.program, self.task = program, task
        self.mode = program.pick("mode", ["dummy", "dummy", "subproc", "subproc", "shmem"])
        self.workers = program.pick("workers", [1, 1, 2, 3])
        self.source = program.pick("source", ["iterator"] * 4 + ["generator"] * 2 + ["list", "queue"])
        self.plan = program.pick("plan", ["fit", "fit and test"] * 3 + ["test", "resume", "resume", "collector", "env"])
        self.racing = self.mode != "dummy" and self.workers > 1
        self.ordered = not (self.racing or self.source == "queue" or (self.source == "list" and self.workers > 1))
        self.noise = ["numpy", "torch", *["random"] * (self.mode == "dummy")] if self.ordered else []
        # A resumed run builds and calls more than the unbroken run that it is compared with.
        resumes = self.plan == "resume"
        owners = [*task.owners, *policies.owners(program), *ENV_OWNERS, *([] if resumes else TRAINER_OWNERS)]
        self.overrides = Overrides(program, owners, self.ordered and not resumes)

    def run(self):
        with portable_draws():
            trainer, vessel = self._resume() if self.plan == "resume" else self._build()
            if self.plan.startswith("fit"):
                trainer.fit(vessel)
            if self.plan.endswith("test"):
                self._test(trainer, vessel)
            if self.plan in ("collector", "env"):
                (by_hand.collect if self.plan == "collector" else by_hand.step)(self, vessel)
        self.program.note("weights", policies.weights(vessel.policy))
        for file in sorted(Path().glob("metrics/*.csv")):
            self.program.note(f"{file.stem}/table", {name: each.to_numpy() for name, each in pd.read_csv(file).items()})

    def _build(self, iterations=None, last_callbacks=()):
        program, states = self.program, self.task.states
        simulator_fn, observer, chooser, reward, network = self.task.parts(self.overrides)
        repeats = QUEUE_LENGTH // len(states) if self.source == "queue" else 1
        vessel = self.overrides.make(
            Vessel,
            simulator_fn=simulator_fn,
            state_interpreter=observer,
            action_interpreter=chooser,
            reward=rewards.vary(program, reward, self.noise, self.ordered and self.plan != "resume"),
            policy=policies.make(program, self.overrides, network, observer.observation_space, chooser.action_space),
            train_initial_states=states * repeats,
            val_initial_states=states[:3],
            test_initial_states=states[1:],
            episode_per_iter=program.pick("episodes", [3, 2, 4]),
            buffer_size=program.pick("buffer size", [200, 200, 6]) if self.workers == 1 else 200,
            update_kwargs={"batch_size": program.pick("batch size", [64, 5]), "repeat": program.pick("repeat", [1, 2])},
        )
        vessel.session = self
        level = LogLevel[program.pick("log level", ["PERIODIC", "PERIODIC", "DEBUG"])]
        self.tape = self.overrides.make(Tape, program, level)
        witness = callbacks.On(train_end=self._after_training, validate_end=self._after_validation)
        trainer = self.overrides.make(
            Trainer,
            max_iters=iterations or program.pick("iterations", [2, 3]),
            val_every_n_iters=program.pick("validate every", [None, 1, 2]),
            loggers=[self.tape],
            callbacks=[witness, *callbacks.choose(program, vessel), *last_callbacks],
            finite_env_type=self.mode,
            concurrency=self.workers,
        )
        return trainer, vessel

    def _resume(self):
        """Stock resumes inexactly, so it runs without the break."""
        stop_at = self.program.pick("stop after", [1, 2])
        by_error = self.program.chance("stopped by an error", 0.5)

        def interrupt(trainer, vessel):
            if by_error and trainer.current_iter == stop_at and not self.program.on_stock:
                raise Interrupted

        def build(iterations):
            return self._build(
                iterations, [Checkpoint(Path("saved"), every_n_iters=1), callbacks.On(iter_end=interrupt)]
            )

        beginning = random.getstate(), np.random.get_state(), torch.get_rng_state()
        trainer, vessel = build(3 if by_error or self.program.on_stock else stop_at)
        with contextlib.suppress(Interrupted):
            trainer.fit(vessel)
        if not self.program.on_stock:
            # The same script, run again. With other seeds it would be a branch.
            for restore, state in zip((random.setstate, np.random.set_state, torch.set_rng_state), beginning):
                restore(state)
            trainer, vessel = build(3)
            trainer.fit(vessel, ckpt_path=Path("saved/latest.pth"))
        return trainer, vessel

    def _test(self, trainer, vessel):
        if self.program.chance("NaN reward in the test", 0.03):
            self.program.facts.add("a reward was NaN")
            vessel.reward = rewards.Function(lambda state: float("nan"))
        for repetition in range(self.program.pick("tests", [1, 2])):
            if self.source == "queue":
                parts = vessel.simulator_fn, vessel.state_interpreter, vessel.action_interpreter
                options = vessel.policy, self.tape, vessel.reward, self.mode, self.workers
                backtest(*parts, vessel.test_initial_states, *options)
                self.tape.flush(f"test {repetition}", ordered=False)
            else:
                trainer.test(vessel)
                self._after_evaluation(f"test {repetition}", trainer, vessel)
        if self.source != "queue" and self.program.chance("tests with unseeded noise", 0.3):
            # Python seeds `random` anew in a forked worker, so only the fact that the draws differ repeats.
            vessel.reward, paid = rewards.Function(lambda state: random.random()), set()
            for _ in range(2):
                trainer.test(vessel)
                paid.add(trainer.metrics["reward"])
            self.program.note("different means from two noisy tests", len(paid))
            random.seed(0)

    def _after_training(self, trainer, vessel):
        name = f"iteration {trainer.current_iter}/train"
        self.tape.flush(name, ordered=True)
        losses = {key: torch.tensor(value) for key, value in vessel.result.items() if key.startswith("loss")}
        self.program.note(f"{name}/result", {**vessel.result, **losses})
        self.program.note(f"{name}/metrics", trainer.metrics)
        if self.ordered:
            self.program.note(f"{name}/episodes so far", trainer.current_episode)

    def _after_validation(self, trainer, vessel):
        self._after_evaluation(f"iteration {trainer.current_iter}/validation", trainer, vessel)

    def _after_evaluation(self, name, trainer, vessel):
        self.tape.flush(name, self.ordered)
        self.program.note(f"{name}/metrics", trainer.metrics)
