"""Stock Qlib's outcomes for the quick set of programs, kept in the repository."""

import importlib.metadata
import json
import lzma
from pathlib import Path

from tests.judge.comparison import differences
from tests.judge.families import FAMILIES
from tests.judge.live import repeats

FILE = Path(__file__).with_name("stock.json.xz")
REFERENCE_STACK = {"pyqlib": "0.9.7", "tianshou": "0.4.10", "numpy": "1.23", "pandas": "1.5.3"}


def job(family, seed):
    return {"seed": seed, "pins": {"family": family}}


def record(stock, names):
    """Run each program of the named families twice, and keep its outcome if it works and repeats."""
    installed = {each.name.replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    if not all(installed.get(name, "").startswith(version) for name, version in REFERENCE_STACK.items()):
        raise SystemExit(f"Record on the reference stack: {REFERENCE_STACK}")
    kept = {name: outcomes for name, outcomes in load().items() if name in FAMILIES}
    for name in names:
        seeds, kept[name] = FAMILIES[name].recorded, {}
        jobs = [job(name, seed) for seed in seeds]
        for seed, first, second in zip(seeds, stock.run(jobs), stock.run(jobs)):
            if first["error"] or not repeats(first, second):
                problem = first["error"] or differences(first, second)[0]
                raise SystemExit(f"Seed {seed} of {name} fails or is unsteady under stock. Choose another. {problem}")
            kept[name][seed] = {key: first[key] for key in ("choices", "facts", "values")}
    FILE.write_bytes(lzma.compress(json.dumps(kept, separators=(",", ":")).encode()))
    print(f"The recording holds {sum(map(len, kept.values()))} programs in {FILE.stat().st_size // 1000} kB")


def load():
    """Stock's outcome for each family and seed."""
    stored = json.loads(lzma.decompress(FILE.read_bytes()))
    return {name: {int(seed): outcome for seed, outcome in outcomes.items()} for name, outcomes in stored.items()}
