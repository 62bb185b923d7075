"""Programs written for tianshou 0.4.10. scripts/record_reference.py records what stock Qlib makes of them."""

import itertools

import numpy as np
import torch
from qlib.rl.order_execution.policy import DQN, PPO, PPOActor, PPOCritic
from qlib.rl.utils import vectorize_env
from tianshou.data import Batch, Collector, VectorReplayBuffer, to_torch_as
from tianshou.policy import A2CPolicy, BasePolicy, DQNPolicy, PGPolicy, PPOPolicy
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from tests import task
from tests.task import Chooser, Pay, Trunk, make_policy

import gym  # isort: skip


def adam(*modules):
    return torch.optim.Adam(nn.ModuleList(modules).parameters(), lr=0.01)


def through_trainer(policy, iterations=3, **options):
    options.setdefault("episode_per_iter", 20)
    vessel = task.make_vessel(policy, task.games(7, lambda n: 2 + n % 4), task.InOrder, **options)
    task.fit(vessel, iterations, workers=3, val_every_n_iters=2)
    return policy, vessel.result


def ppo():
    return through_trainer(make_policy())


def ppo_dropout():
    return through_trainer(make_policy(trunk=Trunk(nn.Dropout(0.3)), max_batch_size=16))


def ppo_tiny_rewards():
    policy = make_policy(reward_normalization=False, value_clip=False)
    for parameter in policy.critic.value_out.parameters():
        nn.init.zeros_(parameter)
    return through_trainer(policy, 1, reward=Pay(lambda scene: 1e-8 * scene.correct))


def ppo_overflowing_buffer():
    return through_trainer(make_policy(), buffer_size=30)


def dqn():
    return through_trainer(make_policy(DQN), 5, update_kwargs={})


def dqn_target_and_exploration():
    policy = make_policy(DQN, Trunk(nn.Dropout(0.2)), target_update_freq=2, estimation_step=2, is_double=False)
    policy.set_eps(0.4)
    return through_trainer(policy, 5, update_kwargs={})


def dqn_huber():
    policy = make_policy(DQN, clip_loss_grad=True, target_update_freq=3)
    return through_trainer(policy, 5, update_kwargs={}, reward=Pay(lambda scene: 5.0 * scene.correct))


class ActorWithoutInfo(PPOActor):
    def forward(self, obs, state=None):
        return super().forward(obs, state)


def pg():
    actor = ActorWithoutInfo(Trunk(), 3)
    optimizer = adam(actor)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    return through_trainer(PGPolicy(actor, optimizer, Categorical, 0.9, True, lr_scheduler=schedule))


def a2c():
    actor, critic = PPOActor(Trunk(), 3), PPOCritic(Trunk())
    return through_trainer(A2CPolicy(actor, critic, adam(actor, critic), Categorical, 0.3, 0.02, 0.5, 0.8))


class Annealed(PPO):
    def forward(self, batch, state=None, **kwargs):
        result = super().forward(batch, state, **kwargs)
        result.dist = Categorical(0.9 * result.logits + 0.1 / 3)
        return result

    def process_fn(self, batch, buffer, indices):
        batch = super().process_fn(batch, buffer, indices)
        batch.adv = batch.adv + float(self.ret_rms.mean) * self._gamma
        return batch

    def learn(self, batch, batch_size, repeat, **kwargs):
        losses = super().learn(batch, batch_size, repeat, **kwargs)
        self._eps_clip *= 0.1
        self._weight_vf, self._weight_ent, self._gamma = self._weight_vf / 4, self._weight_ent * 20, 0.5
        self._norm_adv, self._dual_clip, self._recompute_adv = False, 1.5, False
        return {**losses, "minibatches": len(losses["loss/clip"])}


def ppo_subclass():
    return through_trainer(make_policy(Annealed))


