"""The same script continues exactly. Any other takes from a checkpoint what stock Qlib takes."""

import enum
import logging
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from qlib.log import get_module_logger
from qlib.rl.order_execution.policy import DQN, PPO
from qlib.rl.reward import RewardCombination
from qlib.rl.trainer import Checkpoint, EarlyStopping, MetricsWriter, Trainer
from qlib.rl.trainer.callbacks import Callback
from tianshou.utils import MultipleLRSchedulers
from torch.optim import SGD, Adam, RMSprop
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR, MultiStepLR, OneCycleLR, StepLR

from qlib_rl_compat.patches._upstream import UnknownCodeError
from qlib_rl_compat.patches.qlib.rl.trainer import _resuming
from qlib_rl_compat.training import resume
from tests import task
from tests.task import On, make_policy, make_vessel, weights

pytestmark = pytest.mark.two_stacks

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
FORMAT_1 = FIXTURES / "format1-tianshou-2.1.0/ppo.pth"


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
        (lambda parameters: Adam(parameters, 0.02), 4),
        (lambda parameters: Adam(parameters, 1e-5), 0),
        (lambda parameters: Adam(parameters, 0.02, amsgrad=True), 0),
        (lambda parameters: Adam(parameters, 0.02, weight_decay=0.1), 0),
        (lambda parameters: Adam(parameters[1:], 0.02), 0),
        (lambda parameters: RMSprop(parameters, 0.02), 0),
        (lambda parameters: SGD(parameters, 0.02, momentum=0.9), 0),
    ],
)
def test_another_optimizer_keeps_its_settings_and_starts_afresh(make_optimizer, steps):
    def look(policy):
        state = next(iter(policy.optim.state.values()), {"step": 0})
        return state["step"] + 0, policy.optim.state_dict()["param_groups"]

    fit(make_policy(), iterations=2)
    policy = make_policy()
    policy.optim = make_optimizer(policy.optim.param_groups[0]["params"])
    settings = look(policy)[1]
    assert fit(policy, resume="run/002.pth", look=look, iterations=3) == [(steps, settings)]


def test_an_optimizer_made_at_fit_start_continues_only_in_a_rerun():
    def new_adam(trainer, vessel):
        vessel.policy.optim = Adam(vessel.policy.optim.param_groups[0]["params"], 1e-5)

    def run(callbacks, resume=None, folder="run"):
        return fit(make_policy(), callbacks, resume, folder, lambda policy: (rate(policy), bool(policy.optim.state)))

    run([On()])
    assert run([On(fit_start=new_adam)], "run/002.pth", "branch") == [(1e-5, False), (1e-5, True)]
    assert run([On(fit_start=new_adam)], "branch/003.pth", "again") == [(1e-5, True)]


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
        ((0.4, Decay), (0.4, Decay), (0.1, 2)),
        ((0.4, Decay), (0.8, Decay), (0.8, 0)),
        ((0.4, Decay), (0.1, Decay), (0.1, 0)),
        ((0.4, Decay), (0.4, Callback), (0.4, 0)),
        ((0.0, Decay, 0.4), (0.0, Decay, 0.4), (0.1, 2)),
        ((0.0, Decay, 0.4), (0.4, Decay, 0.4), (0.1, 2)),
        ((0.0, Decay, 0.4), (0.0, Decay, 0.8), (0.8, 0)),
        ((0.0, Decay, 0.4), (0.0, Decay, 0.0), (0.0, 0)),
        ((0.0, Decay, 0.4), (0.0, Decay), (0.0, 0)),
        ((0.0, DecayFromTheFirstIteration, 0.4), (0.0, DecayFromTheFirstIteration, 0.4), (0.1, 2)),
        ((0.2, Doubled), (0.2, Doubled), (0.1, 2)),
    ],
)
def test_epsilon_continues_only_from_the_same_start_and_with_its_callback(before, after, expected):
    def run(epsilon, callback, *arguments, **options):
        policy = make_policy(DQN)
        policy.set_eps(epsilon)
        return fit(policy, [callback(*arguments)], look=lambda policy: (policy.eps, policy._iter), **options)

    run(*before, iterations=2)
    assert run(*after, resume="run/002.pth", iterations=3) == [expected]


def test_a_policy_that_does_not_anneal_keeps_its_own_value():
    class Annealing(PPO):
        def learn(self, *args, **kwargs):
            self._eps_clip /= 2
            return super().learn(*args, **kwargs)

    def look(policy):
        return policy._eps_clip, policy.ret_rms.count

    fit(make_policy(Annealing, eps_clip=0.4), iterations=2)
    for cls, expected in ((Annealing, (0.1, 36)), (PPO, (0.4, 0))):
        assert fit(make_policy(cls, eps_clip=0.4), resume="run/002.pth", look=look, iterations=3) == [expected]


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


