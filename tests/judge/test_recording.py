"""Generated programs give the values that stock Qlib gave."""

import multiprocessing
import re
import sys
from pathlib import Path

import pytest
import tianshou

from qlib_rl_compat.activation.table import PATCHES
from tests.judge import live, recording
from tests.judge.comparison import first_of_each, judge
from tests.judge.families import FAMILIES
from tests.judge.intended import INTENDED, ONLY_CURE_ERRORS
from tests.judge.listed import LISTED
from tests.judge.side import ROOT, Side

RECORDED = recording.load()


def seeds_of(family, **choices):
    return [seed for seed, stock in RECORDED[family].items() if choices.items() <= stock["choices"].items()]


@pytest.fixture(scope="module")
def patched():
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("The judge forks a process for each program, and this system cannot fork.")
    # Compiling takes longer than all these programs do. A live run compiles.
    with Side(sys.executable, NUMBA_DISABLE_JIT="1") as side:
        yield side


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_give_stock_values(patched, family):
    seeds, faults = FAMILIES[family].recorded, []
    for seed, ours in zip(seeds, patched.run([recording.job(family, seed) for seed in seeds])):
        stock = RECORDED[family][seed]
        if tianshou.__version__ == "0.4.8" and stock["choices"].get("clip_loss_grad"):
            assert "clip_loss_grad=True needs tianshou 0.4.9" in ours["error"]  # that release has no such loss
            continue
        is_whole = not (ours["error"] or ours["failures"])
        assert not is_whole or ours["choices"] == stock["choices"], "The generator changed: record again."
        faults += [f"seed {seed}: {difference}" for difference in first_of_each(judge(stock, ours)[0])]
    advice = f'See one with: python -m tests.judge show --stock PYTHON SEED --pin "family={family}"'
    assert not faults, "\n".join([*faults, advice])


@pytest.mark.parametrize(
    ("fault", "family", "choices", "noticed"),
    [
        ("rewards_off_by_a_millionth", "toy task", {"reward type": "float"}, "/rewards["),
        ("one_more_draw", "toy task", {"algorithm": "PPO", "plan": "fit"}, "next draws/random"),
        ("state_of_another_class", "simulator", {"states are kept": "as it is"}, "not Qlib's"),
        ("engine_exits", "library parts", {"acting": "categorical", "volume limit": 0.02}, "the engine was used"),
        ("engine_exits", "library parts", {"acting": "relative to TWAP", "volume limit": 0.02}, "the engine was used"),
        ("unfilled_orders_report_a_full_fill", "library parts", {"volume limit": 0.02}, "/metrics/ffr"),
        ("crash", "toy task", {}, "ZeroDivisionError"),
    ],
)
def test_judge_notices_a_fault(patched, fault, family, choices, noticed):
    seed = seeds_of(family, **choices)[0]
    [ours] = patched.run([{**recording.job(family, seed), "fault": fault}])
    assert any(noticed in str(difference) for difference in judge(RECORDED[family][seed], ours)[0])


def outcome(values=(), failures=(), release=(2, 1)):
    failures = {name: {"error": error} for name, error in dict(failures).items()}
    return {"error": None, "facts": [], "values": dict(values), "failures": failures, "tianshou": release}


def test_an_intended_difference_excuses_nothing_beside_it():
    def played(states):
        return outcome({"test 0/states as they came": ["list", states]})

    assert judge(played([2, 1, 1, 2]), played([1, 2])) == ([], {"dealt_states"})
    assert judge(played([2, 1]), played([1]))[0]
    assert judge(played([2, 1]), played([1, 2, 2]))[0]
    assert judge(played(3), played(4))[0]


def test_a_refusal_counts_only_if_it_names_the_fix_on_a_release_that_needs_it():
    attempt, refusal = "Qlib/asynchronous/options", 'TypeError: Use Collector, or pip install "tianshou<1".'
    stock = outcome({f"{attempt}/result": ["int", 1]})
    assert judge(stock, outcome(failures={attempt: refusal})) == ([], {"AsyncCollector"})
    assert judge(stock, outcome(failures={attempt: refusal}, release=(0, 5)))[0]
    assert judge(stock, outcome(failures={attempt: "TypeError: 'NoneType' object is not subscriptable"}))[0]
    assert judge(stock, outcome({f"{attempt}/result": ["int", 2]}))[0]


def test_listed_differences_stand_in_the_manual():
    manual = (ROOT / "docs/compatibility.md").read_text(encoding="utf-8").lower()
    assert [entry.name for entry in LISTED if entry.name.lower() not in manual] == []


def test_a_live_run_prints_its_counts_when_a_side_breaks(capsys):
    class Breaking:
        answers = 2

        def run(self, jobs):
            self.answers -= 1
            if self.answers < 0:
                raise RuntimeError("no server")
            return [outcome() for _ in jobs]

    with pytest.raises(RuntimeError, match="no server"):
        live.compare_for(Breaking(), Breaking(), minutes=1, first_seed=0, pins={})
    assert f"all: {live.BATCH} same" in capsys.readouterr().out


def test_intended_differences_name_rows_of_the_table():
    assert {row.name for row in INTENDED} - {patch.name for patch in PATCHES} == set()


def test_every_repair_is_an_intended_difference_or_only_cures_errors():
    repairs = {patch.name for patch in PATCHES if patch.kind == "repair"}
    assert repairs - {row.name for row in INTENDED} == ONLY_CURE_ERRORS


def test_the_manual_lists_the_intended_differences_and_their_switches():
    manual = (ROOT / "docs/compatibility.md").read_text(encoding="utf-8")
    _, *listed = re.findall(r"(?m)^\| (.+) \| .+ \| .+ \| (.+) \|$", manual)
    assert [what for what, _ in listed] == [row.what for row in INTENDED]
    patches = {patch.name: patch for patch in PATCHES}
    for (_, switch), row in zip(listed, INTENDED):
        names = re.findall(r"-(\w+)", switch)
        assert row.name in names or (switch == "None" and patches[row.name].vital), row.what
        assert set(names) <= set(patches)


def test_programs_import_nothing_of_this_package():
    sources = list(Path(__file__).parent.glob("*/*.py"))
    assert sources
    assert [
        file.name for file in sources if "import qlib_rl" in file.read_text() or "from qlib_rl" in file.read_text()
    ] == []
