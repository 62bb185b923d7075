"""What holds for the whole manual: its length, its links, its snippets' checks and its reference."""

import re

import pytest

import qlib_rl_compat
from benchmarks.random_walk import random_walk
from qlib_rl_compat import execution
from tests.manual import snippets
from tests.processes import ROOT

pytestmark = pytest.mark.one_stack

MOST_WORDS = 16_000
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*MANUAL, *sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", ROOT / "tests/judge/README.md"]
REFERENCE = ROOT / "docs/reference.md"
SOURCES = ("qlib_rl_compat", "benchmarks", "examples", "scripts", "tests")


def exists(target, folder):
    """Whether a path, and the heading after its ``#``, is there."""
    name, _, anchor = target.partition("#")
    if not (folder / name).exists():
        return False
    if not anchor:
        return True
    prose = re.sub(r"(?ms)^```.*?^```", "", (folder / name).read_text("utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_is_short():
    counted = [page for page in MANUAL if page.name not in ("reference.md", "patches.md")]
    words = {page.name: len(page.read_text("utf-8").split()) for page in counted}
    assert sum(words.values()) <= MOST_WORDS, words


def test_every_snippet_that_runs_has_its_result_checked():
    assert [place for page in PAGES for place in snippets.unchecked(page)] == []


def test_every_page_with_a_snippet_is_run():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/manual/test_*_pages.py"))
    with_snippets = [page.name for page in PAGES if any(snippet.runs for snippet in snippets.blocks(page))]
    assert with_snippets and [name for name in with_snippets if name not in tests] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8"))]
    assert len(links) > 50
    whole = [(page, page.name + link if link.startswith("#") else link) for page, link in links]
    assert [(page.name, link) for page, link in whole if not exists(link, page.parent)] == []


def test_the_pages_that_the_source_names_exist():
    files = [
        path for folder in SOURCES for kind in ("py", "j2", "ipynb") for path in (ROOT / folder).rglob(f"*.{kind}")
    ]
    pattern = r"\bdocs/[\w-]+\.md(?:#[\w-]+)?"
    named = [(path.name, page) for path in files for page in re.findall(pattern, path.read_text("utf-8"))]
    assert named and [(file, page) for file, page in named if not exists(page, ROOT)] == []


def test_the_readme_lists_every_page_and_the_examples_page_every_example():
    readme, examples = ((ROOT / name).read_text("utf-8") for name in ("README.md", "examples/README.md"))
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == ["index.md"]
    programs = [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*.ipynb")]
    assert [path.name for path in programs if f"({path.name})" not in examples] == []


def test_the_reference_has_every_public_name():
    page = REFERENCE.read_text("utf-8")
    from_docstrings = set(re.findall(r"(?m)^\.\. auto(?:class|function):: (\w+)", page))
    qlibs_own = set(re.findall(r"`(Finite\w*VectorEnv)`", page))
    assert {*qlib_rl_compat.__all__, *execution.__all__} - from_docstrings - qlibs_own == set()


def test_the_reference_explains_every_column():
    project = execution.prepare(random_walk(0, symbols=2, days=23), out="project").path
    trained = execution.train(project, changes={"trainer.max_epoch": 1, "trainer.episode_per_collect": 32})
    found = execution.report(project)
    columns = {*trained.table, *found.table, *found.baselines, *found.sides}
    assert columns - set(re.findall(r"`(\w+)`", REFERENCE.read_text("utf-8"))) == set()
