"""Oracle policy distillation: a teacher that sees the whole day, and a student that learns from it.

    python oracle_distillation.py [PROJECT]

PROJECT is a folder made by `qlib-rl-compat prepare`. Without one, a synthetic sample is made in ./sample.

The method is from Fang and others, "Universal Trading for Order Execution with Oracle Policy Distillation" (2021).
They add the imitation loss to PPO's. Here it has steps of its own, after each update by PPO.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from qlib.rl.order_execution import PPO
from torch import nn

from qlib_rl_compat.execution import ArrayFullHistoryStateInterpreter, prepare, train

from gym import spaces  # isort: skip (Qlib's interpreter uses gym's spaces, which cannot hold gymnasium's)

CLOSE, VOLUME = 3, 4  # among a project's features


def outlook(today, tick, stop, buying):
    """For each order, its coming bars, nearest first: how good the price is among them, and the volume."""
    bars = tick[:, None] + np.arange(today.shape[1])
    is_coming = bars < stop[:, None]
    coming = np.take_along_axis(today, np.where(is_coming, bars, 0)[:, :, None], axis=1)
    prices = coming[:, :, CLOSE] * is_coming
    mean_price = prices.sum(axis=1, keepdims=True) / np.maximum(is_coming.sum(axis=1, keepdims=True), 1)
    advantage = (prices - mean_price) * np.where(buying, -1, 1)[:, None]
    return (np.stack([advantage, coming[:, :, VOLUME]], axis=-1) * is_coming[:, :, None]).astype(np.float32)


class WithOutlook(ArrayFullHistoryStateInterpreter):
    """Qlib's observation, with the rest of the day under one more key. Qlib's network never reads that key."""

    @property
    def observation_space(self):
        future = spaces.Box(-np.inf, np.inf, (self.data_ticks, 2))
        return spaces.Dict({**super().observation_space.spaces, "outlook": future})

    def interpret(self, state):
        order, times = state.order, state.ticks_index
        day = self.processed_data_provider.get_data(order.stock_id, order.start_time.normalize(), self.data_dim, times)
        tick, stop = times.searchsorted(state.cur_time), times.searchsorted(state.ticks_for_order[-1]) + 1
        one_order = [np.array([value]) for value in (day.today.to_numpy(), tick, stop, order.direction == order.BUY)]
        return {**super().interpret(state), "outlook": outlook(*one_order)[0]}

    def on_arrays(self, states):
        """The same for many orders at once. Training works without this method, but more slowly."""
        return {**super().on_arrays(states), "outlook": outlook(states.today, states.tick, states.stop, states.buying)}


class Oracle(nn.Module):
    """The teacher's network."""

    output_dim = 64

    def __init__(self, obs_space):
        super().__init__()
        inputs = spaces.flatdim(obs_space["outlook"]) + 2
        self.layers = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, self.output_dim), nn.ReLU())

    def forward(self, obs):
        progress = torch.stack([obs["position"] / obs["target"], obs["cur_step"] / obs["num_step"]], dim=1)
        return self.layers(torch.cat([obs["outlook"].flatten(1), progress], dim=1))


class Student(PPO):
    """Qlib's PPO, which also learns what the teacher would have done in the states that it met."""

    def __init__(self, network, obs_space, action_space, teacher_file, imitation, **options):
        super().__init__(network, obs_space, action_space, **options)
        self.teacher_file, self.imitation = teacher_file, imitation

    def update(self, sample_size, buffer, **options):
        losses = super().update(sample_size, buffer, **options)
        # The teacher is no attribute, so that the student's weights hold nothing of it.
        network = Oracle(self.observation_space)
        teacher = PPO(network, self.observation_space, self.action_space, lr=0, weight_file=self.teacher_file)
        steps, _ = buffer.sample(0)
        for batch in steps.split(options["batch_size"], merge_last=True):
            with torch.no_grad():
                advice = teacher(batch).dist.probs
            loss = -(advice * self(batch).dist.logits).sum(dim=1).mean()
            self.optim.zero_grad()
            (self.imitation * loss).backward()
            self.optim.step()
        return losses


def main(project="sample", seeds=(1, 2, 3), changes=None):
    if project == "sample" and not Path(project).exists():
        prepare(sample=True, out=project)
    shutil.copy(__file__, project)  # A project's own classes are found in its folder.
    here = Path(__file__).stem
    seeing = {"state_interpreter.class": "WithOutlook", "state_interpreter.module_path": here}

    def run(name, seeds, own_changes, test=True):
        return train(
            project, "opds", seeds, resume=True, changes={**(changes or {}), **own_changes}, name=name, test=test
        )

    # A teacher cannot trade, so it is kept out of the test, and so out of the report.
    teacher = run("teacher", [1], {**seeing, "network": {"class": "Oracle", "module_path": here}}, test=False)
    learning = {
        "policy.class": "Student",
        "policy.module_path": here,
        "policy.kwargs.teacher_file": str(teacher.path / "seed-1/checkpoints/best.pth"),
        "policy.kwargs.imitation": 0.1,
    }
    student = run("student", seeds, {**seeing, **learning})
    untaught = run("untaught", seeds, {})

    tables = {"teacher": teacher.table, "student": student.table, "untaught": untaught.table}
    scores = pd.concat(tables)[["valid_score", "test_score"]]
    print(f"Price advantage after costs, in basis points:\n{scores.round(2)}")
    return scores


if __name__ == "__main__":
    main(*sys.argv[1:2])
