"""The twelve policy classes in plain script code: each keyword, each method, copies, wrappers and overrides."""

import functools
import itertools

import numpy as np
import torch
from tianshou import policy as policies
from tianshou.data import Batch, Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.exploration import GaussianNoise
from tianshou.policy import BasePolicy
from tianshou.utils.net.common import Net

from tests import task
from tests.judge.variations import algorithms, handling

SCALING = {"action_scaling": [True, False]}
A2C = {"vf_coef": [0.5, 0.1], "ent_coef": [0.01, 0.3], "max_grad_norm": [None, 0.05], "gae_lambda": [0.95, 0.5]}
A2C.update(max_batchsize=[256, 3], reward_normalization=[False, True])
PPO = {"eps_clip": [0.2, 0.01], "dual_clip": [None, 1.01], "value_clip": [False, True]}
PPO.update(advantage_normalization=[True, False], recompute_advantage=[False, True])
MORE_OPTIONS = {
    "PG": {"reward_normalization": [False, True]},
    "A2C": A2C,
    "PPO": {**A2C, **PPO},
    "DQN": {"is_double": [True, False]},
    "C51": {"v_min": [-10.0, -1]},
    **{name: {**SCALING, "action_bound_method": ["clip", ""]} for name in ("DDPG", "TD3", "SAC")},
}
COMMON = ["forward", "update", "process_fn", "learn", "post_process_fn", "map_action", "exploration_noise", "train"]
LOOKING_AHEAD = ["compute_nstep_return", "_target_q", "sync_weight"]
METHODS = {
    "PG": ["compute_episodic_return"],
    **{name: ["compute_episodic_return", "_compute_returns"] for name in ("A2C", "PPO")},
    **{name: [*LOOKING_AHEAD, "compute_q_value"] for name in ("DQN", "QRDQN")},
    **{name: [*LOOKING_AHEAD, "compute_q_value", "_target_dist"] for name in ("C51", "Rainbow")},
    **{name: [*LOOKING_AHEAD, "soft_update", "_mse_optimizer"] for name in ("DDPG", "TD3", "SAC", "DiscreteSAC")},
}


class Forwarding(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs)

    def __getattr__(self, name):
        return super().__getattr__(name) if name == "inner" else getattr(self.inner, name)


HANDLING = {**handling.COPIES, "forwarding wrapper": Forwarding}


class Lab:
    """One algorithm, with the settings that the program chose for it."""

    def __init__(self, program, name):
        self.program, self.name, self.cls = program, name, getattr(policies, f"{name}Policy")
        self.is_on_policy = algorithms.ALL[name] is algorithms.on_policy
        self.is_continuous = algorithms.is_continuous(program, name)
        self.chooser = algorithms.chooser(program, name)
        self.chooser.validate = lambda action: None  # without scaling or a bound, an action may leave its space

    def policy(self, cls=None):
        program = self.program
        parts, options = algorithms.ALL[self.name](program, self.name)
        options.update(MORE_OPTIONS.get(self.name, {}))
        if self.is_on_policy and self.is_continuous:
            options.update(SCALING, action_bound_method=["clip", "tanh"])
        settings = {key: program.pick(key, values) for key, values in options.items()}
        if settings.get("value_clip"):
            settings["reward_normalization"] = True  # tianshou 0.4.10 insists
        if settings.get("action_bound_method") == "":
            settings["action_scaling"] = False  # likewise
        if program.chance("scheduler", 0.4):
            optimizer = parts.get("optim") or parts["actor_optim"]
            settings["lr_scheduler"] = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        policy = (cls or self.cls)(*parts.values(), **settings, action_space=self.chooser.action_space)
        if algorithms.ALL[self.name] is algorithms.q_learning:
            policy.set_eps(0.4)
        return policy

    def collect(self, policy):
        states = itertools.cycle(task.games(5, lambda number: 2 + number % 3))
        env = task.make_env(states)
        env.action_interpreter = self.chooser
        is_prioritised = not self.is_on_policy and self.program.chance("prioritised", 0.3)
        buffer = (
            PrioritizedVectorReplayBuffer(20, 1, alpha=0.6, beta=0.4) if is_prioritised else VectorReplayBuffer(20, 1)
        )
        Collector(policy, DummyVectorEnv([lambda: env]), buffer, exploration_noise=True).collect(n_step=8)
        return buffer

    @property
    def learning(self):
        return {"batch_size": 4, "repeat": 2} if self.is_on_policy else {}

    def train(self, policy):
        buffer = self.collect(policy.train())
        losses = [policy.update(0 if self.is_on_policy else 5, buffer, **self.learning) for _ in range(2)]
        evaluation = self.collect(policy.eval())[:].act
        losses = {key: torch.tensor(value).float() for key, value in losses[-1].items()}
        actions = torch.tensor(np.concatenate([buffer[:].act, evaluation]))
        return {"losses": losses, "weights": task.weights(policy), "actions": actions}

    def handled(self):
        return self.train(self.program.pick("policy is kept", HANDLING)(self.policy()))

    def in_stages(self):
        """What `update` does, written out by the user."""
        policy = self.policy()
        buffer = self.collect(policy)
        batch, indices = buffer.sample(0)
        batch = policy.process_fn(batch, buffer, indices)
        returns = torch.as_tensor(batch.returns).float()
        keys = sorted(policy.learn(batch, **self.learning))
        policy.post_process_fn(batch, buffer, indices)
        return returns, keys, task.weights(policy), policy.update(0, None)

    def called(self):
        policy, batch = self.policy(), Batch(obs=np.eye(5, dtype=np.float32)[:2], info={})
        policy.set_agent_id(2)
        results = [policy.train(is_training)(batch) for is_training in (True, False)]
        seen = [{key: result.get(key) for key in ("act", "logits", "log_prob")} for result in results]
        return seen, [policy.agent_id, policy.action_type, policy.training, policy.updating]

    def mapped(self):
        policy, actions = self.policy(), np.array([[-0.25], [0.75]]) if self.is_continuous else np.array([2, 0])
        if hasattr(policy, "set_exp_noise"):
            policy.set_exp_noise(GaussianNoise(sigma=0.5))
        noisy = policy.exploration_noise(actions.copy(), Batch(obs=np.zeros((2, 5)))) if self.is_continuous else None
        return policy.map_action(actions), policy.map_action_inverse(policy.map_action(actions)), noisy

    def overridden(self, name):
        calls = []
        trained = self.train(self.policy(handling.overriding(self.cls, name, calls)))
        return sorted(set(calls)), trained["weights"]


