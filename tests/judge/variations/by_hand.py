"""A vessel's parts used without a Trainer: through tianshou's Collector, or one EnvWrapper step by step."""

import copy
import itertools

from qlib.rl.aux_info import AuxiliaryInfoCollector
from qlib.rl.utils import EnvWrapper, vectorize_env
from tianshou.data import Collector, VectorReplayBuffer


class StepCount(AuxiliaryInfoCollector):
    def collect(self, state):
        return {"steps": self.env.status["cur_step"]}


def make_env(session, vessel, states):
    parts = copy.deepcopy((vessel.state_interpreter, vessel.action_interpreter, vessel.reward))
    return session.overrides.make(EnvWrapper, vessel.simulator_fn, *parts[:2], states, parts[2], StepCount())


def collect(session, vessel):
    """Collect and update twice with one collector, then run a few states until they end."""
    program, policy = session.program, vessel.policy.train()
    amount = program.pick("collects", {"episodes": {"n_episode": 3}, "steps": {"n_step": 6}})
    states = itertools.cycle(session.task.states)
    envs = vectorize_env(lambda: make_env(session, vessel, states), session.mode, session.workers, [session.tape])
    with envs.collector_guard():
        collector = Collector(policy, envs, VectorReplayBuffer(200, len(envs)), exploration_noise=True)
        for turn in range(2):
            program.note(f"turn {turn}/result", collector.collect(**amount))
            steps, _ = collector.buffer.sample(0)
            columns = {name: steps[name] for name in ("act", "rew", "done")}
            program.note(f"turn {turn}/buffer", {**columns, "aux_info": steps.info.aux_info.steps})
            policy.update(0, collector.buffer, **vessel.update_kwargs)
            session.tape.flush(f"turn {turn}", ordered=True)
    policy.eval()
    states = iter(session.task.states[:3])
    envs = vectorize_env(lambda: make_env(session, vessel, states), "dummy", session.workers, [session.tape])
    buffer = VectorReplayBuffer(200, len(envs))
    with envs.collector_guard():
        Collector(policy, envs, buffer).collect(n_step=6000)
    program.note("to the end/steps collected", len(buffer))
    session.tape.flush("to the end", ordered=True)


def step(session, vessel):
    """Two episodes with fixed actions, and the reset after the last."""
    env, program = make_env(session, vessel, session.task.states[:2]), session.program
    for episode in range(2):
        env.reset()
        for action in itertools.cycle([1, 0, 2]):
            observation, reward, done, info = env.step(action)
            if done:
                break
        name = f"episode {episode}"
        status = {key: value for key, value in env.status.items() if key != "obs_history"}
        program.note(name, {"reward": reward, "done": done, "info": info, "status": status})
        program.note(f"{name}/is the last observation", env.status["obs_history"][-1] is observation)
    program.note("end marker", env.reset())
