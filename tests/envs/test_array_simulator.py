"""A user's own simulator on arrays gives what the same task gives in plain Qlib."""

import functools
import traceback

import numpy as np
import pandas as pd
import pytest
import torch
from gym import spaces
from qlib.rl import Reward, RewardCombination
from qlib.rl.interpreter import GymSpaceValidationError
from qlib.rl.order_execution.policy import DQN, PPO, AllOne
from qlib.rl.trainer import Checkpoint, backtest
from qlib.rl.utils import CsvWriter, LogLevel, LogWriter
from qlib.rl.utils.log import PickleWriter, TensorboardWriter
from tianshou.policy import PPOPolicy

from qlib_rl_compat import ArraySimulator, compare_simulators, stack
from tests import task

GAMES = task.games(11, lambda number: 1 + number % 4)


class Lamps(task.Lamps):
    def step(self, action):
        super().step(action)
        self.env.logger.add_scalar("lamp", self.lamp())
        if self.done():
            self.env.logger.add_string("name", f"game {self.game.number}")
            self.env.logger.add_scalar("last", self.correct)


class ManyLamps(ArraySimulator):
    def __init__(self, size, lamps=3):
        self.number, self.length, self.steps = (np.zeros(size, int) for _ in range(3))
        self.correct, self.lamps = np.zeros(size, bool), lamps

    def lamp(self, rows):
        return (self.number[rows] + self.steps[rows] * (self.number[rows] % 2 + 1)) % self.lamps

    def reset(self, rows, initial_states):
        self.number[rows], self.length[rows], _ = zip(*initial_states)
        self.steps[rows], self.correct[rows] = 0, False

    def step(self, rows, actions):
        self.correct[rows] = actions == self.lamp(rows)
        self.steps[rows] += 1
        self.log("lamp", self.lamp(rows))
        self.env.logger.add_string("name", [f"game {number}" for number in self.number[rows]], where=self.done(rows))
        self.log("last", self.correct[rows], where=self.done(rows))

    def get_state(self, rows):
        return task.Scene(self.number[rows], self.steps[rows], self.lamp(rows), self.correct[rows])

    def done(self, rows):
        return self.steps[rows] >= self.length[rows]


def features(scenes):
    return np.column_stack([np.eye(3)[scenes.lamp], scenes.number, scenes.step]).astype(np.float32)


class Observer(task.Observer):
    def __init__(self, space=None, encode=task.features, encode_all=features):
        super().__init__(space, encode)
        self.encode_all = encode_all

    def on_arrays(self, scenes):
        return self.encode_all(scenes)


class Chooser(task.Chooser):
    def on_arrays(self, scenes, actions):
        return actions


class Pay(task.Pay):
    def on_arrays(self, scenes):
        self.log("number", scenes.number)
        return scenes.correct.astype(float) if self.amount is None else self.amount(scenes)


class Witness(LogWriter):
    def __init__(self):
        super().__init__(LogLevel.DEBUG)
        self.heard = []

    def on_env_step(self, env_id, obs, rew, done, info):
        log = {name: (level, np.asarray(value).tolist()) for name, (level, value) in info["log"].items()}
        self.heard.append((int(env_id), obs.tolist(), rew, done, list(log.items())))


def trained(mode, policy_fn=task.make_policy, workers=4, iterations=2, vessel_options=None, **options):
    task.seed()
    parts = {
        "state_interpreter": Observer(),
        "action_interpreter": Chooser(),
        "reward": Pay(),
        **(vessel_options or {}),
    }
    simulator = functools.partial(ManyLamps, lamps=3) if mode == "batched" else Lamps
    vessel = task.make_vessel(policy_fn(), GAMES, simulator_fn=simulator, **parts)
    trainer = task.fit(vessel, iterations, mode, workers, val_every_n_iters=1, **options)
    return task.weights(vessel.policy).tolist(), trainer.metrics


def play(simulator=ManyLamps, mode="batched", **parts):
    parts = {"observer": Observer(), "chooser": Chooser(), "reward": Pay(), **parts}
    return task.play(GAMES, mode, 4, simulator, **parts)


