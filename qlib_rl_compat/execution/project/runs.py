"""A run: one config trained with one seed, in ``runs/<config>/seed-<n>``."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    project: Path
    name: str
    seed: int

    @property
    def path(self) -> Path:
        return self.project / "runs" / self.name / f"seed-{self.seed}"

    @property
    def config(self) -> Path:
        """The settings that the run was trained with."""
        return self.path / "config.json"

    @property
    def latest(self) -> Path:
        return self.path / "checkpoints" / "latest.pth"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.pth"

    @property
    def orders(self) -> Path:
        return self.path / "test.csv"

    @property
    def result(self) -> Path:
        """Written last, so a run that has it is finished."""
        return self.path / "result.json"


def find_runs(project: Path) -> list[Run]:
    """Every run in the project, finished or not, by name and seed."""
    folders = (path for path in project.glob("runs/*/seed-*") if path.name[5:].isdecimal())
    return sorted(
        (Run(project, path.parent.name, int(path.name[5:])) for path in folders), key=lambda r: (r.name, r.seed)
    )
