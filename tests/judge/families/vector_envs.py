"""tianshou's plain vector envs, its workers and its wrappers, stepped by hand."""

import contextlib
import copy
import functools
import pickle

import numpy as np
from qlib.rl.utils import vectorize_env
from tianshou import env as envs
from tianshou.env.utils import CloudpickleWrapper
from tianshou.env.worker import DummyEnvWorker, SubprocEnvWorker

from tests.judge.variations import gym_envs, handling
from tests.judge.variations.gym_envs import NewCounter, makers

import gym  # isort: skip

KINDS = {"dummy": envs.DummyVectorEnv, "subproc": envs.SubprocVectorEnv, "shmem": envs.ShmemVectorEnv}
OLD_PROTOCOL = {"old": gym_envs.OldCounter, "seeded": gym_envs.SeededCounter, "Qlib": gym_envs.qlib_env}
METHODS = ["reset", "step", "seed", "render", "close", "get_env_attr", "set_env_attr", "_wrap_id"]


def run(program):
    calls = {}
    for kind, cls in KINDS.items():
        wrap = program.pick(f"wrapper of {kind}", {"none": lambda venv: venv, "plain": envs.VectorEnvWrapper})
        old = program.pick(f"old protocol in {kind}", OLD_PROTOCOL)
        uses = {
            "steps": (NewCounter, steps),
            "attributes": (NewCounter, attributes),
            "ids by name": (NewCounter, ids_by_name),
            "nested observations": (gym_envs.Nested, steps),
            "old protocol": (old, steps),
            "old protocol, unpacked": (old, unpacked_as_four),
            "seed method": (gym_envs.SeededCounter, seeds),
            "seed through reset": (NewCounter, seeds),
            "normalised": (program.pick(f"normalised in {kind}", {"new": NewCounter, **OLD_PROTOCOL}), normalised),
        }
        for name, (make, use) in uses.items():
            calls[f"{kind}/{name}"] = functools.partial(using, cls, make, wrap, use)
        calls[f"{kind}/without waiting for all"] = functools.partial(without_waiting, program, cls)
        calls[f"{kind}/finite"] = functools.partial(finite, kind, wrap)
    calls["ragged observations"] = lambda: using(envs.DummyVectorEnv, gym_envs.Ragged, lambda venv: venv, steps)
    calls.update({f"override of {name}": functools.partial(overridden, name) for name in METHODS})
    calls.update({f"worker/{name}": functools.partial(one_worker, make) for name, make in WORKERS.items()})
    calls.update({"discrete actions": lambda: discrete_actions(program), "cloudpickle": cloudpickled})
    handling.attempt_all(program, calls)
    program.note_error("step after close", step_after_close)
    program.note_error("tuple observations", lambda: envs.DummyVectorEnv([Paired]).reset())


def using(cls, make, wrap, use):
    with contextlib.closing(wrap(cls(makers(make, 3)))) as venv:
        return use(venv)


def started(result):
    """The observations from `reset` in either protocol, copied because shared memory is overwritten."""
    return copy.deepcopy(result[0] if isinstance(result, tuple) else result)


def stepped(result):
    observations, rewards, *ends, infos = result
    return {"obs": started(observations), "rew": rewards, "done": np.any(ends, 0), "info": infos}


def steps(venv):
    seen = [len(venv), started(venv.reset()), stepped(venv.step(np.array([0, 1, 2])))]
    seen += [stepped(venv.step([2, 1], [2, 0])), started(venv.reset(0)), started(venv.reset([2, 1]))]
    return [*seen, stepped(venv.step(np.array([1]), 1))]


def unpacked_as_four(venv):
    first = venv.reset().copy()
    observations, rewards, done, _ = venv.step(np.array([0, 1, 2]))
    return first, observations, rewards, done


def ids_by_name(venv):
    observations, infos = venv.reset(options={"start": 4})
    seen = [observations.copy(), list(infos), started(venv.reset(id=[1], seed=3))]
    return [*seen, venv.step(np.array([2]), id=[1]), venv.get_env_attr("start", id=1)]


