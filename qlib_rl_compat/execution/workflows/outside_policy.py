"""`evaluate_policy`: judge a policy that was not trained by `train`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import components, folder, locks, own_code, settings
from qlib_rl_compat.execution.project.results import Result
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.reporting import findings
from qlib_rl_compat.execution.reporting.findings import Report
from qlib_rl_compat.execution.workflows import needed_patches
from qlib_rl_compat.execution.workflows.qlib_logs import only_warnings

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, StateInterpreter

PAGE = "policy.html"


def evaluate_policy(
    project: folder.PathLike,
    policy: object,
    config: str = "opds",
    *,
    name: str = "policy",
    state_interpreter: StateInterpreter | None = None,
    action_interpreter: ActionInterpreter | None = None,
    baseline: str | None = None,
    out: folder.PathLike | None = None,
) -> Report:
    """Judge any policy on the project's test orders, and write the report's page. Nothing else is stored.

    Args:
        project: A folder made by `prepare`.
        policy: A function from an order's ``SAOEState`` to the amount to trade next, a `Baseline`, a tianshou
            policy, or anything with a ``predict`` like Stable-Baselines3's. The last two act through interpreters.
        config: The config whose costs, objective, baselines and interpreters are used.
        name: What the report calls the policy.
        state_interpreter: In place of the config's.
        action_interpreter: In place of the config's.
        baseline: The name of the baseline that the verdict is against. By default "vwap".
        out: The page, whose name ends in .html. By default ``policy.html`` in the project.

    Returns:
        The verdict, the tables and the page's path.

    Raises:
        ValueError: If the project, the config, the name or the kind of policy is wrong.
    """
    root = Path(project).resolve()
    if not re.fullmatch(r"\w[\w ,+-]*", name) or name in (path.stem for path in root.glob("configs/*")):
        raise InputError(f"name is {name!r}, but must be a few words, and not the name of a config.")
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        path = findings.page_path(Path(project) / PAGE if out is None else Path(out))
        written = settings.read_config(settings.find_config(root, config))
        located = settings.located(written, root)
        needed_patches.install("evaluate")
        from qlib_rl_compat.execution.workflows import agent, scoring
        from qlib_rl_compat.execution.workflows.outsider import Outsider

        threads = located["runtime"].get("threads")
        with own_code.importable(located, root), agent.same_random_state(), agent.torch_threads(
            threads
        ), only_warnings():
            components.check_components(located)
            outsider = Outsider(located, policy, state_interpreter, action_interpreter)
            scores = scoring.score(outsider, manifest["clock_shift"])
        described = {key: written[key] for key in ("simulator", "data")}
        result = Result(
            Run(root, name, located["runtime"].get("seed", 1)), described, scores.record, scores.test, scores.valid
        )
        return findings.write(path, f"{name}, on {root.name}", manifest, [result], [], baseline)
