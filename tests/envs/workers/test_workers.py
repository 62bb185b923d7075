import contextlib
import gc
import logging
import multiprocessing
import multiprocessing.spawn
import os
import random
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from qlib.rl.trainer import TrainingVessel
from qlib.rl.utils import vectorize_env
from tianshou.data import Collector

from tests import processes, task
from tests.task import MODES, Game, Lamps, On, Pay, games, play

pytestmark = pytest.mark.two_stacks
ON_RAY = pytest.param("ray", marks=pytest.mark.ray)
REMOTE = ("subproc", "shmem", ON_RAY)


@pytest.fixture(autouse=True)
def no_worker_outlives_the_call(request):
    if request.node.get_closest_marker("ray"):
        request.getfixturevalue("local_ray")
    yield
    assert not multiprocessing.active_children()


def failing_with(make_error):
    class Faulty(Lamps):
        def step(self, action):
            if self.game.number == 3:
                raise make_error()
            super().step(action)

    return Faulty


class Awkward(Exception):
    def __init__(self, price, lock):
        super().__init__(f"bad price {price}")
        self.lock = lock


def printed(error):
    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def test_a_workers_recursion_error_reaches_the_caller():
    class Endless(Lamps):
        def step(self, action):
            self.step(action)

    with pytest.raises(RecursionError):
        play(games(1), "subproc", 1, Endless)


@pytest.mark.core
@pytest.mark.parametrize(
    ("mode", "method"), [("dummy", "__init__"), ("dummy", "get_state"), ("dummy", "step"), ("subproc", "step")]
)
def test_at_most_half_of_the_frames_of_a_users_mistake_are_this_packages(mode, method):
    faulty = type("Faulty", (Lamps,), {method: lambda *args: [][0]})
    with pytest.raises(IndexError) as caught:
        task.fit(task.make_vessel(simulator_fn=faulty, cls=TrainingVessel), mode=mode)
    files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
    assert 2 * sum("qlib_rl_compat" in Path(file).parts for file in files) <= len(files), printed(caught.value)


@pytest.mark.parametrize("mode", [*MODES, ON_RAY])
def test_an_error_arrives_whole(mode):
    with pytest.raises(Awkward, match="bad price -1") as caught:
        play(games(6), mode, simulator=failing_with(lambda: Awkward(-1, threading.Lock())))
    assert "raise make_error()" in printed(caught.value)
    assert "initial state of this episode was Game(number=3" in printed(caught.value)


@pytest.mark.parametrize("mode", ["dummy", "subproc"])
def test_an_invalid_observation_is_named(mode):
    with pytest.raises(Exception, match="Space: Box") as caught:
        play(games(2), mode, observer=task.Observer(None, lambda scene: np.full(5, 1e9, np.float32)))
    assert type(caught.value).__name__ == "GymSpaceValidationError"


@pytest.mark.parametrize(
    ("mode", "moment"), [("subproc", "reset"), ("shmem", "step"), pytest.param("ray", "step", marks=pytest.mark.ray)]
)
def test_a_killed_worker_is_reported(mode, moment):
    class Doomed(Lamps):
        def get_state(self):
            if self.game.number == 3 and self.steps == (moment == "step"):
                psutil.Process().kill()
            return super().get_state()

    with pytest.raises(RuntimeError, match=r"(?i)worker process.*(killed|died).*Game\(number=3"):
        play(games(6), mode, simulator=Doomed)


def test_a_worker_killed_while_idle_is_reported():
    def kill_one(vector_env):
        victim = vector_env.workers[0].process
        victim.kill()
        victim.join()
        return task.Vessel.train(vessel, vector_env)

    vessel = task.make_vessel()
    vessel.train = kill_one
    with pytest.raises(RuntimeError, match=r"Worker process \d+ (was killed|died)"):
        task.fit(vessel, 2, "subproc")


def test_a_worker_that_exits_does_not_end_the_parent():
    with pytest.raises(RuntimeError, match="worker process stopped with SystemExit"):
        play(games(6), "subproc", simulator=failing_with(SystemExit))


def test_ctrl_c_stops_the_workers():
    def interrupt(trainer, vessel):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        task.fit(task.make_vessel(), 2, "shmem", callbacks=[On(train_end=interrupt)])


