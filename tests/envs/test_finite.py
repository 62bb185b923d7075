import contextlib
import copy

import gymnasium
import numpy as np
import pytest
from qlib.rl.order_execution import AllOne
from qlib.rl.trainer import Trainer
from qlib.rl.utils import DataQueue, EnvWrapper, vectorize_env
from qlib.rl.utils.finite_env import (
    FiniteDummyVectorEnv,
    FiniteVectorEnv,
    check_nan_observation,
    generate_nan_observation,
)
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvWrapper
from tianshou.env.worker import DummyEnvWorker, SubprocEnvWorker

import qlib_rl_compat
from qlib_rl_compat import stack
from tests import task
from tests.scenarios import OldStyleEnv
from tests.task import MODES, Recorder, games, make_env, make_policy


@pytest.mark.core
@pytest.mark.parametrize("mode", MODES)
def test_it_speaks_the_installed_protocol(mode):
    env = vectorize_env(lambda: OldStyleEnv(iter(games(9, 1)[1:])), mode, 2, [])
    assert isinstance(env, FiniteVectorEnv)
    assert type(env) is getattr(qlib_rl_compat, type(env).__name__)
    assert env.num_envs == len(env) == 2
    with env.collector_guard():
        start, step = env.reset(), env.step(np.array([1, 0]))
    env.close()
    if stack.has("reset_returns_info"):
        assert (start[0].shape, list(start[1])) == ((2, 5), [{}, {}])
        assert [column.tolist() for column in step[1:4]] == [[1, 0], [False, False], [True, True]]
    else:
        assert start.shape == (2, 5)
        assert [column.tolist() for column in step[1:3]] == [[1, 0], [True, True]]
        assert step[3][0]["TimeLimit.truncated"]
    assert [info["env_id"] for info in step[-1]] == [0, 1]


@pytest.mark.core
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("amount", [{"n_episode": 7}, {"n_episode": 10**9}, {"n_step": 3 * 10**9}])
def test_a_users_collector_runs_a_queue_exactly_once(mode, amount):
    states, recorder, buffer = games(7, lambda n: 1 + n % 3), Recorder(), VectorReplayBuffer(90, 3)
    with DataQueue(states) as queue:
        env = vectorize_env(lambda: make_env(queue), mode, 3, recorder)
        with env.collector_guard():
            Collector(make_policy(), env, buffer).collect(**amount)
        env.close()
    assert sorted(recorder.played) == states
    assert sorted(map(tuple, buffer[:].obs[:, 3:].tolist())) == sorted(task.steps_of(states))


@pytest.mark.core
def test_a_worker_that_runs_out_does_not_hang_the_others():
    shares = iter([games(1), games(9)[1:]])
    env = vectorize_env(lambda: make_env(next(shares)), "dummy", 2, [])
    with env.collector_guard():
        result = Collector(make_policy(), env).collect(n_episode=5)
    assert (result["n/ep"], result["n/st"], result["len"]) == (5, 15, 3)


@pytest.mark.parametrize("space", [gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Box(0, 1, (2,), bool)])
def test_the_marker_still_ends_an_env_that_owns_its_data(space):
    class Three(gymnasium.Env):
        observation_space, action_space, left = space, gymnasium.spaces.Discrete(2), 3

        def reset(self):
            self.left -= 1
            return np.ones(2, space.dtype) if self.left >= 0 else generate_nan_observation(space)

        def step(self, action):
            return np.ones(2, space.dtype), 1.0, True, {"log": {"number": (30, self.left)}}

    recorder = Recorder()
    env = vectorize_env(Three, "dummy", 2, recorder)
    with env.collector_guard():
        Collector(AllOne(space, None), env).collect(n_step=100)
    assert len(recorder.played) == 6
    assert not check_nan_observation("text")
    with pytest.raises(RuntimeError, match="has run all its initial states"):
        env.step(np.zeros(2))


def test_a_single_env_is_wrapped():
    result = Collector(make_policy(), make_env(games(4))).collect(n_episode=100)
    assert result["lens"].tolist() == [3] * 4
    vessel = task.make_vessel()
    trainer = task.fit(vessel)
    assert vessel.train(make_env(games(9)))["n/ep"] == 6
    assert trainer.current_iter == 1


