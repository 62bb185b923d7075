"""Writes the sample of a format before its release: python -m tests.execution.project.write_sample"""

import shutil
import tempfile
from pathlib import Path

from qlib_rl_compat.execution import prepare, train
from qlib_rl_compat.execution.project.store import folder
from tests.execution.project.bars import make_bars, save

SAMPLE = Path(__file__).with_name(f"format_{folder.FORMAT}")
OWN_REWARD = """from qlib_rl_compat.execution import NetPAReward


class Mine(NetPAReward):
    pass
"""
BRIEF = {"trainer.max_epoch": 1, "trainer.episode_per_collect": 8, "trainer.val_every_n_epoch": 1, "env.concurrency": 2}


def write(project):
    """A trial for an objective in whole lots, and one with a module of its own that has not seen the test days."""
    prepare(make_bars(days=5), out=project)
    save(OWN_REWARD, project / "mine.py")
    save("* -text\n", project / ".gitattributes")
    lots = {"default": 10, "600000": 50}
    desk = {"simulator.objective": "shortfall", "simulator.lot_size": lots, "policy.kwargs.hidden_dim": 2}
    train(project, "direct", changes={**BRIEF, **desk}, name="shortfall")
    tiny = {"network.kwargs": {"hidden_dim": 2, "output_dim": 2}, "reward": {"class": "Mine", "module_path": "mine"}}
    train(project, "opds", changes={**BRIEF, **tiny}, name="own", test=False)
    for leftover in [*project.glob("runs/*/*/tensorboard"), *project.rglob("__pycache__")]:
        shutil.rmtree(leftover)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # A checkpoint holds the path of the data.
        write(Path(scratch, "project"))
        shutil.copytree(Path(scratch, "project"), SAMPLE)
