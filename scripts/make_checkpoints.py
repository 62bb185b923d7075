"""Add this stack's checkpoints to the fixtures: ``python scripts/make_checkpoints.py NAME``.

With ``QLIB_RL_COMPAT=off`` they are stock Qlib's. Existing fixtures stand for files that users have: keep them.
"""

import json
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main(name: str) -> None:
    sys.path.insert(0, str(ROOT))
    import pandas as pd
    import torch
    from qlib.rl.order_execution.policy import DQN, PPO
    from qlib.rl.trainer import Checkpoint, EarlyStopping, MetricsWriter

    from qlib_rl_compat import stack
    from tests import task

    class Dated(task.Lamps):
        def step(self, action):
            super().step(action)
            self.env.logger.add_any("datetime", pd.Timestamp("2021-10-08 09:30"))  # as order execution does

    folder = ROOT / "tests/fixtures/checkpoints" / name
    folder.mkdir()
    expected = {}
    for kind, cls, options in (("ppo", PPO, {}), ("dqn", DQN, {"target_update_freq": 3})):
        task.seed()
        policy = task.make_policy(cls, **options)
        with tempfile.TemporaryDirectory() as scratch, task.portable_draws():
            callbacks = [
                EarlyStopping("val/reward", patience=9),
                MetricsWriter(Path(scratch)),
                Checkpoint(folder, f"{kind}.pth", save_latest=None),
            ]
            vessel = task.make_vessel(policy, cls=task.InOrder, simulator_fn=Dated)
            task.fit(vessel, 2, val_every_n_iters=1, callbacks=callbacks)
        torch.save(policy.state_dict(), folder / f"{kind}_weights.pth")
        expected[kind] = task.weights(policy).tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    if stack.has("algorithms"):  # its checkpoint holds a replay buffer, which has wrapped
        from tests.policies.test_native import native

        task.seed()
        vessel = task.make_vessel(native(DQN), cls=task.InOrder, buffer_size=30)
        task.fit(vessel, 2, workers=1, callbacks=[Checkpoint(folder, "native_dqn.pth", save_latest=None)])


if __name__ == "__main__":
    main(*sys.argv[1:])
