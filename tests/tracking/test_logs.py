import csv
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import torch
from qlib.rl.trainer import MetricsWriter
from qlib.rl.utils import CsvWriter, LogWriter

from tests import task


def logged(write):
    class Chatty(task.Lamps):
        def step(self, action):
            super().step(action)
            write(self.env.logger)

    vessel = task.make_vessel(simulator_fn=Chatty)
    trainer = task.fit(vessel, loggers=CsvWriter("new/folder"), callbacks=[MetricsWriter("metrics/folder")])
    with open("new/folder/result.csv", newline="") as file:
        return next(csv.DictReader(file)), trainer.metrics


@pytest.mark.parametrize("method", ["add_scalar", "add_any"])
def test_numbers_of_any_type_reach_the_writers(method):
    values = {
        repr(value): value for value in (2, 2.0, np.float32(2), np.int8(2), np.array(2), torch.tensor(2), Decimal(2))
    }
    row, metrics = logged(lambda log: [getattr(log, method)(f"n{n}", value) for n, value in enumerate(values.values())])
    assert [(float(row[f"n{n}"]), metrics[f"n{n}"]) for n in range(len(values))] == [(2, 2)] * len(values)


def test_text_that_a_spreadsheet_would_run_is_written_as_text():
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1.5", "a=b"]

    def write(log):
        for number, text in enumerate(texts):
            log.add_string(f"text{number}", text)
        log.add_scalar("=name", -2)

    row, metrics = logged(write)
    assert [row[f"text{n}"] for n in range(len(texts))] == [*(f"'{text}" for text in texts[:-2]), "-1.5", "a=b"]
    assert (row["'=name"], metrics["=name"]) == ("-2.0", -2)
    assert ",'=name" in Path("metrics/folder/train_result.csv").read_text()


def test_on_env_reset_gets_its_own_observation_and_the_list_of_loggers_is_left_alone():
    class Watcher(task.Recorder):
        def on_env_reset(self, env_id, obs):
            super().on_env_reset(env_id, obs)
            seen.append((env_id, obs.shape, obs[3]))

    seen, loggers = [], [Watcher()]
    task.fit(task.make_vessel(cls=task.InOrder), workers=3, loggers=loggers)
    assert seen[:3] == [(number, (5,), number) for number in range(3)]
    assert len(loggers) == 1


@pytest.mark.parametrize("name", ["reward", "pa"])
def test_an_episodes_sum_and_mean_are_numpys_to_the_bit(name):
    for length in (1, 2, 7, 8, 9, 200):
        values = np.random.RandomState(length).normal(size=length).tolist()
        found, expected = LogWriter.aggregation(values, name), (np.sum if name == "reward" else np.mean)(values)
        assert (found, type(found)) == (expected, type(expected))


def test_a_writers_state_holds_no_episode_under_way():
    writer = LogWriter()
    writer.on_env_reset(0, None)
    writer.on_env_step(0, None, 1.0, False, {"log": {"anything": (writer.loglevel, object())}})
    assert writer.state_dict()["episode_logs"] == {}