class OwnPPO(PPO):
    def process_fn(self, batch, buffer, indices):
        batch.rew = batch.rew + batch.info.log.number[:, 1].astype(float)
        return super().process_fn(batch, buffer, indices)


@pytest.mark.core
@pytest.mark.parametrize(("cls", "workers"), [(PPO, 4), (PPO, 16), (DQN, 3), (OwnPPO, 4)])
def test_training_and_validation_end_on_the_bits_of_the_scalar_task(cls, workers):
    on_arrays, scalar = (trained(mode, lambda: task.make_policy(cls), workers) for mode in ("batched", "dummy"))
    assert on_arrays == scalar
    assert {"lamp", "last", "number", "val/reward", "val/steps_per_episode"} <= set(scalar[1])


@pytest.mark.skipif(not stack.has("keyword_policies"), reason="tianshou 0.x has no other API")
def test_a_native_algorithm_trains_on_arrays():
    from tests.policies.test_native import native

    assert trained("batched", lambda: native(PPO)) == trained("dummy", lambda: native(PPO))


class Actor(torch.nn.Linear):
    def forward(self, obs, state=None):
        return (super().forward(torch.as_tensor(obs)), torch.ones(len(obs), 1)), state


class Critic(torch.nn.Linear):
    def forward(self, obs, **kwargs):
        return super().forward(torch.as_tensor(obs))


class Dial(task.Chooser):
    action_space = spaces.Box(-1, 1, (1,))

    def interpret(self, scene, action):
        return int(np.rint(action[0] + 1))

    def on_arrays(self, scenes, actions):
        return np.rint(actions[:, 0] + 1)


def test_continuous_actions():
    def policy():
        actor, critic = Actor(5, 1), Critic(5, 1)
        optim = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.01)

        def normal(*arguments):
            return torch.distributions.Independent(torch.distributions.Normal(*arguments), 1)

        return PPOPolicy(actor, critic, optim, normal, action_space=Dial.action_space)

    options = {"vessel_options": {"action_interpreter": Dial()}}
    assert trained("batched", policy, **options) == trained("dummy", policy, **options)


@pytest.mark.parametrize("workers", [1, 4, 32])
def test_each_state_is_run_once_and_every_writer_hears_what_it_would(tmp_path, workers):
    def run(simulator, mode):
        task.seed()
        folder, witness = tmp_path / mode, Witness()
        writers = [witness, CsvWriter(folder), PickleWriter(folder / "episodes"), TensorboardWriter(folder / "events")]
        backtest(simulator, Observer(), Chooser(), GAMES, task.make_policy(), writers, Pay(), mode, workers)
        assert list((folder / "episodes").iterdir())
        assert list((folder / "events").iterdir())
        return witness.heard, (folder / "result.csv").read_text()

    assert run(ManyLamps, "batched") == run(Lamps, "dummy")
    assert sorted(pd.read_csv(tmp_path / "batched/result.csv")["number"]) == list(range(len(GAMES)))


def test_a_resumed_run_ends_as_the_unbroken_one(tmp_path):
    def callbacks(name):
        return [Checkpoint(tmp_path / name, every_n_iters=1)]

    unbroken = trained("batched", iterations=3, callbacks=callbacks("whole"))
    trained("batched", iterations=1, callbacks=callbacks("part"))
    assert (
        trained("batched", iterations=3, callbacks=callbacks("part"), resume=tmp_path / "part/latest.pth") == unbroken
    )


def test_a_combination_of_rewards_and_a_nested_observation():
    space = spaces.Dict(lamp=spaces.Discrete(3), more=spaces.Tuple([spaces.Box(0, 9, ()), spaces.Discrete(9)]))
    observer = Observer(
        space,
        lambda scene: {"lamp": scene.lamp, "more": (np.array(scene.step, np.float32), scene.step)},
        lambda scenes: {"lamp": scenes.lamp, "more": (scenes.step.astype(np.float32), scenes.step)},
    )
    parts = observer, Chooser(), RewardCombination({"one": (Pay(), 0.3), "other": (Pay(), 2.0)})
    assert compare_simulators((Lamps, *parts), (ManyLamps, *parts), GAMES) == sum(game.length for game in GAMES)


