"""Small projects whose policy reacts to every input, as a briefly trained one would not."""

import pandas as pd
import torch
from qlib.rl.trainer import Trainer

from qlib_rl_compat.execution import prepare, train
from qlib_rl_compat.training import checkpoint_files
from tests.execution.project.bars import shorten


def lively_project(bars, out, settings=None, **options):
    project = prepare(bars, out=out, **options).path
    shorten(project, max_epoch=1, concurrency=8, **(settings or {}))
    train(project)
    best = project / "runs/opds/seed-1/checkpoints/best.pth"
    weights, random = Trainer.get_policy_state_dict(best), torch.Generator().manual_seed(1)
    # Actor and critic share their extractor, which has several names in the file.
    drawn = {}
    for name, old in weights.items():
        key = name[name.find("extractor") :] if "extractor" in name else name.rpartition("actor_critic.")[2]
        if key not in drawn:
            drawn[key] = (torch.rand(old.shape, generator=random) - 0.5) * (1.2 if old.dim() > 1 else 0.1)
        weights[name] = drawn[key]
    checkpoint_files.save(weights, best)
    train(project, resume=True)  # scores those weights
    return project


def reported(project, run="opds/seed-1"):
    return pd.read_csv(project / "runs" / run / "test.csv", dtype={"symbol": str})
