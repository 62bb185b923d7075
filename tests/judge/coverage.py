"""The share of the specification's lines that the comparisons with stock run.

A line is a statement in a function. It counts as run if a recorded program or a reference scenario ran it under stock.
"""

import ast
from typing import NamedTuple

from tests.judge import recording
from tests.judge.left_out import LEFT_OUT
from tests.judge.tracing import FOLDERS

GOAL = 0.9
POLICIES = ["pg", "a2c", "ppo", "dqn", "ddpg", "td3", "sac", "discrete_sac", "c51", "qrdqn", "rainbow"]
PARTS = {
    "qlib.rl": ["qlib/rl/**/*.py"],
    "the twelve policies": ["tianshou/policy/base.py", *(f"tianshou/policy/modelfree/{name}.py" for name in POLICIES)],
    "tianshou.data": ["tianshou/data/**/*.py"],
    "tianshou.env": ["tianshou/env/**/*.py"],
    "tianshou.utils": ["tianshou/utils/*.py", "tianshou/utils/net/*.py"],
}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Function(NamedTuple):
    name: str
    lines: int
    missed: list

    @property
    def is_left_out(self):
        return any(f"{self.name}.".startswith(f"{name}.") for name in LEFT_OUT)


def report(stock, with_lines):
    """Print each part's share and the functions never run. Returns how many parts miss the goal."""
    lines_run = _lines_run(stock)
    parts = {part: list(_functions(patterns, lines_run)) for part, patterns in PARTS.items()}
    print("Lines not run" if with_lines else "Functions never run")
    for function in (function for functions in parts.values() for function in functions if not function.is_left_out):
        if len(function.missed) == function.lines:
            print(f"  {function.name}: all {function.lines}")
        elif function.missed and with_lines:
            print(f"  {function.name}: {' '.join(map(str, function.missed))}")
    print("Left out")
    for name, reason in LEFT_OUT.items():
        print(f"  {name}: {reason}")
    print(f"\n{'':20}{'Of all lines':>22}{'Less those left out':>24}")
    short = 0
    for part, functions in parts.items():
        kept = [function for function in functions if not function.is_left_out]
        cells = [f"{run} of {lines}, {run / lines:.1%}" for run, lines in (_count(functions), _count(kept))]
        print(f"{part:20}{cells[0]:>22}{cells[1]:>24}")
        run, lines = _count(kept)
        short += run < GOAL * lines
    return short


def _lines_run(stock):
    from tests.policies.overriding import SCENARIOS

    jobs = [recording.job(family, seed) for family, outcomes in recording.load().items() for seed in outcomes]
    jobs += [{"seed": 0, "scenario": name} for name in SCENARIOS]
    lines = set()
    for job, outcome in zip(jobs, stock.run([{**job, "traced": True} for job in jobs])):
        if outcome["error"]:
            raise SystemExit(f"{job} failed under stock:\n{outcome['traceback'] or outcome['error']}")
        lines.update(outcome["lines"])
    return lines


def _count(functions):
    lines = sum(function.lines for function in functions)
    return lines - sum(len(function.missed) for function in functions), lines


def _functions(patterns, lines_run):
    for pattern in patterns:
        root = FOLDERS[pattern.partition("/")[0]].parent
        for file in sorted(root.glob(pattern)):
            module = ".".join(file.relative_to(root).with_suffix("").parts)
            for name, node in _definitions(module, ast.parse(file.read_text(encoding="utf-8"))):
                spans = [_own_lines(each) for each in ast.walk(node) if each is not node and _does_something(each)]
                missed = [span[0] for span in spans if not any(f"{file}:{line}" in lines_run for line in span)]
                if spans:
                    yield Function(name, len(spans), sorted(missed))


def _definitions(prefix, parent):
    for node in parent.body:
        if isinstance(node, FUNCTIONS):
            yield f"{prefix}.{node.name}", node
        elif isinstance(node, ast.ClassDef):
            yield from _definitions(f"{prefix}.{node.name}", node)


def _does_something(node):
    """Docstrings, bare annotations and declarations are statements that never run."""
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    if isinstance(node, ast.AnnAssign):
        return node.value is not None
    return isinstance(node, ast.stmt) and not isinstance(node, (ast.Global, ast.Nonlocal))


def _own_lines(statement):
    """The lines of a statement, without those of its body."""
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno
    return range(statement.lineno, last + 1)
