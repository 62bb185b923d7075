"""Order execution with none of the user's code in an episode, so that a shortcut may run the whole stage."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from qlib.rl.order_execution import TwapRelativeActionInterpreter
from qlib.rl.order_execution.policy import AllOne
from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.utils import CsvWriter

from tests.judge.variations import callbacks, orders, policies
from tests.judge.variations.overrides import Overrides
from tests.task import portable_draws


class InOrder(TrainingVessel):
    def train_seed_iterator(self):
        return itertools.cycle(self.train_initial_states)

    def val_seed_iterator(self):
        return iter(self.val_initial_states)

    def test_seed_iterator(self):
        return iter(self.test_initial_states)


def categorical(program, overrides, observation_space, max_step):
    chooser = orders.categorical(program, overrides, max_step)
    network = orders.recurrent(program, overrides, observation_space)
    return chooser, policies.make(program, overrides, network, observation_space, chooser.action_space)


def relative_to_twap(program, overrides, observation_space, max_step):
    dtype = program.pick("action type", {"float": float, "float32": np.float32})
    if dtype is np.float32:
        program.facts.add("an action was float32")
    chooser = overrides.make(TwapRelativeActionInterpreter)
    ratio = dtype(program.pick("ratio to TWAP", [1.0, 0.6, 1.7, 0.6, 1.7]))
    return chooser, AllOne(observation_space, chooser.action_space, ratio)  # Qlib's one policy for continuous actions


def run(program):
    desk = orders.Desk(program)
    overrides = Overrides(program, orders.AGENT_OWNERS + orders.SIMULATOR_OWNERS, probability=0.2)
    observer, states = desk.observer(overrides), desk.orders(4)
    acting = program.pick("acting", {"categorical": categorical, "relative to TWAP": relative_to_twap})
    chooser, policy = acting(program, overrides, observer.observation_space, desk.max_step)
    vessel = InOrder(
        simulator_fn=desk.partial(),
        state_interpreter=observer,
        action_interpreter=chooser,
        reward=desk.reward(overrides),
        policy=policy,
        **{f"{stage}_initial_states": states for stage in ("train", "val", "test")},
        episode_per_iter=program.pick("episodes", [3, 5]),
        update_kwargs={"batch_size": program.pick("batch size", [64, 5]), "repeat": 1},
    )
    writer = CsvWriter(Path("out"))

    def note_stage(trainer, _):
        name, table = f"{trainer.current_stage} {trainer.current_iter}", pd.DataFrame(writer.all_records)
        program.note(f"{name}/table", {key: column.to_numpy() for key, column in table.items()})
        program.note(f"{name}/metrics", trainer.metrics)

    witness = callbacks.On(train_end=note_stage, validate_end=note_stage, test_end=note_stage)
    mode = program.pick("mode", ["dummy", "dummy", "subproc", "shmem"])
    workers = program.pick("workers", [1, 2, 3]) if mode == "dummy" else 1  # forked ones would each copy the iterator
    options = {"loggers": writer, "callbacks": [witness], "finite_env_type": mode, "concurrency": workers}
    trainer = Trainer(max_iters=2, val_every_n_iters=2, **options)
    with portable_draws():
        trainer.fit(vessel)
        trainer.test(vessel)
    if acting is categorical:
        program.note("weights", policies.weights(policy))
