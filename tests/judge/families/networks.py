"""tianshou.utils by hand: each network with its options, the running statistics and the schedulers."""

import functools

import numpy as np
import torch
from tianshou import utils
from tianshou.data import Batch
from tianshou.utils.net import common, continuous, discrete
from torch import nn

from tests.judge.variations import handling

STATE, ACTIONS = 5, 2
LAYERS = {
    "norm_layer": {"none": None, "layer": nn.LayerNorm, "list": [nn.LayerNorm, None]},
    "activation": {"relu": nn.ReLU, "none": None, "list": [nn.Tanh, nn.ELU]},
}
LINEAR = {"linear_layer": {"plain": nn.Linear, "noisy": discrete.NoisyLinear}}
DEVICE = {"device": {"text": "cpu", "object": torch.device("cpu")}}
HEAD = {"hidden_sizes": {"none": (), "one": [3]}}
KNOWN_WIDTH = {"preprocess_net_output_dim": [None, 3]}
GAUSSIAN = {"unbounded": [False, True], "conditioned_sigma": [False, True]}


class Bare(nn.Linear):
    """A user's trunk, which has no `output_dim`."""

    def forward(self, obs, state=None):
        return super().forward(torch.as_tensor(obs, dtype=torch.float32)), state


class Bench:
    """Builds a network with arguments in 0.4's order: the first few by position, the rest by name."""

    def __init__(self, program):
        self.program, numbers = program, program.numbers("inputs")
        self.obs, self.act = numbers.randn(3, STATE), numbers.randn(3, ACTIONS)
        self.history = numbers.randn(3, 2, STATE)
        self.tensors = torch.tensor(self.obs).float(), torch.tensor(self.act).float()
        self.keep = program.pick("networks are kept", handling.COPIES)

    def build(self, name, cls, fixed, *varied):
        chosen = {key: self.program.pick(f"{name} {key}", options) for each in varied for key, options in each.items()}
        arguments = {**fixed, **chosen}
        if "preprocess_net" in arguments:
            is_bare = arguments.get("preprocess_net_output_dim")
            width = arguments["preprocess_net"]
            arguments["preprocess_net"] = Bare(width, 3) if is_bare else common.Net(width, hidden_sizes=[3])
        count = self.program.pick(f"{name} positions", [0, len(fixed), len(arguments)])
        positions = [arguments.pop(key) for key in list(arguments)[:count]]
        return self.keep(cls(*positions, **arguments))

    def note(self, name, cls, fixed, varied, call):
        """`call` uses the network. Its weights' names are compared too, since checkpoints hold them."""

        def use():
            network = self.build(name, cls(), fixed, *varied)
            return {"output": call(network), "names": sorted(network.state_dict())}

        handling.attempt_all(self.program, {name: use})


def run(program):
    bench = Bench(program)
    for module, networks in ((common, common_networks), (continuous, for_amounts), (discrete, for_choices)):
        for name, (fixed, varied, call) in networks(bench).items():
            cls = functools.partial(getattr, module, name.partition(" ")[0])
            bench.note(f"{module.__name__.rpartition('.')[2]}.{name}", cls, fixed, varied, call)
    calls = {
        "miniblock": lambda: nn.Sequential(*common.miniblock(STATE, 2, nn.LayerNorm, nn.Tanh))(bench.tensors[0]),
        "moving average": lambda: moving_average(program),
        "running statistics": lambda: running_statistics(program),
        "running statistics from a deviation": lambda: utils.RunningMeanStd(1.0, 4.0).norm(np.arange(3.0)),
        "schedulers": schedulers,
        "progress bar": progress_bar,
    }
    handling.attempt_all(program, calls)


def twice(inputs):
    """Calls a recurrent network on a history, and then on one more step with the state that it returned."""

    def call(network):
        first, state = network(inputs)
        return first, network(inputs[:, 0], state)

    return call


def common_networks(bench):
    hidden, atoms = {"hidden_sizes": [4, 3]}, {"softmax": [False, True], "concat": [False], "num_atoms": [1, 3]}
    dueling = {"dueling_param": {"none": None, "plain": ({}, {}), "deep": ({"hidden_sizes": [2]}, {})}}
    net = {"state_shape": (STATE,), "action_shape": ACTIONS, **hidden}
    branches = {"state_shape": STATE, "num_branches": 2, "action_per_branch": 3, "common_hidden_sizes": [4, 3]}
    branches.update(value_hidden_sizes=[2, 2], action_hidden_sizes=[3, 2])
    recurrent = {"layer_num": 2, "state_shape": STATE, "action_shape": ACTIONS}
    ensemble = {"ensemble_size": 2, "in_feature": STATE, "out_feature": 2}
    return {
        "MLP": (
            {"input_dim": STATE, "output_dim": 2, **hidden},
            [LAYERS, DEVICE, LINEAR, {"flatten_input": [True, False]}],
            lambda mlp: (mlp(bench.obs), mlp.output_dim),
        ),
        "MLP without a device": ({"input_dim": STATE}, [], lambda mlp: mlp.double()(torch.tensor(bench.obs))),
        "Net": (net, [LAYERS, DEVICE, atoms, dueling, LINEAR], lambda net: (net(bench.obs, 7), net.output_dim)),
        "Net of atoms": (net, [LAYERS, DEVICE, {**atoms, "num_atoms": [2]}], lambda net: net(bench.obs)),
        "Net of pairs": (
            net,
            [LAYERS, DEVICE, {"softmax": [False], "concat": [True]}],
            lambda net: net(np.hstack([bench.obs, bench.act])),
        ),
        "Recurrent": (recurrent, [DEVICE, {"hidden_layer_size": [2, 3]}], twice(bench.history)),
        "ActorCritic": ({"actor": nn.Tanh(), "critic": nn.PReLU()}, [], lambda both: both.critic(bench.tensors[0])),
        "EnsembleLinear": (ensemble, [{"bias": [True, False]}], lambda layer: layer(bench.tensors[0])),
        "BranchingNet": (branches, [LAYERS, DEVICE], lambda net: net(bench.obs)),
    }


