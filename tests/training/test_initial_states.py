import multiprocessing
import threading
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qlib.rl.order_execution import AllOne
from qlib.rl.trainer import Trainer
from qlib.rl.utils import DataQueue, vectorize_env
from tianshou.data import Collector

from tests import task
from tests.task import MODES, Game, Lamps, Recorder, games, play, steps_of

lengths = st.lists(st.integers(1, 5), min_size=1, max_size=12)


class Source:
    def __init__(self, states, broken=None, error=OSError):
        self.states, self.broken, self.error = states, broken, error

    def __len__(self):
        return len(self.states)

    def __getitem__(self, index):
        if index == self.broken:
            raise self.error("planted")
        return self.states[index]


def breaking(number, step, error):
    class Breaking(Lamps):
        def get_state(self):
            if (self.game.number, self.steps) == (number, step):
                raise error("planted")
            return super().get_state()

    return Breaking


@pytest.mark.core
@settings(max_examples=40)
@given(
    lengths,
    st.integers(1, 4),
    st.sampled_from(["dummy", *MODES]),
    st.sampled_from([None, "source", 0, 1]),
    st.sampled_from([OSError, StopIteration]),
    st.integers(0, 14),
)
def test_every_state_runs_exactly_once_or_the_call_raises(lengths, workers, mode, where, error, number):
    states = games(len(lengths), lengths.__getitem__)
    source, simulator = Source(states, number if where == "source" else None, error), breaking(number, where, error)
    if where is None or number >= len(states):
        assert sorted(play(source, mode, workers, simulator).played) == states
    else:
        with pytest.raises(OSError if error is OSError else RuntimeError, match=r"planted|StopIteration escaped"):
            play(source, mode, workers, simulator)
    assert not multiprocessing.active_children()


class OnePass(task.Vessel):
    def train_seed_iterator(self):
        return DataQueue(self.train_initial_states)


@pytest.mark.core
@given(lengths, st.integers(1, 5), st.integers(0, 3))
def test_one_pass_trains_on_the_real_steps_even_in_a_buffer_that_just_fits(lengths, workers, more):
    states = games(len(lengths), lengths.__getitem__)
    policy, batches = task.make_policy(), []
    policy.learn = lambda batch, **kwargs: batches.append(batch) or {}
    vessel = task.make_vessel(policy, states, OnePass, episode_per_iter=len(states) + more, buffer_size=sum(lengths))
    task.fit(vessel, workers=workers)
    (batch,) = batches
    rows = batch.obs[:, 3:].astype(int).tolist()
    assert sorted(map(tuple, rows)) == sorted(steps_of(states))
    assert all(
        later == [number, step + 1] for (number, step), later, done in zip(rows, rows[1:], batch.done) if not done
    )
    assert batch.done.sum() == vessel.result["n/ep"] == len(states)
    assert vessel.result["n/st"] == sum(lengths)


def test_a_real_overflow_warns_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        task.fit(task.make_vessel(buffer_size=10), 3)
    (message,) = [str(each.message) for each in caught if "buffer" in str(each.message)]
    assert "collected 18 steps, but buffer_size is 10" in message


def test_evaluation_keeps_the_datasets_order_and_training_shuffles_each_lap():
    assert play(games(9), workers=1).played == games(9)
    task.seed()
    recorder = Recorder()
    task.fit(task.make_vessel(states=games(9), episode_per_iter=18), workers=1, loggers=recorder)
    first, second = recorder.played[:9], recorder.played[9:]
    assert sorted(first) == sorted(second) == games(9)
    assert games(9) != first != second


def test_the_first_pass_has_the_order_of_the_data_loader_in_qlibs_queue():
    task.seed()
    expected = list(torch.utils.data.DataLoader(range(20), batch_size=None, shuffle=True)), torch.rand(1)
    task.seed()
    with DataQueue(range(20)) as queue:
        assert (list(queue), torch.rand(1)) == expected


def test_no_states():
    assert play([]).played == []
    with pytest.raises(ValueError, match="initial states is empty"):
        task.fit(task.make_vessel(states=[]))


def test_a_source_that_raises_in_training():
    with pytest.raises(OSError, match="planted"):
        task.fit(task.make_vessel(states=Source(games(4), 2)), mode="subproc")


def test_stop_iteration_from_a_logger_is_not_the_end_of_the_data():
    class Careless(Recorder):
        def log_episode(self, *args):
            next(iter([]))

    with pytest.raises(RuntimeError, match="StopIteration escaped"):
        task.fit(task.make_vessel(), loggers=Careless())


def test_a_simulator_cannot_change_the_dataset():
    states = [Game(0, 2, [])]
    play(states, simulator=lambda game: game.extra.append("used") or Lamps(game))
    assert states[0].extra == []


@pytest.mark.parametrize("source", [iter, list, lambda states: DataQueue(states, producer_num_workers=1)])
def test_any_iterable_is_shared_out_among_processes(source):
    vessel, recorder = task.make_vessel(AllOne(None, None, 1)), Recorder()
    vessel.test_seed_iterator = lambda: source(games(7))
    Trainer(loggers=recorder).test(vessel)
    assert sorted(recorder.played) == games(7)


class OwnEnvs(Trainer):
    def venv_from_iterator(self, iterator):
        return vectorize_env(lambda: task.make_env(iterator), self.finite_env_type, self.concurrency, self.loggers)


@pytest.mark.parametrize("trainer", [Trainer, OwnEnvs])
def test_a_vessel_that_collects_in_several_goes_loses_no_state(trainer):
    class Piecemeal(task.Vessel):
        def test(self, vector_env):
            with vector_env.collector_guard():
                collector = Collector(self.policy, vector_env)
                while True:
                    collector.collect(n_episode=2)

    recorder = Recorder()
    trainer(loggers=recorder, finite_env_type="dummy", concurrency=3).test(task.make_vessel(None, games(8), Piecemeal))
    assert sorted(recorder.played) == games(8)


def test_a_trainer_that_builds_its_own_envs():
    recorder = Recorder()
    OwnEnvs(loggers=recorder).test(task.make_vessel(states=games(7)))
    assert sorted(recorder.played) == games(7)


def test_a_queue_used_directly():
    with DataQueue([1, 2], repeat=2, shuffle=False) as queue:
        queue.put("extra")
        assert (queue.get(), queue.done()) == ("extra", 0)
        assert (list(queue), queue.done()) == ([1, 2, 1, 2], 1)
    with DataQueue(Source(games(3), 1), shuffle=False) as queue, pytest.raises(OSError, match="planted"):
        list(queue)


def test_stop_iteration_from_a_simulator_is_not_the_end_of_the_data():
    with pytest.raises(RuntimeError, match="StopIteration"):
        task.make_env(task.games(2), simulator=lambda game: next(iter(()))).reset()


def test_a_queue_reads_an_item_when_it_is_asked_for():
    threads = threading.active_count()
    queue = DataQueue([1, 2, 3], shuffle=False, queue_maxsize=1).activate()
    while_active = threading.active_count()
    assert ([queue.get() for _ in range(3)], while_active) == ([1, 2, 3], threads)
