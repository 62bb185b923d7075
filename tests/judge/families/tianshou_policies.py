"""tianshou 0.4's own policy classes on its own networks, in Qlib's Trainer."""

import numpy as np
import torch
from tianshou import policy as policies
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.exploration import GaussianNoise, OUNoise
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net, Recurrent
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from tests import task

from gym import spaces  # isort: skip

DIAL = spaces.Box(-0.4, 2.4, (1,), np.float64)
OVERRIDABLE = ("forward", "process_fn", "learn", "_target_q", "sync_weight", "exploration_noise", "compute_q_value")


def adam(*networks):
    # With Adam's own epsilon, a gradient that is only rounding error moves a weight by a whole step.
    return torch.optim.Adam(nn.ModuleList(networks).parameters(), lr=0.01, eps=1e-3)


def net(program, outputs=0, **options):
    norm = program.pick("norm", {"none": None, "layer": nn.LayerNorm})
    activation = program.pick("activation", {"tanh": nn.Tanh, "list": [nn.ELU], "relu": nn.ReLU})
    call = program.pick("network call", ["keywords", "keywords and device", "positions"])
    if call == "positions":
        return Net((5,), outputs, [4], norm, activation, "cpu", **options)
    options.update({"device": torch.device("cpu")} if "device" in call else {})
    return Net(state_shape=5, action_shape=outputs, hidden_sizes=[4], norm_layer=norm, activation=activation, **options)


def q_network(program, name):
    if name == "DQN" and program.chance("recurrent", 0.4):
        return Recurrent(1, 5, 3, "cpu", 3)
    head = {"linear_layer": discrete.NoisyLinear} if program.chance("noisy", 0.5) or name == "Rainbow" else {}
    dueling = (head, head) if head or program.chance("dueling", 0.5) else None
    atoms = {"softmax": name in ("C51", "Rainbow"), "num_atoms": 1 if name == "DQN" else 4}
    return net(program, 3, dueling_param=dueling, **atoms)


def q_learning(program, name):
    model = q_network(program, name)
    options = {"discount_factor": [0.99, 0.5], "estimation_step": [1, 3], "target_update_freq": [0, 2]}
    options.update({"DQN": {}, "QRDQN": {"num_quantiles": [4]}}.get(name, {"num_atoms": [4], "v_max": [10.0, 2]}))
    return {"model": model, "optim": adam(model)}, options


def actor_and_critics(program, name):
    hidden = program.pick("head layers", {"none": (), "one": [3]})
    if name == "DiscreteSAC":
        actor = discrete.Actor(net(program), 3, hidden, False, device="cpu")
        critics = [discrete.Critic(net(program), hidden, 3) for _ in range(2)]
    else:
        gaussian = {"unbounded": True, "conditioned_sigma": program.chance("learnt deviation", 0.5)}
        actor_class, extra = (continuous.ActorProb, gaussian) if name == "SAC" else (continuous.Actor, {})
        actor = actor_class(net(program), (1,), hidden, **extra)
        critics = [continuous.Critic(net(program, 1, concat=True), hidden, "cpu") for _ in range(2)]
    named = zip(["actor", "critic"] if name == "DDPG" else ["actor", "critic1", "critic2"], [actor, *critics])
    parts = {key: part for each, network in named for key, part in ((each, network), (f"{each}_optim", adam(network)))}
    options = {"tau": [0.005, 0.4], "gamma": [0.99, 0.5], "estimation_step": [1, 2]}
    if name != "DiscreteSAC":
        options["exploration_noise"] = {"gaussian": GaussianNoise(sigma=0.3), "none": None, "OU": OUNoise()}
    if name == "TD3":
        options.update(update_actor_freq=[2, 1], noise_clip=[0.5, 0.0], policy_noise=[0.2, 1.0])
    if "SAC" in name:
        log_alpha = torch.zeros(1, requires_grad=True)
        options["alpha"] = {"fixed": 0.2, "learnt": (-1.0, log_alpha, torch.optim.Adam([log_alpha], lr=0.05))}
        options["deterministic_eval"] = [True, False]
    return parts, options