@pytest.fixture
def log():
    """The trainer's messages. Qlib's loggers do not reach pytest's handler."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = get_module_logger("qlib.rl.trainer.trainer", logging.INFO)  # an earlier qlib.init may have raised it
    logger.addHandler(handler)
    yield messages
    logger.removeHandler(handler)


class Scaled(task.Pay):
    def __init__(self, scale=1.0, cap=None):
        self.scale, self.cap = scale, cap

    def reward(self, scene):
        return self.scale * scene.correct - 0.1


class Steps:
    def __init__(self, factor):
        self.factor, self.taken = factor, 0


class Phase(enum.IntEnum):
    FIRST = 1
    SECOND = 2


class Harsher(Callback):
    """Has no state_dict, and keeps numbers in each way that a script might."""

    def __init__(self, factor=2.0, folder="here"):
        self.steps, self.folder, self.phase, self.kind = Steps(factor), folder, "warm-up", Phase.FIRST
        self.stages = [{"iterations": 0}, {"iterations": 0}]
        self.stage, self.history, self.file = self.stages[0], [], None
        self.is_open = False

    def on_fit_start(self, trainer, vessel):
        self.trainer, self.clock, self.counter = trainer, time.time(), time.perf_counter()

    def on_iter_end(self, trainer, vessel):
        if not self.is_open:
            self.file, self.is_open = object(), True
        assert self.file is not None
        self.steps.taken += 1
        self.stage["iterations"] += 1
        self.stage, self.phase, self.kind = self.stages[1], "main", Phase.SECOND
        self.history.append({"reward": trainer.metrics["reward"]})
        part, weight = vessel.reward.rewards["pay"]
        part.scale *= self.steps.factor
        vessel.reward.rewards["pay"] = part, weight + 1
        vessel.update_kwargs["repeat"] += 1
        vessel.episode_per_iter += 1


def curriculum(resume=None, callback=Harsher, reward=Scaled, weight=1, prepare=lambda policy: None, **options):
    """Three iterations. Returns the vessel, the callback, and what the fit's first iteration began with."""
    task.seed()
    parts = {"pay": (reward(), weight), "plain": (task.Pay(), 1)}
    vessel, callback = make_vessel(reward=RewardCombination(parts), **options), callback()
    prepare(vessel.policy)
    stopping, starts = EarlyStopping("val/reward", patience=9), []

    def look(trainer, vessel):
        state = len(vessel.policy.optim.state), vessel.policy.ret_rms.count, stopping.best
        starts.append((*state, np.random.get_state()[1].tolist()))

    writer = MetricsWriter(Path("resumed" if resume else "run"))
    saver = [] if resume else [Checkpoint(Path("run"), every_n_iters=1)]
    callbacks = [callback, stopping, writer, On(iter_start=look), *saver]
    task.fit(vessel, 3, resume=resume, callbacks=callbacks, val_every_n_iters=1)
    return vessel, callback, (*next(iter(starts), ()), len(writer.train_records))


def test_a_rerun_continues_the_numbers_of_the_reward_the_vessel_and_the_callbacks(log):
    whole, first, _ = curriculum()
    second = Harsher(folder="elsewhere")
    history = second.history
    resumed, _, _ = curriculum("run/002.pth", lambda: second)
    assert torch.equal(weights(resumed.policy), weights(whole.policy))
    assert (second.steps.taken, second.stages, history) == (3, first.stages, first.history)
    assert (second.folder, second.clock > first.clock) == ("elsewhere", True)
    assert "This fit is a rerun. The generators that continue: python, numpy, torch." in log
    assert any("Not continued: Harsher:is_open." in line for line in log)


BRANCHES = {
    "pay.0:scale is 0.001, and was 1.0": {"reward": lambda: Scaled(0.001)},
    "pay.0:cap is 0, and was None": {"reward": lambda: Scaled(cap=0)},
    "pay.0:class is 'Other'": {"reward": type("Other", (Scaled,), {})},
    "pay:1 is 2, and was 1": {"weight": 2},
    "Harsher.steps:factor is 1.0": {"callback": lambda: Harsher(1.0)},
    "callbacks is": {"callback": Callback},
    "vessel:episode_per_iter is 7": {"episode_per_iter": 7},
    "vessel:update_kwargs": {"update_kwargs": {"batch_size": 8, "repeat": 2}},
    "vessel:class is 'InOrder'": {"cls": task.InOrder},
    "policy.optim:frozen is '2'": {"prepare": lambda policy: policy.actor.extractor.requires_grad_(False)},
}