@pytest.mark.one_stack
def test_busy_workers_end_with_a_killed_parent():
    code = """if True:
        import os, time
        from tests import task
        class Stuck(task.Lamps):
            def step(self, action):
                os.write(1, b"%d\\n" % os.getpid())
                time.sleep(600)
        task.play(task.games(4), "subproc", simulator=Stuck)
    """
    with subprocess.Popen([sys.executable, "-c", code], env=processes.environment(), stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
        try:
            assert parent.communicate(timeout=60)[0] == b""  # the pipe closes when the last worker is gone
        finally:
            for worker in workers:
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()


def test_an_initial_state_that_cannot_be_pickled():
    states = [Game(0), Game(1, 3, threading.Lock())]
    assert len(play(states).played) == 2
    with pytest.raises(TypeError, match=r"Game\(number=1.*cannot be pickled"):
        play(states, "subproc")


@pytest.mark.parametrize("mode", ["subproc", ON_RAY])
def test_workers_draw_their_own_numbers_from_the_parents_seed(mode):
    def noise(seed, mode):
        task.seed(seed)
        draws = (random.random, np.random.rand, lambda: torch.rand(1))
        return play(games(2), mode, reward=Pay(lambda scene: draws[scene.step - 1]())).rewards

    first = noise(1, mode)
    assert first == noise(1, "subproc")
    assert len(set(np.ravel([first, noise(2, "subproc")]))) == 12


def test_a_repeated_backtest_draws_new_noise_and_leaves_the_parents_numbers_alone():
    def noise():
        return play(games(1, 1), "subproc", 1, reward=Pay(lambda scene: random.random())).rewards[0]

    task.seed()
    assert len({noise() for _ in range(3)}) == 3
    undisturbed = random.Random(0)
    assert [random.random() for _ in range(1000)] == [undisturbed.random() for _ in range(1000)]


def test_the_first_worker_continues_the_parents_numpy_generator_as_in_stock_qlib():
    task.seed()
    (rewards,) = play(games(1), "subproc", 1, reward=Pay(lambda scene: np.random.rand())).rewards
    assert list(rewards) == np.random.rand(3).tolist()


@pytest.mark.parametrize("mode", REMOTE)
def test_every_mode_trains_the_same_weights(mode):
    def train(mode):
        task.seed()
        vessel = task.make_vessel(states=games(9, lambda n: 1 + n % 4))
        task.fit(vessel, 3, mode, val_every_n_iters=1)
        return task.weights(vessel.policy)

    assert torch.equal(train(mode), train("dummy"))


@pytest.mark.one_stack
def test_spawned_workers_take_lambdas_and_notebook_classes_and_live_across_iterations():
    """Run with -c, so that no child can import these classes."""
    done = processes.run("""
        import collections, multiprocessing, os, sys, torch
        from qlib.rl.utils import DataQueue, vectorize_env
        from tianshou.data import Collector
        from tests import task

        Local = collections.namedtuple("Local", "number length")
        class Signed(task.Lamps):
            def step(self, action):
                super().step(action)
                self.env.logger.add_scalar("pid", os.getpid())

        def train(mode):
            task.seed()
            vessel = task.make_vessel(states=[Local(n, 3) for n in range(6)], simulator_fn=lambda game: Signed(game))
            pids = set()
            task.fit(vessel, 3, mode, 1, callbacks=[task.On(iter_end=lambda t, v: pids.add(t.metrics["pid"]))])
            assert len(pids) == 1
            return task.weights(vessel.policy)

        print("imported", file=sys.stderr, flush=True)
        multiprocessing.set_start_method("spawn")
        assert torch.equal(train("shmem"), train("dummy"))

        multiprocessing.set_start_method("spawn" if os.name == "nt" else "forkserver", force=True)
        recorder = task.Recorder()
        with DataQueue(task.games(5)) as queue:
            env = vectorize_env(lambda: task.make_env(queue), "subproc", 1, recorder)
            with env.collector_guard():
                Collector(task.make_policy(), env).collect(n_step=100)
        assert sorted(recorder.played) == task.games(5)
    """)
    noise = done.stderr.partition("imported")[2]
    assert not any(word in noise for word in ("Warning", "Error", "Traceback")), noise


@pytest.mark.one_stack
def test_a_spawned_worker_that_dies_before_it_reads_a_large_simulator_is_reported(monkeypatch):
    """As in a script with no __main__ guard. Here the child fails sooner, on a script that does not exist."""
    prices = np.zeros(1 << 20)
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: "spawn")
    monkeypatch.setattr(multiprocessing.spawn, "get_preparation_data", lambda name: {"init_main_from_path": "missing"})
    with pytest.raises(RuntimeError, match='if __name__ == "__main__"'):
        vectorize_env(lambda: task.make_env(prices), "subproc", 1, [])


