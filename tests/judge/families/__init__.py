"""The kinds of program. Each is a module here with a `run(program)`, and a row in FAMILIES.

Families and variations use Qlib as a user does, and import nothing of qlib_rl_compat.
"""

import importlib
import sys
from typing import NamedTuple


class Family(NamedTuple):
    """`share` is its weight among a live run's seeds. `recorded` has the seeds of its programs in the quick set."""

    module: str
    share: int
    recorded: tuple
    with_rl: bool = True


FAMILIES = {
    "toy task": Family("toy_task", 6, (0, 7, 16, 22, 25, 35, 59, 213, 2093, 900041)),
    "tianshou's policies": Family("tianshou_policies", 3, (11, 13, 63, 64, 72, 74, 151)),
    "own collection": Family("own_collection", 2, (5, 29, 43, 55, 85, 97, 2873)),
    "simulator": Family("simulator", 6, (6, 17, 23, 27, 34, 37, 39, 889)),
    "execution training": Family("execution_training", 3, (8, 9)),
    "library parts": Family("library_parts", 3, (0, 2, 3, 5)),
    "training command": Family("training_command", 1, (28,)),
    "order backtest": Family("order_backtest", 3, (2, 4, 7, 12, 86, 900016)),
    "plain backtest": Family("plain_backtest", 2, (1, 3), with_rl=False),
    "plain backtest beside qlib.rl": Family("plain_backtest", 1, (14, 96)),
    "portfolio backtest": Family("portfolio", 2, (10, 24, 48), with_rl=False),
    "batches": Family("batches", 1, (0, 1)),
    "buffers": Family("buffers", 1, (0, 1)),
    "collectors": Family("collectors", 1, (1, 2)),
    "vector envs": Family("vector_envs", 1, (1,)),
    "networks": Family("networks", 1, (0, 1, 2, 3)),
    "policies by hand": Family("policies_by_hand", 1, (0, 1)),
    "branching": Family("branching", 1, (0, 1)),
    "spawned worker": Family("spawned", 1, (0,)),
    "Qlib's tools": Family("qlib_tools", 1, (0,)),
    "order tools": Family("order_tools", 1, (0, 1)),
}


def name_of(program):
    """The program's family. A new family takes some seeds from the others, and leaves the rest as they were."""
    tickets = [f"{name}#{ticket}" for name, family in FAMILIES.items() for ticket in range(family.share)]
    name = program.pins.get("family") or program.pick_name("family", tickets).partition("#")[0]
    program.choices["family"] = program.plainest["family"] = name
    return name


def choose(program):
    return FAMILIES[name_of(program)]


def load(with_rl):
    """Do once what every program would otherwise spend seconds on."""
    for family in FAMILIES.values():
        if family.with_rl == with_rl:
            module = importlib.import_module(f"{__name__}.{family.module}")
            getattr(module, "warm_up", lambda: None)()
    # Every backtest imports qlib.rl.interpreter through qlib.strategy, but nothing that needs tianshou.
    assert with_rl == ("tianshou" in sys.modules)


def run(program):
    """Run the program from seeded generators, and note where it left them."""
    family = choose(program)
    program.seed_generators()
    importlib.import_module(f"{__name__}.{family.module}").run(program)
    program.note("next draws", program.next_draws())
    for finish in program.at_end:
        finish()