def test_a_branch_takes_nothing_more_than_stock_and_names_the_difference(log):
    *_, (*afresh, _) = curriculum()
    for difference, change in BRANCHES.items():
        log.clear()
        shutil.rmtree("resumed", ignore_errors=True)
        assert curriculum("run/002.pth", **change)[2] == (*afresh, 1), difference
        (line,) = [line for line in log if "This fit" in line]
        assert "is a branch" in line
        assert difference in line


def test_a_rerun_takes_text_and_enums_and_leaves_large_data_out_of_the_file():
    curriculum()
    second = Harsher()
    curriculum("run/003.pth", lambda: second)
    assert (second.phase, second.kind, Phase.FIRST.value) == ("main", Phase.SECOND, 1)
    reward = Scaled()
    reward.prices = {stock: np.ones(50_000) for stock in range(9)}
    task.fit(make_vessel(reward=reward), callbacks=[Checkpoint(Path("large"))])
    assert Path("large/001.pth").stat().st_size < 200_000


@pytest.mark.parametrize("hook", ["iter_start", "iter_end"])
def test_a_rerun_is_exact_when_a_callback_goes_round_a_list_of_rewards(hook):
    def run(resume=None):
        task.seed()
        rewards = [Scaled(1.0), Scaled(-1.0)]
        swap = On(**{hook: lambda trainer, vessel: setattr(vessel, "reward", rewards[trainer.current_iter % 2])})
        callbacks = [swap, Checkpoint(Path("run"), every_n_iters=1)]
        return weights(task.fit(make_vessel(reward=rewards[0]), 4, resume=resume, callbacks=callbacks).vessel.policy)

    whole = run()
    for file in ("001", "002", "003"):
        assert torch.equal(run(f"run/{file}.pth"), whole)


def test_a_rerun_says_what_the_saving_run_had_replaced(log):
    def swap(trainer, vessel):
        vessel.reward = type("Other", (Scaled,), {})(5.0)

    task.fit(make_vessel(reward=Scaled()), 1, callbacks=[On(iter_end=swap), Checkpoint(Path("run"))])
    vessel = task.fit(make_vessel(reward=Scaled()), 1, resume="run/001.pth", callbacks=[On()]).vessel
    assert vessel.reward.scale == 1
    assert any("Not continued: vessel.reward." in line for line in log)


@pytest.mark.parametrize(
    ("origin", "lr", "is_rerun"),
    [
        ("format1-tianshou-2.1.0", 0.02, True),
        ("format2-tianshou-2.1.0", 0.02, True),
        ("format2-tianshou-2.1.0", 1, False),
    ],
)
def test_an_older_format_is_compared_on_what_it_recorded(log, origin, lr, is_rerun):
    vessel = make_vessel(make_policy(lr=lr), cls=task.InOrder)
    task.fit(vessel, 2, resume=FIXTURES / origin / "ppo.pth")
    assert bool(vessel.policy.optim.state) == any("records too little" in line for line in log) == is_rerun


def test_a_finished_run_stays_finished_without_a_limit_and_a_lower_limit_is_named(log):
    brake = On(iter_end=lambda trainer, vessel: setattr(trainer, "should_stop", trainer.current_iter > 1))
    task.fit(make_vessel(), 2, callbacks=[Checkpoint(Path("run"), every_n_iters=1)])
    for limit, file, is_named in ((None, "002", False), (2, "002", False), (1, "002", True), (1, "001", True)):
        log.clear()
        assert task.fit(make_vessel(), limit, resume=f"run/{file}.pth", callbacks=[brake]).current_iter == int(file)
        assert any(f"Nothing is left to train: max_iters={limit}" in line for line in log) == is_named


def test_a_fit_that_skips_initialize_does_not_train_from_scratch():
    trainer, vessel = Trainer(), make_vessel()
    with pytest.raises(RuntimeError, match=r"ppo.pth was not loaded.*-exact_resume"):  # noqa: SIM117
        with resume.starting_from(FORMAT_1, trainer, vessel):
            Trainer.initialize(trainer)
            trainer._call_callback_hooks("on_fit_start")
            pytest.fail("The fit went on.")
    assert "initialize" not in vars(trainer)


def test_the_patch_steps_aside_for_a_fit_that_does_not_name_initialize(monkeypatch):
    monkeypatch.setattr(Trainer, "fit", Trainer.test)
    with pytest.raises(UnknownCodeError, match="fit no longer calls initialize"):
        _resuming.require_calls_in_fit()
