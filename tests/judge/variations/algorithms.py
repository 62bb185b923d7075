"""Networks and settings for each of tianshou 0.4's algorithms."""

import numpy as np
import torch
from tianshou.exploration import GaussianNoise, OUNoise
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net, Recurrent
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from tests import task

from gym import spaces  # isort: skip

DIAL = spaces.Box(-0.4, 2.4, (1,), np.float64)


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
        spread = {"unbounded": True, "conditioned_sigma": program.chance("learnt deviation", 0.5)}
        actor_class, extra = (continuous.ActorProb, spread) if name == "SAC" else (continuous.Actor, {})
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


def gaussian(mean, deviation):
    return Independent(Normal(mean, deviation), 1)


def on_policy(program, name):
    trunks = [net(program)] * 2 if program.chance("shared trunk", 0.5) else [net(program), net(program)]
    if is_continuous(program, name):
        actor, critic = continuous.ActorProb(trunks[0], 1, max_action=1.5), continuous.Critic(trunks[1])
        distribution = gaussian
    else:
        actor, critic, distribution = discrete.Actor(trunks[0], 3), discrete.Critic(trunks[1]), Categorical
    networks = {"model": actor} if name == "PG" else {"actor": actor, "critic": critic}
    parts = {**networks, "optim": adam(*networks.values()), "dist_fn": distribution}
    return parts, {"discount_factor": [0.99, 0.5], "deterministic_eval": [False, True]}


ALL = {
    **dict.fromkeys(("DDPG", "TD3", "SAC", "DiscreteSAC"), actor_and_critics),
    **dict.fromkeys(("C51", "QRDQN", "Rainbow", "DQN"), q_learning),
    **dict.fromkeys(("PPO", "A2C", "PG"), on_policy),
}


def is_continuous(program, name):
    return program.chance("continuous", 0.5) if ALL[name] is on_policy else name in ("DDPG", "TD3", "SAC")


def chooser(program, name):
    return task.Chooser(DIAL, lambda action: round(action.item())) if is_continuous(program, name) else task.Chooser()