def attributes(venv):
    venv.reset()
    venv.set_env_attr("gain", 3.0, [0, 2])
    spaces = [[space.n for space in venv.action_space], [space.shape for space in venv.observation_space]]
    return [venv.get_env_attr("gain"), venv.step(np.ones(3, int))[1], venv.render(mode="text"), spaces, venv.metadata]


def seeds(venv):
    seen = [(venv.seed(seed), started(venv.reset())) for seed in (3, [9, 2, 4])]
    return seen, [int(worker.action_space.sample()) for worker in getattr(venv, "venv", venv).workers], venv.seed()


def normalised(venv):
    learning, frozen = envs.VectorEnvNormObs(venv), envs.VectorEnvNormObs(venv, update_obs_rms=False)
    seen = steps(learning)
    frozen.set_obs_rms(copy.deepcopy(learning.get_obs_rms()))
    seen += [started(frozen.reset()), frozen.get_obs_rms().count]
    frozen.obs_rms.clip_max = 0.5
    seen.append(started(frozen.reset()))
    frozen.set_obs_rms(None)
    return [*seen, started(frozen.reset())]


def finite(kind, wrap):
    venv = vectorize_env(gym_envs.SeededCounter, kind, 3, [])
    with contextlib.closing(wrap(venv)) as wrapped, venv.collector_guard():
        seen = [wrapped.seed(3), *steps(wrapped)]
        wrapped.set_env_attr("gain", 3.0, 1)
        return [*seen, wrapped.get_env_attr("gain"), wrapped.render(mode="text"), *normalised(wrapped)]


def without_waiting(program, cls):
    """Which worker answers first is a race, so the answers are compared by worker."""
    options = program.pick("waits for", {"one": {"wait_num": 1}, "a time": {"timeout": 20.0}})
    with contextlib.closing(cls(makers(NewCounter, 2), **options)) as venv:
        venv.reset()
        venv.set_env_attr("gain", 2.0)
        rewards, actions = {}, np.array([1, 2])
        while len(rewards) < 2:
            _, paid, *_, infos = venv.step(actions)
            rewards.update({int(info["env_id"]): reward for info, reward in zip(infos, paid)})
            actions = None
        return venv.is_async, [rewards[0], rewards[1]], venv.get_env_attr("steps"), venv.render()


def overridden(name):
    calls = []
    cls = handling.overriding(envs.DummyVectorEnv, name, calls)
    using(cls, NewCounter, envs.VectorEnvWrapper, lambda venv: (steps(venv), attributes(venv), venv.seed(1)))
    return sorted(set(calls))


WORKERS = {
    "dummy": DummyEnvWorker,
    "subproc": SubprocEnvWorker,
    "shmem": lambda make: SubprocEnvWorker(make, share_memory=True),
}


def one_worker(make):
    with contextlib.closing(make(NewCounter)) as worker:
        seen = [copy.deepcopy(worker.reset(seed=5)), int(worker.action_space.sample()), copy.deepcopy(worker.step(2))]
        seen.append(copy.deepcopy(worker.step(None)))
        worker.close()
    with contextlib.closing(make(gym_envs.OldCounter)) as worker:
        return [*seen, started(worker.reset())]


class Dials(NewCounter):
    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Box(np.array([-1.0, 0.0]), np.array([1.0, 4.0]), dtype=np.float64)


def discrete_actions(program):
    grid = envs.ContinuousToDiscrete(Dials(), program.pick("grid", {"even": 3, "uneven": [3, 5]}))
    flat = envs.MultiDiscreteToDiscrete(grid)
    flat.reset()
    seen = [grid.action_space.nvec, grid.action(np.array([2, 1])), grid.action(np.array([[0, 1], [1, 2]]))]
    return [*seen, int(flat.action_space.n), flat.action(np.array([1, 7])), flat.step(np.int64(5))]


def cloudpickled():
    return pickle.loads(pickle.dumps(CloudpickleWrapper(lambda: 7))).data()


class Paired(NewCounter):
    def observe(self):
        return super().observe(), 1


def step_after_close():
    venv = envs.DummyVectorEnv([NewCounter])
    venv.close()
    venv.step([0])
