"""Collected from tianshou 1.0 on: earlier releases have no API but the old one."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from qlib.rl.order_execution.policy import DQN, PPO, PPOActor, PPOCritic
from qlib.rl.trainer import Checkpoint

from qlib_rl_compat.training import checkpoint_files
from qlib_rl_compat.training.native import restore_replay
from tests import processes, task
from tests.policies import natives
from tests.test_examples import example

SPACE = gymnasium.spaces.Discrete(3)


def test_a_native_program_is_untouched():
    task.fit(task.make_vessel())
    without = processes.python("-m", "tests.policies.natives", QLIB_RL_COMPAT="off").stdout
    assert natives.cartpole() == json.loads(without.splitlines()[-1])


def native(kind):
    actor = PPOActor(task.Trunk(), 3)
    return (
        natives.ppo(actor, PPOCritic(actor.extractor), SPACE, 0.05) if kind is PPO else natives.dqn(actor, SPACE, 0.1)
    )


@pytest.mark.core
@pytest.mark.parametrize(("kind", "keys"), [(PPO, {"loss/clip", "loss/vf", "loss/ent"}), (DQN, set())])
def test_a_native_algorithm_learns_in_qlib_and_resumes_exactly(kind, keys):
    def train(seed, resume=None):
        task.seed(seed)
        vessel = task.make_vessel(native(kind), episode_per_iter=48, update_kwargs={"batch_size": 64, "repeat": 4})
        task.fit(vessel, 4, workers=12, resume=resume, callbacks=[Checkpoint(Path("run"), every_n_iters=1)])
        return vessel

    vessel = train(0)
    collected = {"n/ep", "n/st", "rews", "lens", "idxs", "rew", "len", "rew_std", "len_std"}
    assert set(vessel.result) == {*collected, "loss", *keys}
    assert np.mean(task.play(task.games(6), policy=vessel.policy).rewards) == 1
    assert torch.equal(task.weights(train(0, "run/002.pth").policy), task.weights(vessel.policy))


@pytest.mark.parametrize(("kind", "options"), [(PPO, {}), (DQN, {"target_update_freq": 3})])
def test_weights_move_between_native_and_qlibs_policies(kind, options):
    source = native(kind)
    torch.save(source.state_dict(), "native.pth")
    qlibs = task.make_policy(kind, weight_file="native.pth", **options)
    assert torch.equal(task.weights(qlibs), task.weights(source))
    torch.save(qlibs.state_dict(), "qlib.pth")
    seen = []
    watch = task.On(fit_start=lambda trainer, vessel: seen.append(task.weights(vessel.policy)))
    task.fit(task.make_vessel(native(kind)), resume="qlib.pth", callbacks=[watch])
    assert torch.equal(seen[0], task.weights(source))


def test_the_example_learns_a_continuous_action():
    before, after = example("continuous_action.py")["main"]()
    assert after < min(0.1, before / 3)


def test_sac_resumes_exactly():
    parts = example("continuous_action.py")

    def train(seed, resume=None):
        task.seed(seed)
        world = {"state_interpreter": parts["Exposure"](), "action_interpreter": parts["Hedge"]()}
        vessel = task.make_vessel(
            parts["make_sac"](), range(9), simulator_fn=parts["Desk"], reward=parts["SmallRisk"](), **world
        )
        task.fit(vessel, 3, resume=resume, callbacks=[Checkpoint(Path("run"), every_n_iters=1)])
        assert {"loss", "loss/actor", "loss/critic1"} < set(vessel.result)
        return task.weights(vessel.policy)

    assert torch.equal(train(0), train(0, "run/001.pth"))


def test_off_policy_samples_differ_from_one_iteration_to_the_next():
    learner, samples = native(DQN), []
    name = "_preprocess_batch" if natives.ALGORITHMS else "process_fn"
    prepare = getattr(learner, name)
    setattr(
        learner, name, lambda batch, buffer, indices: samples.append(tuple(indices)) or prepare(batch, buffer, indices)
    )
    task.fit(task.make_vessel(learner, update_kwargs={"batch_size": 16}), 3)
    assert len(set(samples)) == 3


class RareLogs(task.Lamps):
    def step(self, action):
        super().step(action)
        self.env.logger.add_scalar(f"game {self.game.number}", 1)
        self.env.logger.add_any("game", object())


@pytest.mark.parametrize(("size", "lengths"), [(1000, [9, 18, 27, 36]), (20, [9, 18, 20, 20]), (18, [9, 18, 18, 18])])
def test_an_off_policy_algorithm_keeps_its_latest_steps_and_a_rerun_gets_them_back(size, lengths):
    def train(resume=None, **options):
        task.seed()
        learner, held = native(DQN), []
        name = "_preprocess_batch" if natives.ALGORITHMS else "process_fn"
        prepare = getattr(learner, name)

        def watched(batch, buffer, indices):
            held.append(buffer.obs[buffer.sample_indices(0), 3:].tolist())
            return prepare(batch, buffer, indices)

        setattr(learner, name, watched)
        options = {"buffer_size": size, "episode_per_iter": 3, "update_kwargs": {"batch_size": 8}, **options}
        vessel = task.make_vessel(learner, task.games(12), simulator_fn=RareLogs, **options)
        saver = [] if resume else [Checkpoint(Path("run"), every_n_iters=1)]
        task.fit(vessel, 4, workers=1, resume=resume, callbacks=saver)
        return held, task.weights(learner).tolist()

    held, weights = train()
    assert list(map(len, held)) == lengths
    assert held[3][-18:-9] == held[2][-9:]
    for done in (1, 2, 3):
        assert train(f"run/00{done}.pth") == (held[done:], weights)
    assert len(train("run/003.pth", episode_per_iter=2)[0][0]) == 6  # a branch starts with none


def test_a_stored_replay_buffer_opens():
    path = processes.ROOT / "tests/fixtures/checkpoints/format3-tianshou-2.1.0/native_dqn.pth"
    vessel = task.make_vessel(buffer_size=30)
    restore_replay(vessel, checkpoint_files.load(path)["qlib_rl_compat"]["replay"])
    steps = vessel._replay_buffer.sample(0)[0]
    assert steps.obs[:, 4].tolist() == [0, 1, 2] * 10
    assert steps.done.tolist() == [False, False, True] * 10