@pytest.mark.parametrize("wrong", [task.Lamps(task.Game(0)), [make_env([])], lambda: make_env([])])
def test_anything_else_is_shown_the_right_call(wrong):
    with pytest.raises(TypeError, match=r"vectorize_env\(lambda: EnvWrapper\("):
        Collector(make_policy(), wrong)


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="dummy, subproc, shmem, ray"):
        task.play(games(2), "threads")
    with pytest.raises(ValueError, match="concurrency"):
        task.play(games(2), workers=0)
    with pytest.raises(TypeError, match="vectorize_env"):
        vectorize_env(make_env([]), "dummy", 2, [])


def test_an_env_may_reuse_the_arrays_of_a_dict_observation():
    def refill(scene):
        reused["x"][:] = task.features(scene)
        return reused

    reused, buffer = {"x": np.zeros(5, np.float32)}, VectorReplayBuffer(9, 1)
    observer = task.Observer(gymnasium.spaces.Dict({"x": gymnasium.spaces.Box(0, 9, (5,))}), refill)
    Collector(AllOne(None, None, 1), make_env(games(1), observer=observer), buffer).collect(n_episode=1)
    assert buffer[:].obs.x[:, 4].tolist() == [0, 1, 2]


@pytest.mark.core
def test_only_some_workers_truncate():
    class Limited(Trainer):
        def venv_from_iterator(self, iterator):
            states = iter(iterator)
            return vectorize_env(lambda: OldStyleEnv(states), "dummy", 2, [])

    vessel = task.make_vessel(cls=task.InOrder)
    Limited(max_iters=1).fit(vessel)
    assert vessel.result["n/ep"] == 6


@pytest.mark.core
@pytest.mark.parametrize("mode", ["dummy", "subproc"])
def test_a_dict_action(mode):
    class Both(AllOne):
        def forward(self, batch, state=None, **kwargs):
            return Batch(act={"lamp": batch.obs[:, :3].argmax(1), "size": np.ones((len(batch.obs), 1), np.float32)})

    spaces = gymnasium.spaces
    chooser = task.Chooser(spaces.Dict(lamp=spaces.Discrete(3), size=spaces.Box(0, 1, (1,))), lambda act: act["lamp"])
    assert task.play(games(3), mode, policy=Both(None, None), chooser=chooser).rewards == [(1, 1, 1)] * 3


class ConvertsReset(FiniteDummyVectorEnv):
    def reset(self, id=None, env_id=None):
        observations = super().reset(id if env_id is None else env_id)
        return observations, np.array([{}] * len(observations))


class ConvertsStep(FiniteDummyVectorEnv):
    def step(self, action, id=None):
        result = super().step(action, id)
        observations, rewards, done, infos = result
        return observations, rewards, done, np.zeros_like(done), infos


@pytest.mark.core
@pytest.mark.parametrize("cls", [ConvertsReset, ConvertsStep])
def test_a_workaround_that_converts_the_protocol_is_told_to_go(cls):
    env = cls([], [lambda: make_env(games(9))] * 2)
    with env.collector_guard():
        if not stack.has("reset_returns_info"):  # there is nothing to convert yet
            assert env.get_env_attr("action_space") == [task.Chooser.action_space] * 2
            assert FiniteVectorEnv.reset(env).shape == (2, 5)
            return
        with pytest.raises((TypeError, ValueError), match="remove it"):
            Collector(make_policy(), env).collect(n_episode=2)
        with pytest.raises(AttributeError, match=r"obs, info = env\.reset\(\)"):
            FiniteVectorEnv.reset(env).astype(float)
        assert type(copy.deepcopy(FiniteVectorEnv.reset(env))) is tuple


@pytest.mark.core
def test_a_plain_vector_env_reaches_an_env_wrappers_attributes():
    env = DummyVectorEnv([lambda: make_env(games(2))])
    env.set_env_attr("note", 3)
    env.reset()
    assert env.get_env_attr("note") == [3]
    assert env.workers[0].env.simulator.game == task.Game(0)
    assert env.action_space == [task.Chooser.action_space]


def test_a_users_worker_may_hold_any_env_but_not_step_alone():
    env = FiniteVectorEnv(None, [lambda: OldStyleEnv(iter(games(9)))], worker_fn=SubprocEnvWorker)
    with env.collector_guard():
        assert Collector(make_policy(), env).collect(n_episode=2)["n/st"] == 6
    env.close()
    with pytest.raises(ValueError, match="leave out wait_num and timeout"):
        FiniteVectorEnv(None, [lambda: make_env([])], worker_fn=SubprocEnvWorker, timeout=1)


