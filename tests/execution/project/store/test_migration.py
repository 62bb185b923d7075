"""Earlier formats take today's shape with the figures that they stored, and damaged files are named."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.project.store.results import read_result
from qlib_rl_compat.execution.project.store.runs import Run

HERE = Path(__file__).parents[1]
RUN = "runs/opds/seed-1"


def opened(project):
    return folder.read_manifest(project), folder.read_reading(project), read_result(Run(project, "opds", 1))


@pytest.mark.parametrize(
    ("sample", "baselines"), [("format_1", ["twap"]), ("format_2", ["vwap", "twap", "almgren_chriss", "static"])]
)
def test_stored_figures_stay_and_the_score_is_the_net_pa(sample, baselines):
    manifest, _, result = opened(HERE / sample)
    stored = pd.read_csv(HERE / sample / RUN / "test.csv", dtype={"symbol": str})
    pd.testing.assert_frame_equal(result.test[list(stored)], stored, check_exact=True)
    assert [each["name"] for each in result.record["baselines"]] == baselines
    for prefix in ("", *(f"{name}_" for name in baselines)):
        assert result.test[f"{prefix}score"].equals(result.test[f"{prefix}net_pa"])
        assert result.test[f"{prefix}penalty_bp"].abs().max() < 1e-9  # Every order was filled.
    assert not {"tracking_bp", "value", "size"} & set(result.test)
    assert (result.record["objective"], result.record["splits"]) == ("cost", manifest["splits"])


def test_format_1_had_no_costs_signals_or_validation_table():
    manifest, reading, result = opened(HERE / "format_1")
    assert (manifest["signals"], manifest["clock_shift"], manifest["exchange"], reading) == ([], 0, None, {})
    assert result.test["net_pa"].equals(result.test["pa"] * result.test["ffr"])
    assert result.valid is None and result.valid_score == result.record["best"]["val/pa"]
    assert all(each["net_pa"] == each["pa"] * each["ffr"] for each in result.record["examples"])


def test_a_run_of_format_1_on_other_orders_than_the_projects_is_whole():
    project = Path(shutil.copytree(HERE / "format_1", "p"))
    orders, table = project / "data/orders/test/orders.pkl", project / RUN / "test.csv"
    pd.read_pickle(orders)[:3].to_pickle(orders)
    table.write_bytes(b"".join(table.read_bytes().splitlines(True)[:4]))
    assert len(opened(project)[2].test) == 3


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "without its last bytes": lambda data: data[:-3],
    "without its last line": lambda data: b"".join(data.splitlines(True)[:-1]),
    "with a line twice": lambda data: data + data.splitlines(True)[-1],
    "of another kind": lambda data: json.dumps({"format": 2}).encode() + b"\n",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        f"format_1/{RUN}/test.csv",
        "format_2/project.json",
        *(f"format_2/{RUN}/{name}" for name in ("test.csv", "valid.csv", "result.json", "config.json")),
    ],
)
def test_a_damaged_file_is_named(name, damage):
    sample, path = name.partition("/")[0], Path(name)
    shutil.copytree(HERE / sample, sample)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        opened(Path(sample))


@pytest.mark.parametrize("name", ["reading.json", f"{RUN}/test.csv", f"{RUN}/valid.csv", f"{RUN}/config.json"])
def test_a_missing_file_is_named(name):
    Path(shutil.copytree(HERE / "format_2", "p"), name).unlink()
    with pytest.raises(ValueError, match=f"{Path(name).name} .*is missing"):
        opened(Path("p"))
