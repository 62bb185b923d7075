"""Imports point down one list, nothing imports in a circle, and only ``patches/`` changes other people's code."""

import ast
import re
import sys
from importlib import metadata

import pytest

from tests.processes import ROOT

PACKAGE = "qlib_rl_compat"
LAYERS = [
    *("__main__", "cli", "execution", "execution.workflows", "execution.reporting", "execution.project"),
    *("execution.market", "", "activation", "patches", "engine", "tracking"),
    *("training", "policies", "envs", "provenance", "extras", "files", "attributes", "stack"),
]
SOURCES = {
    ".".join(path.relative_to(ROOT / PACKAGE).with_suffix("").parts).replace("__init__", "").strip("."): path
    for path in (ROOT / PACKAGE).rglob("*.py")
}
pytestmark = pytest.mark.one_stack


def layer(module):
    return max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len)


def imported_names(tree):
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            continue
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        yield from imported_names(node)


NAMES = {module: set(imported_names(ast.parse(path.read_bytes()))) for module, path in SOURCES.items()}


def own_imports(module):
    names = [name[len(PACKAGE) + 1 :] for name in NAMES[module] if name.partition(".")[0] == PACKAGE]
    return {name if name in SOURCES else name.rpartition(".")[0] for name in names if name != "__version__"} - {module}


def test_imports_point_down():
    edges = [(module, other) for module in SOURCES for other in own_imports(module)]
    assert [edge for edge in edges if LAYERS.index(layer(edge[0])) > LAYERS.index(layer(edge[1]))] == []
    assert [edge for edge in edges if edge[0].startswith("execution") and edge[1].startswith("patches")] == []
    market = [module for module in SOURCES if layer(module) == "execution.market"]
    assert market
    assert [name for module in market for name in NAMES[module] if name.startswith(("qlib.rl", "tianshou"))] == []


def test_no_module_names_a_higher_one_in_a_string():
    for module, path in SOURCES.items():
        texts = [node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)]
        named = [text[len(PACKAGE) + 1 :] for text in texts if re.fullmatch(rf"{PACKAGE}(\.\w+)+", str(text))]
        assert [
            name for name in named if name in SOURCES and LAYERS.index(layer(name)) < LAYERS.index(layer(module))
        ] == [], module


def test_no_imports_form_a_circle():
    waiting = {module: own_imports(module) for module in SOURCES}
    while free := [module for module, needs in waiting.items() if not needs & set(waiting)]:
        waiting = {module: needs for module, needs in waiting.items() if module not in free}
    assert waiting == {}


def test_only_patches_patch_and_only_stack_reads_versions():
    changers = {layer(module) for module in SOURCES if "patches._changes" in own_imports(module)}
    assert changers == {"activation", "patches"}
    assert [module for module in SOURCES if any(name.startswith("packaging") for name in NAMES[module])] == ["stack"]


@pytest.mark.skipif(not hasattr(sys, "stdlib_module_names"), reason="Python 3.10 added the list of its own modules")
def test_every_library_that_is_imported_is_declared():
    project = (ROOT / "pyproject.toml").read_text("utf-8").partition("dependencies = [")[2].partition("test = [")[0]
    declared = {name.lower().replace("-", "_") for name in re.findall(r'"([\w.-]+)', project)}
    providers = metadata.packages_distributions()
    libraries = {name.partition(".")[0] for names in NAMES.values() for name in names} - {*sys.stdlib_module_names}
    # gym_notices is gym's own dependency, and is only patched.
    for library in libraries - {PACKAGE, "gym_notices"}:
        assert declared & {name.lower().replace("-", "_") for name in providers.get(library, [library])}, library