def spoil(values, scenes, bad):
    values[(scenes.number == 6) & (scenes.step == 2)] = bad
    return values


@pytest.mark.parametrize(
    ("parts", "error", "words"),
    [
        ({"observer": Observer(encode_all=lambda s: spoil(features(s), s, np.nan))}, GymSpaceValidationError, "NaN"),
        ({"observer": Observer(encode_all=lambda s: spoil(features(s), s, 1e7))}, GymSpaceValidationError, "upper"),
        ({"reward": Pay(lambda s: spoil(np.zeros(len(s.step)), s, np.inf))}, ValueError, "one finite number"),
    ],
)
def test_a_bad_value_is_rejected_with_its_initial_state(parts, error, words):
    with pytest.raises(error, match=words) as caught:
        play(**parts)
    assert "Game(number=6" in "".join(traceback.format_exception(caught.type, caught.value, None))


class Skipped(Pay):
    def reward(self, scene):
        return 2 * super().reward(scene)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"mode": "dummy"}, 'finite_env_type="batched"'),
        ({"mode": "subproc"}, 'finite_env_type="batched"'),
        ({"mode": "dummy", "simulator": lambda game: ManyLamps(1)}, 'finite_env_type="batched"'),
        ({"simulator": lambda size: ManyLamps(size)}, "ArraySimulator, or a partial"),
        ({"simulator": Lamps}, "ArraySimulator, or a partial"),
        ({"reward": Reward()}, "Reward has no on_arrays"),
        ({"reward": Skipped()}, "Skipped overrides reward but inherits on_arrays"),
        ({"reward": Pay(lambda scenes: 1.0)}, r"Pay.on_arrays gave the shape \(\)"),
        ({"observer": Observer(encode_all=lambda scenes: features(scenes)[:1])}, "one row for each of 4"),
        ({"observer": Observer(encode_all=lambda scenes: features(scenes).astype(float))}, "float64"),
        ({"policy": AllOne(Observer.observation_space, Chooser.action_space, 3)}, "above its upper bound of 2"),
    ],
)
def test_a_mistake_is_named(parts, words):
    with pytest.raises((TypeError, ValueError, GymSpaceValidationError), match=words):
        play(**parts)


@pytest.mark.parametrize(("simulator", "mode"), [(ManyLamps, "batched"), (Lamps, "dummy"), (Lamps, "subproc")])
@pytest.mark.parametrize(("name", "cls"), [("observer", Observer), ("chooser", Chooser), ("reward", Pay)])
def test_a_part_that_is_passed_as_a_class_is_named_and_left_unchanged(simulator, mode, name, cls):
    with pytest.raises(TypeError, match=rf"is a class.* Pass {cls.__name__}\(\)"):
        play(simulator, mode, **{name: cls})
    assert "env" not in vars(cls)


class Forgetful(ManyLamps):
    def reset(self, rows, initial_states):
        correct = self.correct.copy()
        super().reset(rows, initial_states)
        self.steps[rows] = correct[rows]


@pytest.mark.parametrize(
    ("simulator", "reward", "words"),
    [
        (
            ManyLamps,
            Pay(lambda scenes: spoil(scenes.correct.astype(float), scenes, 0.5)),
            r"Game\(number=6.* in step 2, after the action \d: the reward is \d.0 in the scalar version, and 0.5 on",
        ),
        (Forgetful, Pay(), "before the first step: the observation at index"),
    ],
)
def test_the_comparison_names_the_first_step_that_differs(simulator, reward, words):
    with pytest.raises(AssertionError, match=words):
        compare_simulators((Lamps, Observer(), Chooser(), Pay()), (simulator, Observer(), Chooser(), reward), GAMES * 3)
