import re
import sys
import warnings

import pytest

from qlib_rl_compat import stack
from qlib_rl_compat.activation import diagnosis, switch
from qlib_rl_compat.activation.table import NEEDED_BY_LOAD, NEEDED_BY_WORKFLOW, PATCHES
from tests.processes import ROOT

pytestmark = pytest.mark.core


def test_every_patch_that_this_stack_needs_is_applied():
    report = diagnosis.diagnose()
    assert report["problems"] == []
    unexplained = [
        patch["name"]
        for patch in report["patches"]
        if patch["state"] != "applied" and not patch["detail"].startswith("not needed")
    ]
    assert unexplained in ([], ["example_pickles"])  # that one is for Qlib's main branch


def test_rows_are_well_formed_and_documented():
    names = [patch.name for patch in PATCHES]
    assert len(set(names)) == len(names)
    assert all(patch.kind in switch.KINDS and set(patch.needs) <= set(names) for patch in PATCHES)
    assert set(NEEDED_BY_LOAD) <= set(NEEDED_BY_WORKFLOW) <= set(names)
    listed = re.findall(r"^\| `(\w+)` \| (\w+) \|.*\| ([^|]+) \|$", (ROOT / "docs/patches.md").read_text("utf-8"), re.M)
    assert listed == [(patch.name, patch.kind, patch.reason) for patch in PATCHES], "run scripts/list_patches.py"


def test_an_unknown_release_gets_the_newest_adapter_and_one_warning(monkeypatch):
    monkeypatch.setattr(stack, "version", lambda name: "3.0.0rc1")
    stack.warn_if_unknown.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        stack.warn_if_unknown()
        stack.warn_if_unknown()
    assert len(caught) == 1
    assert "tianshou 3.0.0rc1 is newer" in str(caught[0].message)
    assert stack.has.__wrapped__("algorithms")


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    from tests import task

    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match='pip install "ray'):
        task.play(task.games(2), "ray")


@pytest.mark.skipif(stack.has("algorithms") or not stack.has("keyword_policies"), reason="the list is of tianshou 1")
def test_the_manual_names_every_class_that_is_changed_on_tianshou_1():
    owners = {name.split(".")[-2] for name in diagnosis.diagnose()["changes"] if name.startswith("tianshou.")}
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/patches.md").read_text("utf-8").partition("## The patches")[0]))
    assert {owner for owner in owners if owner[0].isupper()} - named == set()
