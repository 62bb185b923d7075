"""The snippets of the README and of the pages about Qlib RL print what the pages show."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from benchmarks.random_walk import random_walk
from qlib_rl_compat import execution
from tests.manual import snippets
from tests.processes import ROOT

pytestmark = pytest.mark.one_stack


@pytest.mark.parametrize("page", ["README.md", "docs/start.md", "docs/compatibility.md"])
def test_a_page_by_itself(page):
    assert any(snippet.output for snippet in snippets.blocks(ROOT / page))
    snippets.run(ROOT / page)


def test_your_own_task_and_then_training():
    names = snippets.run(ROOT / "docs/training.md", snippets.run(ROOT / "docs/own-task.md"))
    assert len(set(names["profits"].values())) == 3
    assert any(Path("events").glob("events.out.tfevents.*"))


def merged(config, change):
    both = {key: merged(config[key], value) for key, value in change.items() if isinstance(config.get(key), dict)}
    return {**config, **change, **both}


def test_the_yaml_of_the_training_page_trains():
    project, yaml = execution.prepare(random_walk(0, symbols=2, days=23), out="project").path, YAML(typ="safe")
    config = merged(yaml.load(project / "configs/opds.yml"), {"trainer": {"max_epoch": 1, "episode_per_collect": 32}})
    for snippet in snippets.blocks(ROOT / "docs/training.md"):
        if snippet.language == "yaml":
            config = merged(config, yaml.load(snippet.code))
    yaml.dump(config, project / "configs/opds.yml")

    assert execution.train(project).table["iterations"].tolist() == [1]

    import mlflow

    (run,) = mlflow.search_runs(experiment_names=["execution"], output_format="list")
    assert run.data.params["trainer/minibatches"] == "episodes" and run.data.params["env/concurrency"] == "1024"
