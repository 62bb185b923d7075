"""Stock Qlib's outcomes for the quick set of programs, kept in the repository."""

import importlib.metadata
import itertools
import json
import lzma
from pathlib import Path

from tests.judge import families
from tests.judge.live import repeats
from tests.judge.program import Program

FILE = Path(__file__).with_name("stock.json.xz")
REFERENCE_STACK = {"pyqlib": "0.9.7", "tianshou": "0.4.10", "numpy": "1.23", "pandas": "1.5.3"}
CHOSEN = [25, 59, 96, 151, 213, 889, 2093, 2873]  # seeds that stay in the quick set, for the faults that they aim at


def quick_set():
    """The first seeds of each family, and the chosen ones."""
    seeds = set(CHOSEN)
    for family in families.FAMILIES.values():
        own = (seed for seed in itertools.count() if families.choose(Program(seed)) is family)
        seeds.update(itertools.islice(own, family.recorded))
    return sorted(seeds)


def record(stock):
    """Run each program twice, and keep those that work and repeat."""
    installed = {each.name.replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    is_reference = all(installed.get(name, "").startswith(version) for name, version in REFERENCE_STACK.items())
    if "qlib-rl-compat" in installed or not is_reference:
        raise SystemExit(f"Record without qlib-rl-compat, on the reference stack: {REFERENCE_STACK}")
    seeds = quick_set()
    jobs, kept = [{"seed": seed} for seed in seeds], {}
    for seed, first, second in zip(seeds, stock.run(jobs), stock.run(jobs)):
        if not first["error"] and repeats(first, second):
            kept[seed] = {name: first[name] for name in ("choices", "facts", "values")}
    FILE.write_bytes(lzma.compress(json.dumps(kept, separators=(",", ":")).encode()))
    print(f"Recorded {len(kept)} of {len(jobs)} programs in {FILE.stat().st_size // 1000} kB")


def load():
    """Stock's outcome for each recorded seed."""
    return {int(seed): outcome for seed, outcome in json.loads(lzma.decompress(FILE.read_bytes())).items()}