class Gaussian(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Sequential(Trunk(), nn.Linear(6, 1))

    def forward(self, obs, state=None, info=None):
        mean = self.mean(obs)
        return (mean, torch.ones_like(mean)), state


def ppo_continuous():
    actor, critic, space = Gaussian(), PPOCritic(Trunk()), gym.spaces.Box(0, 2, (1,))
    policy = PPOPolicy(
        actor,
        critic,
        adam(actor, critic),
        lambda mean, deviation: Independent(Normal(mean, deviation), 1),
        0.1,
        recompute_advantage=True,
        deterministic_eval=True,
        action_space=space,
    )
    return through_trainer(policy, action_interpreter=Chooser(space, lambda action: round(action.item())))


class OwnAlgorithm(BasePolicy):
    def __init__(self):
        super().__init__()
        self.net = PPOActor(Trunk(), 3)
        self.optim = adam(self.net)

    def forward(self, batch, state=None, **kwargs):
        probabilities, _ = self.net(batch.obs)
        return Batch(act=probabilities.argmax(-1), probabilities=probabilities)

    def exploration_noise(self, act, batch):
        return (act + np.random.randint(2, size=len(act))) % 3

    def process_fn(self, batch, buffer, indices):
        batch.returns, _ = self.compute_episodic_return(batch, buffer, indices, gamma=0.5, gae_lambda=1.0)
        return batch

    def learn(self, batch, **kwargs):
        chosen = self(batch).probabilities[np.arange(len(batch)), batch.act]
        loss = -(chosen * to_torch_as(batch.returns, chosen)).mean()
        self.optim.zero_grad()
        loss.backward()
        self.optim.step()
        return {"loss": loss.item()}


def own_algorithm():
    return through_trainer(OwnAlgorithm())


class Remembering(OwnAlgorithm):
    def forward(self, batch, state=None, **kwargs):
        result = super().forward(batch)
        steps = torch.zeros(len(batch.obs), 1) if state is None else state
        return Batch(act=(result.act + steps[:, 0].long()) % 3, probabilities=result.probabilities, state=steps + 1)


def hidden_state():
    return through_trainer(Remembering())


class OldStyleEnv(gym.Env):
    """Odd games end at a time limit, so their last value must be bootstrapped."""

    observation_space, action_space = task.Observer.observation_space, Chooser.action_space

    def __init__(self, states):
        self.states = states

    def reset(self):
        self.lamps = task.Lamps(next(self.states))
        return task.features(self.lamps.get_state())

    def step(self, action):
        self.lamps.step(action)
        scene, done = self.lamps.get_state(), self.lamps.done()
        return task.features(scene), float(scene.correct), done, {"TimeLimit.truncated": done and scene.number % 2 == 1}


class Sharpened(DQNPolicy):
    def forward(self, batch, state=None, model="model", input="obs", **kwargs):
        result = super().forward(batch, state, model, input, **kwargs)
        result.logits = 3 * result.logits
        return result


def own_collector(env_class=OldStyleEnv):
    states, model = itertools.cycle(task.games(5, lambda n: 2 + n)), PPOActor(Trunk(), 3)
    policy = Sharpened(model, adam(model), 0.9, 2, 2)
    policy.set_eps(0.5)
    env = vectorize_env(lambda: env_class(states), "dummy", 2, [])
    with env.collector_guard():
        collector = Collector(policy, env, VectorReplayBuffer(200, 2), None, True)
        for amount in ({"n_step": 10}, {"n_episode": 3}, {"n_step": 20}):
            result = {**collector.collect(**amount), **policy.update(16, collector.buffer)}
    return policy, result


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(ppo, ppo_dropout, ppo_tiny_rewards, ppo_overflowing_buffer, ppo_subclass, ppo_continuous),
        *(dqn, dqn_target_and_exploration, dqn_huber, pg, a2c, own_algorithm, hidden_state, own_collector),
    )
}


@task.portable_draws()
def outcome(scenario):
    task.seed(3)
    policy, result = scenario()
    statistics = {key: np.asarray(value).tolist() for key, value in result.items()}
    return {"weights": task.weights(policy).tolist(), "names": list(policy.state_dict()), "statistics": statistics}
