"""Generated programs give the values that stock Qlib gave."""

import multiprocessing
import sys
from pathlib import Path

import pytest
import tianshou

from qlib_rl_compat.activation.table import PATCHES
from tests.judge import recording
from tests.judge.comparison import first_of_each, judge
from tests.judge.families import FAMILIES
from tests.judge.intended import INTENDED
from tests.judge.side import Side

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
        ("crash", "toy task", {}, "ZeroDivisionError"),
    ],
)
def test_judge_notices_a_fault(patched, fault, family, choices, noticed):
    seed = seeds_of(family, **choices)[0]
    [ours] = patched.run([{**recording.job(family, seed), "fault": fault}])
    assert any(noticed in str(difference) for difference in judge(RECORDED[family][seed], ours)[0])


def test_an_intended_difference_excuses_nothing_beside_it():
    def outcome(states):
        return {"error": None, "facts": [], "values": {"test 0/states as they came": ["list", states]}}

    assert judge(outcome([2, 1, 1, 2]), outcome([1, 2])) == ([], {"dealt_states"})
    assert judge(outcome([2, 1]), outcome([1]))[0]
    assert judge(outcome([2, 1]), outcome([1, 2, 2]))[0]


def test_intended_differences_name_rows_of_the_table():
    assert {row.name for row in INTENDED} - {patch.name for patch in PATCHES} == set()


def test_programs_import_nothing_of_this_package():
    sources = list(Path(__file__).parent.glob("*/*.py"))
    assert sources
    assert [
        file.name for file in sources if "import qlib_rl" in file.read_text() or "from qlib_rl" in file.read_text()
    ] == []