def on_policy(program, name):
    trunks = [net(program)] * 2 if program.chance("shared trunk", 0.5) else [net(program), net(program)]
    if program.choices["continuous"]:
        actor, critic = continuous.ActorProb(trunks[0], 1, max_action=1.5), continuous.Critic(trunks[1])
        distribution = lambda mean, deviation: Independent(Normal(mean, deviation), 1)  # noqa: E731
    else:
        actor, critic, distribution = discrete.Actor(trunks[0], 3), discrete.Critic(trunks[1]), Categorical
    networks = {"model": actor} if name == "PG" else {"actor": actor, "critic": critic}
    parts = {**networks, "optim": adam(*networks.values()), "dist_fn": distribution}
    return parts, {"discount_factor": [0.99, 0.5], "deterministic_eval": [False, True]}


ALGORITHMS = {
    **dict.fromkeys(("DDPG", "TD3", "SAC", "DiscreteSAC"), actor_and_critics),
    **dict.fromkeys(("C51", "QRDQN", "Rainbow", "DQN"), q_learning),
    **dict.fromkeys(("PPO", "A2C", "PG"), on_policy),
}


def watching(cls, name, calls):
    """A subclass that notes how one method is called."""

    def method(self, *args, **kwargs):
        calls.append(f"{kwargs.get('model')} {kwargs.get('input')}" if name == "forward" else name)
        return getattr(cls, name)(self, *args, **kwargs)

    return type("Own", (cls,), {name: method})


class Replaying(task.InOrder):
    """Keeps its buffer from one iteration to the next."""

    buffer = None

    def train(self, vector_env):
        self.policy.train()
        with vector_env.collector_guard():
            Collector(self.policy, vector_env, self.buffer, exploration_noise=True).collect(n_episode=3)
            self.result = [self.policy.update(6, self.buffer) for _ in range(2)][-1]


def run(program):
    name = program.pick("algorithm", list(ALGORITHMS))
    build, calls = ALGORITHMS[name], []
    is_continuous = program.chance("continuous", 0.5) if build is on_policy else name in ("DDPG", "TD3", "SAC")
    chooser = task.Chooser(DIAL, lambda action: round(action.item())) if is_continuous else task.Chooser()
    parts, options = build(program, name)
    settings = {key: program.pick(key, values) for key, values in options.items()}
    cls, watched = getattr(policies, f"{name}Policy"), program.pick("overridden", [None, *OVERRIDABLE])
    if watched and hasattr(cls, watched):
        cls = watching(cls, watched, calls)
    positions = [parts.pop(key) for key in list(parts)] if program.chance("policy by position", 0.6) else []
    policy = cls(*positions, **parts, **settings, action_space=chooser.action_space)
    if build is q_learning:
        policy.set_eps(0.3)
    replay = "none" if build is on_policy else program.pick("replay", ["none", "kept", "prioritised"])
    vessel = task.make_vessel(
        policy,
        task.games(5, lambda number: 2 + number % 3),
        task.InOrder if replay == "none" else Replaying,
        action_interpreter=chooser,
        update_kwargs={"batch_size": 8, "repeat": 1} if build is on_policy else {},
    )
    vessel.buffer = (
        PrioritizedVectorReplayBuffer(40, 1, alpha=0.6, beta=0.4)
        if replay == "prioritised"
        else VectorReplayBuffer(20, 1)
    )
    with task.portable_draws():
        trainer = task.fit(vessel, 3, workers=1, val_every_n_iters=3)
    program.note("weights", dict(policy.state_dict()))
    program.note("losses", {key: torch.tensor(value) for key, value in vessel.result.items() if "loss" in key})
    program.note("keys of the result", sorted(vessel.result))
    program.note("validation reward", trainer.metrics["val/reward"])
    program.note("calls", calls)
