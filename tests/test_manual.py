"""The manual's snippets run as they are written, and its links and its reference hold."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

import qlib_rl_compat
from benchmarks.random_walk import random_walk
from qlib_rl_compat import cli, execution
from qlib_rl_compat.execution.project.config import generated
from tests import task
from tests.processes import ROOT, python

pytestmark = pytest.mark.one_stack

PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
# These install, download or run the tests and benchmarks themselves, or need files from Qlib's repository.
NOT_RUN = r"-m pip |python scripts/|git clone |-m nbconvert |-m benchmarks|example-orders|exp_configs/"


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGES[page].read_text("utf-8"))


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    monkeypatch.setitem(generated.SCHEDULES_WITH_COSTS, "opds", (6, 32, 0.003))


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the snippets take a reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(generated.SCHEDULES_WITH_COSTS, "opds", (6, 32, 0.003))
        execution.train(execution.prepare(sample=True, out=folder / "demo").path)
    bars = pd.read_csv(folder / "demo/data/sample_bars.csv", parse_dates=["datetime"]).query("symbol <= 'SYN2'")
    month = bars[bars["datetime"] < "2024-02"]
    month.to_csv(folder / "bars.csv", index=False)
    month.assign(datetime=month["datetime"] + pd.Timedelta(245, "D")).to_csv(folder / "next_month.csv", index=False)
    (folder / "bars").mkdir()
    apple = random_walk(0, symbols=1, days=23, minutes=range(570, 960, 5)).drop(columns="symbol")
    apple.assign(datetime=apple["datetime"] + pd.Timedelta(749, "D")).to_csv(folder / "bars/AAPL_5min.csv", index=False)
    (folder / "orders.csv").write_text("date,symbol,amount,direction\n2024-09-10,SYN1,500,buy\n")
    for name in ("script.py", "train.py"):
        (folder / name).write_text("import qlib.rl.trainer\n")
    return folder


def run_command(line, monkeypatch):
    words = shlex.split(line, comments=True)
    variables = dict([words.pop(0).split("=")]) if "=" in words[0] else {}
    if words[0] == "cd":
        monkeypatch.chdir(words[1])
    elif words[0] == "qlib-rl-compat":
        assert cli.main(words[1:]) == 0, line
    else:
        assert words[0] == "python", line
        python(*words[1:], **variables)


def known_names():
    parts = {"state_interpreter": task.Observer(), "action_interpreter": task.Chooser(), "reward": task.Pay()}
    return {"simulator_fn": task.Lamps, "initial_states": task.games(2), **parts}


def snippets(page):
    for language, text in blocks(page):
        if language == "sh":
            yield from ((language, line) for line in text.splitlines() if not re.search(NOT_RUN, line))
        elif language == "python":
            yield language, text


@pytest.mark.parametrize("page", [page for page in PAGES if any(snippets(page))])
def test_snippets(page, readers_files, monkeypatch):
    makes_demo = any("--out demo" in text for _, text in snippets(page))
    shutil.copytree(readers_files, "work", ignore=shutil.ignore_patterns(*["demo"] * makes_demo))
    monkeypatch.chdir("work")
    names = known_names()
    for language, text in snippets(page):
        if language == "sh":
            run_command(text, monkeypatch)
        else:
            exec(compile(text, page, "exec"), names)


def merged(config, change):
    both = {key: merged(config[key], value) for key, value in change.items() if isinstance(config.get(key), dict)}
    return {**config, **change, **both}


@pytest.mark.parametrize("text", [text for page in PAGES for language, text in blocks(page) if language == "yaml"])
def test_yaml_trains(text, readers_files):
    project, yaml = execution.prepare(readers_files / "bars.csv", out="p").path, YAML(typ="safe")
    path = project / "configs/opds.yml"
    yaml.dump(merged(yaml.load(path), merged(yaml.load(text), {"trainer": {"max_epoch": 1}})), path)
    assert execution.train(project).table["iterations"].tolist() == [1]


def test_the_orders_file_is_read(readers_files):
    (text,) = [text for language, text in blocks("input.md") if language == "csv"]
    Path("orders.csv").write_text(text + "2024-01-17,000001,1,buy,,\n")
    bars = pd.read_csv(readers_files / "bars.csv").replace({"SYN1": "000001"})
    assert "a window of the day for 1 order" in str(execution.prepare(bars, orders="orders.csv", out="p"))


def test_links_lead_somewhere():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (path, target)
        for path in (*PAGES.values(), ROOT / "examples/README.md")
        for target in re.findall(r"\]\((?!http)(.*?)\)", path.read_text("utf-8"))
    ]
    assert len(links) > 50
    for path, target in links:
        name, _, anchor = target.partition("#")
        linked = path.parent / name if name else path
        assert linked.exists() and (not anchor or anchor in anchors(linked)), (path.name, target)


def as_documented(function):
    signature = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"{function.__name__}{bare}".replace("'", '"')


def test_the_reference_shows_true_signatures(readers_files):
    page = " ".join(PAGES["api.md"].read_text("utf-8").split())
    policy = execution.load(readers_files / "demo")
    functions = [getattr(home, name) for home in (qlib_rl_compat, execution) for name in home.__all__ if name.islower()]
    functions += [qlib_rl_compat.ProgressBar, policy.next_amount, policy.schedule, policy.strategy]
    assert [signature for signature in map(as_documented, functions) if signature not in page] == []


def test_the_reference_names_everything(readers_files):
    words = set(re.findall(r"\w+", PAGES["api.md"].read_text("utf-8")))
    policy, found = execution.load(readers_files / "demo"), execution.report(readers_files / "demo")
    names = [*qlib_rl_compat.__all__, *execution.__all__, *found.table, *found.baselines, *found.sides]
    names += [name for thing in (policy, found) for name in dir(thing) if not name.startswith("_")]
    assert set(names) - words == set()