@pytest.mark.core
def test_four_values_are_told_the_fix_or_taken_as_they_are():
    class OfFour(VectorEnvWrapper):
        def reset(self, id=None):
            start = self.venv.reset(id)
            return start[0] if isinstance(start, tuple) else start

        def step(self, action, id=None):
            observations, rewards, done, *_, infos = self.venv.step(action, id)
            return observations, rewards, done, infos

    env = vectorize_env(lambda: make_env(games(9)), "dummy", 2, [])
    with env.collector_guard():
        assert Collector(make_policy(), OfFour(env)).collect(n_episode=3)["n/st"] == 9
    if stack.has("reset_returns_info"):
        with pytest.raises(ValueError, match="terminated, truncated, info = "), env.collector_guard():
            _, _, _, _ = env.step(np.zeros(2, int))


def test_the_seed_reaches_an_env_wrappers_reset_and_costs_an_evaluation_no_state(monkeypatch):
    class Seeding(task.Vessel):
        def test(self, vector_env):
            with vector_env.collector_guard():
                vector_env.seed(5)
                collector = Collector(self.policy, vector_env)
                vector_env.seed(7)
                collector.collect(n_step=1000)

    seeds, recorder, usual = [], Recorder(), EnvWrapper.reset
    monkeypatch.setattr(EnvWrapper, "reset", lambda self, seed=None: seeds.append(seed) or usual(self))
    Trainer(finite_env_type="dummy", concurrency=2, loggers=recorder).test(task.make_vessel(cls=Seeding))
    assert [seed for seed in seeds if seed] == [5, 6, 7, 8]
    assert sorted(recorder.played) == games(6)


@pytest.mark.parametrize("mode", ["dummy", "subproc"])
def test_repeated_resets_cost_a_validation_no_state(mode):
    class Restless(task.Vessel):
        def validate(self, vector_env):
            self.trainer.loggers[0].played.clear()
            with vector_env.collector_guard():
                collector = Collector(self.policy, vector_env)
                while True:  # each collect ends with a reset of all the environments
                    collector.reset()
                    collector.collect(n_episode=2)

    states, recorder = games(9, lambda n: 1 + n % 3), Recorder()
    task.fit(task.make_vessel(states=states, cls=Restless), mode=mode, val_every_n_iters=1, loggers=[recorder])
    assert sorted(recorder.played) == states


def test_worker_fn_gets_what_the_user_passed_and_the_vector_env_serves_a_second_stage():
    def worker_fn(description):
        given.append(description)
        return DummyEnvWorker(lambda: wrappers[description["number"]])

    descriptions, given, recorder = [{"number": 0}, {"number": 1}], [], Recorder()
    wrappers = [make_env(iter([])) for _ in descriptions]
    env = FiniteVectorEnv(recorder, descriptions, worker_fn=worker_fn)
    for count in (3, 5):
        wrappers[0].seed_iterator = wrappers[1].seed_iterator = iter(games(count))
        env._zombie = False
        with env.collector_guard():
            Collector(make_policy(), env).collect(n_step=10**6)
    assert given == descriptions
    assert sorted(recorder.played) == sorted(games(3) + games(5))


def test_a_collector_that_stores_its_steps_in_another_way_is_an_error():
    class Bypassed(VectorReplayBuffer):
        add = property(lambda self: super().add)

    env = vectorize_env(lambda: make_env(games(9)), "dummy", 1, [])
    with pytest.raises(RuntimeError, match=r"did not call buffer\.add"), env.collector_guard():
        Collector(make_policy(), env, Bypassed(9, 1)).collect(n_episode=1)


def test_a_collector_that_finds_its_policy_in_another_way_is_an_error():
    policy = make_policy()

    class Bypassed(Collector):
        policy = property(lambda self: policy, lambda self, value: None)

    env = vectorize_env(lambda: make_env(games(9)), "dummy", 1, [])
    needs_stand_in = stack.has("collector_needs_reset")
    refusal = pytest.raises(RuntimeError, match="did not call its policy")
    with refusal if needs_stand_in else contextlib.nullcontext(), env.collector_guard():
        assert Bypassed(policy, env).collect(n_episode=1)["n/ep"] == 1