def run(program):
    calls = {"returns": returns, "masks": masks}
    for name in algorithms.ALL:
        lab = Lab(program.within(name), name)
        uses = {"trained": lab.handled, "in stages": lab.in_stages, "called": lab.called, "actions": lab.mapped}
        for method in lab.program.pick_some("overridden", COMMON + METHODS[name], 2):
            uses[f"override of {method}"] = functools.partial(lab.overridden, method)
        calls.update({f"{name}/{use}": call for use, call in uses.items()})
    if program.chance("compiled", 0.1):
        lab = Lab(program.within("PPO"), "PPO")
        calls["compiled"] = lambda: lab.train(torch.compile(lab.policy(), backend="eager"))
    with task.portable_draws():
        handling.attempt_all(program, calls)


def steps(**more):
    buffer = VectorReplayBuffer(9, 1)
    for number in range(7):
        ends = {"terminated": [number == 2], "truncated": [number == 4]}
        columns = {"obs": np.full((1, 2), number / 4), "obs_next": np.full((1, 2), 0.5), **more}
        buffer.add(Batch(act=[0], rew=[number - 2.5], info={}, **ends, **columns))
    return buffer


def returns():
    buffer = steps()
    (batch, indices), values = buffer.sample(0), np.linspace(0, 1, 7)
    episodic = functools.partial(BasePolicy.compute_episodic_return, batch, buffer, indices)
    seen = [
        episodic(gamma=0.5, gae_lambda=1.0),
        episodic(values),
        episodic(torch.tensor(values), values[::-1], 0.9, 0.8),
    ]
    ahead = BasePolicy.compute_nstep_return(batch, buffer, indices, lambda _, rows: torch.tensor(rows / 2), 0.9, 3)
    return seen, ahead.returns, BasePolicy.value_mask(buffer, indices)


def masks():
    model = Net(2, 3)
    policy = policies.DQNPolicy(model, algorithms.adam(model), target_update_freq=1)
    observation = Batch(obs=np.ones((1, 2)), mask=np.array([[False, True, True]]))
    buffer = steps(obs=observation, obs_next=observation)
    policy.set_eps(0.8)
    chosen = policy(buffer[:]).act
    noisy = policy.exploration_noise(chosen.copy(), buffer[:])
    return chosen, noisy, torch.tensor(policy.update(0, buffer)["loss"]), task.weights(policy)
