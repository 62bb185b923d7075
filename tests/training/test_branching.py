"""The same script continues exactly. What another script sets differently wins."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from qlib.rl.order_execution.policy import DQN, PPO
from qlib.rl.trainer import Checkpoint, EarlyStopping
from qlib.rl.trainer.callbacks import Callback
from tianshou.utils import MultipleLRSchedulers
from torch.optim import SGD, Adam, RMSprop
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR, MultiStepLR, OneCycleLR, StepLR

from tests import task
from tests.task import On, make_policy, make_vessel, weights

pytestmark = pytest.mark.two_stacks

FORMAT_1 = Path(__file__).parents[1] / "fixtures/checkpoints/format1-tianshou-2.1.0/ppo.pth"


def fit(policy, callbacks=(), resume=None, folder="run", look=weights, iterations=4, **options):
    """What `look` sees in the policy as each iteration starts."""
    seen = []
    watch = On(train_start=lambda trainer, vessel: seen.append(look(vessel.policy)))
    callbacks = [*callbacks, watch, Checkpoint(Path(folder), every_n_iters=1)]
    task.fit(make_vessel(policy), iterations, resume=resume, callbacks=callbacks, **options)
    return seen


def rate(policy):
    return policy.optim.param_groups[0]["lr"]


def scheduled(make_scheduler=None, lr=0.02):
    policy = make_policy(lr=lr)
    policy.lr_scheduler = make_scheduler and make_scheduler(policy.optim)
    return policy


def halving(optimizer):
    return StepLR(optimizer, 1, 0.5)


def several(factor):
    return lambda optimizer: MultipleLRSchedulers(halving(optimizer), StepLR(optimizer, 2, factor))


GENERATORS = {"python": (random.seed, random.random), "numpy": (np.random.seed, np.random.rand)}
GENERATORS["torch"] = torch.manual_seed, lambda: torch.rand(()).item()


@pytest.mark.parametrize("in_callback", [False, True])
@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_continues_only_under_the_same_seed(name, in_callback):
    set_seed, draw = GENERATORS[name]

    def run(seed, resume=None):
        task.seed()
        policy = make_policy()
        if not in_callback:
            set_seed(seed)
        seeding = [On(fit_start=lambda t, v: set_seed(seed))] * in_callback
        return fit(policy, seeding, resume, f"seed{seed}", lambda policy: draw())

    whole = run(1)
    assert run(1, "seed1/002.pth") == whole[2:]
    branch = run(2, "seed1/001.pth")
    set_seed(2)
    assert branch[0] == draw()
    assert run(2, "seed2/002.pth") == branch[1:]  # a branch resumes as any run does
    assert run(2, "seed2/003.pth") == branch[2:]


def test_branches_in_a_loop_differ_without_new_seeds():
    task.seed()
    fit(make_policy(), iterations=1)
    ends = {fit(make_policy(), resume="run/001.pth", folder="branch")[-1].sum().item() for _ in range(3)}
    assert len(ends) == 3


SCHEDULES = {
    "no scheduler": (halving, None, 0.02),
    "no scheduler and a lower rate": (halving, None, 1e-5),
    "a lower rate": (halving, halving, 1e-5),
    "a lower constant rate": (None, None, 1e-5),
    "a first scheduler": (None, halving, 0.02),
    "another factor": (halving, lambda o: StepLR(o, 1, 0.1), 0.02),
    "another class": (halving, lambda o: ExponentialLR(o, 0.5), 0.02),
    "other milestones": (lambda o: MultiStepLR(o, [1]), lambda o: MultiStepLR(o, [3]), 0.02),
    "another function": (lambda o: LambdaLR(o, lambda n: 0.5**n), lambda o: LambdaLR(o, lambda n: 0.9**n), 0.02),
    "one of several": (several(0.5), several(0.1), 0.02),
    "a longer cycle": (lambda o: OneCycleLR(o, 0.1, 9), lambda o: OneCycleLR(o, 0.1, 20), 0.02),
}


@pytest.mark.parametrize(("before", "after", "lr"), SCHEDULES.values(), ids=SCHEDULES)
def test_another_schedule_starts_from_its_beginning(before, after, lr):
    def look(policy):
        return rate(policy), policy.optim.param_groups[0]["betas"]

    fit(scheduled(before), iterations=2)
    expected = fit(scheduled(after, lr), folder="fresh", look=look, iterations=3)
    assert fit(scheduled(after, lr), resume="run/002.pth", folder="branch", look=look, iterations=5) == expected
    assert fit(scheduled(after, lr), resume="branch/003.pth", look=look, iterations=5) == expected[1:]


@pytest.mark.parametrize(
    ("make_optimizer", "steps"),
    [
        (lambda parameters: Adam(parameters, 1e-5), 4),
        (lambda parameters: Adam(parameters, 0.02, amsgrad=True), 0),
        (lambda parameters: Adam(parameters, 0.02, weight_decay=0.1), 0),
        (lambda parameters: Adam(parameters[1:], 0.02), 0),
        (lambda parameters: RMSprop(parameters, 0.02), 0),
        (lambda parameters: SGD(parameters, 0.02, momentum=0.9), 0),
    ],
)
def test_another_optimizer_keeps_its_settings_and_takes_only_a_state_that_fits(make_optimizer, steps):
    def look(policy):
        state = next(iter(policy.optim.state.values()), {"step": 0})
        return state["step"] + 0, policy.optim.state_dict()["param_groups"]

    fit(make_policy(), iterations=2)
    policy = make_policy()
    policy.optim = make_optimizer(policy.optim.param_groups[0]["params"])
    settings = look(policy)[1]
    assert fit(policy, resume="run/002.pth", look=look, iterations=3) == [(steps, settings)]


class Decay(Callback):
    def __init__(self, start=None):
        self.start = start

    def on_fit_start(self, trainer, vessel):
        if self.start is not None:
            vessel.policy.set_eps(self.start)

    def on_iter_end(self, trainer, vessel):
        vessel.policy.set_eps(vessel.policy.eps / 2)


class DecayFromTheFirstIteration(Decay):
    def on_fit_start(self, trainer, vessel):
        if trainer.current_iter == 0:
            vessel.policy.set_eps(self.start)


class Doubled(Decay):
    def on_fit_start(self, trainer, vessel):
        vessel.policy.set_eps(vessel.policy.eps * 2)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((0.4, Decay()), (0.4, Decay()), 0.1),
        ((0.4, Decay()), (0.8, Decay()), 0.8),
        ((0.4, Decay()), (0.4,), 0.4),
        ((0.4, Decay(), On(iter_end=lambda t, v: None)), (0.4, Decay()), 0.1),
        ((0.0, Decay(0.4)), (0.0, Decay(0.4)), 0.1),
        ((0.0, Decay(0.4)), (0.0, Decay(0.8)), 0.8),
        ((0.0, Decay(0.4)), (0.0, Decay(0.0)), 0.0),
        ((0.0, Decay(0.4)), (0.0,), 0.0),
        ((0.0, DecayFromTheFirstIteration(0.4)), (0.0, DecayFromTheFirstIteration(0.4)), 0.1),
        ((0.2, Doubled()), (0.2, Doubled()), 0.1),
    ],
)
def test_epsilon_continues_only_from_the_same_start_and_with_its_callback(before, after, expected):
    def run(epsilon, *callbacks, **options):
        policy = make_policy(DQN)
        policy.set_eps(epsilon)
        return fit(policy, callbacks, look=lambda policy: (policy.eps, policy._iter), **options)

    run(*before, iterations=2)
    assert run(*after, resume="run/002.pth", iterations=3) == [(expected, 2)]


def test_a_policy_that_does_not_anneal_keeps_its_own_value():
    class Annealing(PPO):
        def learn(self, *args, **kwargs):
            self._eps_clip /= 2
            return super().learn(*args, **kwargs)

    def look(policy):
        return policy._eps_clip, policy.ret_rms.count

    fit(make_policy(Annealing, eps_clip=0.4), iterations=2)
    for cls, expected in ((Annealing, 0.1), (PPO, 0.4)):
        assert fit(make_policy(cls, eps_clip=0.4), resume="run/002.pth", look=look, iterations=3) == [(expected, 36)]


def test_a_policy_behind_a_wrapper_continues_exactly():
    class Wrapper:
        def __init__(self, policy):
            self.policy = policy

        def __getattr__(self, name):
            return getattr(self.policy, name)

        def __call__(self, *args, **kwargs):
            return self.policy(*args, **kwargs)

    def run(resume=None):
        task.seed()
        return fit(Wrapper(scheduled(halving)), resume=resume)[-1]

    assert torch.equal(run(), run("run/002.pth"))


def test_a_callbacks_own_scheduler_is_continued_or_replaced():
    class Stepping(Callback):
        def __init__(self, every):
            self.every = every

        def on_fit_start(self, trainer, vessel):
            self.scheduler = StepLR(vessel.policy.optim, self.every, 0.5)

        def on_iter_end(self, trainer, vessel):
            self.scheduler.step()

    assert fit(make_policy(), [Stepping(2)], look=rate, iterations=5) == [0.02, 0.02, 0.01, 0.01, 0.005]
    for callbacks, expected in (([Stepping(2)], [0.01, 0.005]), ([Stepping(1)], [0.02, 0.01]), ([], [0.02, 0.02])):
        assert fit(make_policy(), callbacks, "run/003.pth", "branch", rate, iterations=5) == expected


@pytest.mark.parametrize(("monitor", "mode"), [("val/number", "max"), ("val/reward", "min")])
def test_early_stopping_on_another_metric_starts_afresh(monitor, mode):
    fit(make_policy(), [EarlyStopping("val/reward", patience=9)], iterations=1, val_every_n_iters=1)
    stopping = EarlyStopping(monitor, patience=9, mode=mode)
    (best,) = fit(make_policy(), [stopping], "run/001.pth", look=lambda policy: stopping.best, iterations=2)
    assert np.isinf(best)


def test_seeds_differ_from_a_file_of_format_1():
    def run(seed):
        task.seed(seed)
        return fit(make_policy(), resume=FORMAT_1)[-1].sum().item()

    assert len({run(seed) for seed in (0, 1, 2)}) == 3