BONUS = 0


def test_workers_see_what_a_callback_changes(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "BONUS", 0)
    inherits = multiprocessing.get_start_method() == "fork"

    class Changing(Pay):
        scale, calls = 1, 0

        def reward(self, scene):
            self.log("pid", os.getpid())
            return self.scale + BONUS

    def change(trainer, vessel):
        global BONUS
        seen.append((trainer.metrics["reward"] / 3, trainer.metrics["pid"]))
        if trainer.current_iter == 2:
            vessel.reward.scale = 2
        BONUS = 10 * (trainer.current_iter == 3 and inherits)

    seen = []
    task.fit(task.make_vessel(reward=Changing()), 4, "subproc", 1, callbacks=[On(iter_end=change)])
    assert [reward for reward, _ in seen] == [1, 1, 2, 12 if inherits else 2]
    assert len({pid for _, pid in seen}) == (4 if inherits else 1)


@pytest.mark.parametrize("mode", ["dummy", "subproc"])
def test_a_stateful_reward_starts_each_iteration_afresh_as_in_stock_qlib(mode):
    class Counting(Pay):
        calls = 0

        def reward(self, scene):
            self.calls += 1
            return self.calls

    totals = []
    record = On(iter_end=lambda trainer, vessel: totals.append(trainer.metrics["reward"]))
    task.fit(task.make_vessel(reward=Counting()), 3, mode, 1, callbacks=[record])
    assert totals == [28.5] * 3


def test_a_vessel_may_keep_its_collector_and_its_workers():
    class Continuing(task.InOrder):
        collector = None

        def train(self, vector_env):
            with (self.collector.env if self.collector else vector_env).collector_guard():
                self.collector = self.collector or Collector(self.policy, vector_env)
                self.collector.collect(n_step=4)

    vessel = task.make_vessel(cls=Continuing)
    for _ in range(2):
        task.fit(vessel, 2, "subproc", workers=1)
    assert vessel.collector.collect_step == 16
    assert len(multiprocessing.active_children()) == 1
    vessel.collector = None


def test_nothing_sleeps_and_nothing_piles_up(monkeypatch, request):
    def census(trainer, vessel):
        if trainer.current_iter in (10, 40):
            gc.collect()
            me = psutil.Process()
            handles = me.num_handles() if os.name == "nt" else me.num_fds()
            pids = sorted(child.pid for child in multiprocessing.active_children())
            counts.append((pids, threading.active_count(), handles, len(gc.get_objects())))

    counts, sleeps, vessel = [], [], task.make_vessel(states=games(2, 1), episode_per_iter=2)
    vessel.update_kwargs["repeat"] = 1
    vessel.policy._norm_adv = False
    logging.disable(logging.INFO)  # pytest keeps every record
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    monkeypatch.setattr(time, "sleep", sleeps.append)
    task.fit(vessel, 40, "subproc", callbacks=[On(iter_end=census)])
    assert counts[0][:3] == counts[1][:3]
    assert counts[1][3] - counts[0][3] < 30  # less than one object an iteration
    assert sleeps == []


@pytest.mark.parametrize("source", ["shop.config.FEE", "imported()", "float(os.environ['FEE'])"])
def test_forked_workers_see_settings_kept_elsewhere(source, monkeypatch):
    Path("shop").mkdir()
    Path("shop/config.py").write_text("FEE = 0")
    Path("shop/fees.py").write_text(
        "import os, shop.config\n"
        "def imported():\n    from . import config\n    return config.FEE\n"
        f"def fee(scene):\n    return {source}\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("FEE", "0")
    for name in ("shop", "shop.config", "shop.fees"):
        sys.modules.pop(name, None)
    import shop.fees

    def raise_fee(trainer, vessel):
        paid.append(trainer.metrics["reward"] / 3)
        if "environ" in source:
            os.environ["FEE"] = "1"
        else:
            shop.config.FEE = 1

    paid, mode = [], "subproc" if multiprocessing.get_start_method() == "fork" else "dummy"
    task.fit(task.make_vessel(reward=Pay(shop.fees.fee)), 2, mode, callbacks=[On(iter_end=raise_fee)])
    assert paid == [0, 1]