def for_amounts(bench):
    actor, limit = {"preprocess_net": STATE, "action_shape": (ACTIONS,)}, {"max_action": [1.0, 2.5]}
    recurrent, width = {"layer_num": 1, "state_shape": STATE, "action_shape": ACTIONS}, {"hidden_layer_size": [2, 3]}
    coders = {"encoder": nn.Sequential(nn.Linear(STATE + ACTIONS, 3)), "decoder": nn.Linear(STATE + 2, ACTIONS)}

    def rescaled(actor):
        actor._max = 0.5
        return actor(bench.obs)

    def perturbed(network):
        network.preprocess_net = common.Net(STATE + ACTIONS, ACTIONS)
        return network(*bench.tensors)

    return {
        "Actor": (actor, [HEAD, limit, DEVICE, KNOWN_WIDTH], lambda actor: (actor(bench.obs), actor._max)),
        "Actor with a new limit": (actor, [], rescaled),
        "ActorProb": (actor, [HEAD, limit, DEVICE, GAUSSIAN, KNOWN_WIDTH], lambda actor: actor(bench.obs)),
        "Critic": (
            {"preprocess_net": STATE + ACTIONS},
            [HEAD, DEVICE, KNOWN_WIDTH, LINEAR, {"flatten_input": [True, False]}],
            lambda critic: critic(bench.obs, bench.act),
        ),
        "RecurrentActorProb": (recurrent, [width, limit, DEVICE, GAUSSIAN], twice(bench.history)),
        "RecurrentCritic": (recurrent, [DEVICE, width], lambda critic: critic(bench.history, bench.act)),
        "Perturbation": ({"preprocess_net": 1}, [limit, DEVICE, {"phi": [0.05, 0.5]}], perturbed),
        "VAE": (
            {**coders, "hidden_dim": 3, "latent_dim": 2},
            [limit, DEVICE],
            lambda coder: (coder(*bench.tensors), coder.decode(bench.tensors[0])),
        ),
    }


def for_choices(bench):
    actor, cosines = {"preprocess_net": STATE, "action_shape": 3}, {"num_cosines": [4, 2]}

    def quantiles(network):
        proposer = discrete.FractionProposalNetwork(4, 3)
        first, _ = network(bench.obs, proposer)
        return first, network.eval()(bench.obs, proposer, fractions=Batch(first[1]))

    def noisy(layer):
        first = layer(bench.tensors[0])
        found = discrete.sample_noise(nn.Sequential(layer)), discrete.sample_noise(nn.Tanh())
        return first, found, layer(bench.tensors[0]), layer.eval()(bench.tensors[0])

    return {
        "Actor": (actor, [HEAD, {"softmax_output": [True, False]}, KNOWN_WIDTH, DEVICE], lambda net: net(bench.obs)),
        "Critic": (
            {"preprocess_net": STATE},
            [HEAD, {"last_size": [1, 3]}, KNOWN_WIDTH, DEVICE],
            lambda critic: critic(bench.obs),
        ),
        "ImplicitQuantileNetwork": (actor, [HEAD, cosines, KNOWN_WIDTH, DEVICE], lambda net: net(bench.obs, 2)),
        "FullQuantileFunction": (actor, [HEAD, cosines, KNOWN_WIDTH, DEVICE], quantiles),
        "NoisyLinear": ({"in_features": STATE, "out_features": 2}, [{"noisy_std": [0.5, 0.1]}], noisy),
        "IntrinsicCuriosityModule": (
            {"feature_net": nn.Linear(STATE, 2), "feature_dim": 2, "action_dim": 3},
            [HEAD, DEVICE],
            lambda module: module(bench.obs, np.arange(3), bench.history[:, 0]),
        ),
    }


def moving_average(program):
    average = utils.MovAvg(program.pick("average over", [100, 3]))
    seen = [average.get(), average.std(), average.add(2.0), average.add([1.0, np.inf, 4.0])]
    return [*seen, average.add(torch.tensor([[0.5, 8.0]])), average.mean(), average.std()]


def running_statistics(program):
    statistics = utils.RunningMeanStd(clip_max=program.pick("clip_max", [10.0, 0.5, None]), epsilon=0.01)
    rows = program.numbers("statistics").randn(7, 2)
    statistics.update(rows[:3])
    statistics.update(rows[3:])
    return statistics.mean, statistics.var, statistics.count, statistics.norm(rows)


def schedulers():
    def make():
        optimizers = [torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1.0) for _ in range(2)]
        each = [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step) for optimizer in optimizers]
        return utils.MultipleLRSchedulers(*each)

    first, second = make(), make()
    first.step()
    second.load_state_dict([{"last_epoch": state["last_epoch"]} for state in first.state_dict()])
    second.step()
    return [scheduler.get_last_lr() for scheduler in second.schedulers]


def progress_bar():
    with utils.DummyTqdm(total=5, **utils.tqdm_config) as bar:
        bar.update(2)
        bar.set_postfix(loss=1)
    return bar.n, bar.total
