"""Order execution with none of the user's code in an episode, so that a shortcut may run the whole stage."""

import itertools
from pathlib import Path

import pandas as pd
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


def run(program):
    desk = orders.Desk(program)
    overrides = Overrides(program, orders.AGENT_OWNERS + orders.SIMULATOR_OWNERS, probability=0.2)
    observer, chooser = desk.observer(overrides), orders.categorical(program, overrides, desk.max_step)
    network, states = orders.recurrent(program, overrides, observer.observation_space), desk.orders(4)
    vessel = InOrder(
        simulator_fn=desk.partial(),
        state_interpreter=observer,
        action_interpreter=chooser,
        reward=desk.reward(overrides),
        policy=policies.make(program, overrides, network, observer.observation_space, chooser.action_space),
        **{f"{stage}_initial_states": states for stage in ("train", "val", "test")},
        episode_per_iter=program.pick("episodes", [3, 5]),
        update_kwargs={"batch_size": program.pick("batch size", [64, 5]), "repeat": 1},
    )
    writer = CsvWriter(Path("out"))

    def note_stage(trainer, _):
        name, table = f"{trainer.current_stage} {trainer.current_iter}", pd.DataFrame(writer.all_records)
        if any("ffr" not in record for record in writer.all_records):
            program.facts.add("an order was left unfilled")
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
    program.note("weights", policies.weights(vessel.policy))
