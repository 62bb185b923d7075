"""Run the snippets of a Markdown page as a reader would, and compare what they print with what the page shows.

A page's ``python`` and ``sh`` blocks run in order in the current folder, and the Python blocks share their names.
A ``text`` block that follows one, with at most one short paragraph between, is all that it prints on standard output.
There ``...`` stands for anything, and the amount of white space does not matter.

An HTML comment on the line before a block changes what happens to it:

``<!-- not run: REASON -->``
    The block is left out, as one that installs or downloads must be.
``<!-- file: PATH -->``
    The block, in any language, is written to that file for later blocks to use.
``<!-- fails -->``
    The block must fail. Its output then ends with the exception, or with a command's standard error.
"""

from __future__ import annotations

import ast
import contextlib
import io
import os
import re
import shlex
import sys
import traceback
import types
from dataclasses import dataclass
from pathlib import Path

import pytest

from qlib_rl_compat import cli
from tests.processes import python

LONGEST_PARAGRAPH_BEFORE_OUTPUT = 200

_BLOCK = re.compile(r"(?ms)^(?:<!-- (?P<note>[^\n]*?) -->\n+)?```(?P<language>[^\n]*)\n(?P<code>.*?)^```$")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.Assign)


@dataclass
class Snippet:
    """A fenced block, with the comment before it and the output after it."""

    page: Path
    line: int
    language: str
    code: str
    note: str = ""
    output: str | None = None

    def __str__(self):
        return f"{self.page.name}, line {self.line}"

    @property
    def file(self):
        """The path that the block is written to, or None."""
        return Path(self.note.partition(": ")[2]) if self.note.startswith("file: ") else None

    @property
    def runs(self):
        return self.language in ("python", "sh") and self.file is None and not self.note.startswith("not run: ")


def blocks(page: Path) -> list[Snippet]:
    """Every fenced block of the page, less those that are another's output."""
    text, found, end_of_last = page.read_text("utf-8"), [], 0
    for match in _BLOCK.finditer(text):
        between, end_of_last = text[end_of_last : match.start()].strip(), match.end()
        is_near = len(between) <= LONGEST_PARAGRAPH_BEFORE_OUTPUT and not re.search(r"\n\n|^#", between)
        if match["language"] == "text" and is_near and found and found[-1].runs and found[-1].output is None:
            found[-1].output = match["code"]
        else:
            line = text.count("\n", 0, match.start("code")) + 1
            found.append(Snippet(page, line, match["language"], match["code"], match["note"] or ""))
    return found


def matches(shown: str, printed: str) -> bool:
    parts = [r"\s+".join(map(re.escape, part.split())) for part in shown.split("...")]
    pattern = ".*".join(parts).replace("/", f"[/{re.escape(os.sep)}]")  # Windows prints its paths with backslashes
    return re.fullmatch(pattern, printed.strip(), re.DOTALL) is not None


def run(page: Path, names: dict | None = None) -> dict:
    """Run the page's snippets, with `names` already defined, and return the names that they leave."""
    # The reader's script is __main__, which is where pickle looks for its classes.
    script = types.ModuleType("__main__")
    vars(script).update(names or {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", script)
        patch.chdir(".")  # so that a page's `cd` is undone
        for snippet in blocks(page):
            if snippet.file is not None:
                snippet.file.parent.mkdir(parents=True, exist_ok=True)
                snippet.file.write_text(snippet.code, "utf-8")
            elif snippet.runs:
                printed = _run_python(snippet, script) if snippet.language == "python" else _run_shell(snippet, patch)
                assert snippet.output is None or matches(snippet.output, printed), f"{snippet} printed:\n{printed}"
    return vars(script)


def unchecked(page: Path) -> list[str]:
    """The places of the snippets that run with nothing to check their result.

    A snippet is checked by the output after it, or by an ``assert`` of its own. Python that only imports, defines and
    assigns has no result, and is checked by the later snippet that uses it.
    """
    running = [snippet for snippet in blocks(page) if snippet.runs]
    return [str(snippet) for number, snippet in enumerate(running) if not _is_checked(snippet, running[number + 1 :])]


def _is_checked(snippet, later):
    if snippet.output is not None:
        return bool(snippet.output.replace("...", "").strip())
    if snippet.language == "sh":
        return False
    tree = ast.parse(snippet.code)
    if any(isinstance(node, ast.Assert) for node in ast.walk(tree)):
        return True
    defined = {node.name for node in tree.body if isinstance(node, (ast.ClassDef, ast.FunctionDef))}
    defined |= {ast.get_source_segment(snippet.code, node.targets[0]) for node in tree.body if hasattr(node, "targets")}
    used_later = {word for other in later for word in re.findall(r"\w+", other.code)}
    return all(isinstance(node, _DEFINITIONS) for node in tree.body) and bool(defined & used_later)


def _run_python(snippet, script):
    # With the blank lines, a traceback points at the page's own line.
    code = compile("\n" * (snippet.line - 1) + snippet.code, str(snippet.page), "exec", dont_inherit=True)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if snippet.note == "fails":
            with pytest.raises(Exception) as raised:
                exec(code, vars(script))
            print(*traceback.format_exception_only(raised.type, raised.value), sep="")
        else:
            exec(code, vars(script))
    return printed.getvalue()


def _run_shell(snippet, patch):
    commands = [shlex.split(line, comments=True) for line in snippet.code.replace("\\\n", " ").splitlines()]
    printed = ""
    for words in filter(None, commands):
        status, output, errors = _run_command(words, patch)
        printed += output
        if status != 0:
            assert snippet.note == "fails", f"{snippet} failed:\n{output}{errors}"
            return printed + errors
    assert snippet.note != "fails", f"{snippet} did not fail"
    return printed


def _run_command(words, patch):
    """The exit status, standard output and standard error of `cd`, `qlib-rl-compat` or `python`."""
    variables = {}
    while "=" in words[0]:
        name, _, variables[name] = words.pop(0).partition("=")
    program, *arguments = words
    if program == "cd":
        patch.chdir(*arguments)
        return 0, "", ""
    if program == "qlib-rl-compat" and not variables:  # in this process, which has already imported torch and Qlib
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as errors:
            status = cli.main(arguments)
        return status, output.getvalue(), errors.getvalue()
    start = {"python": [], "qlib-rl-compat": ["-m", "qlib_rl_compat"]}[program]
    done = python(*start, *arguments, check=False, **variables)
    return done.returncode, done.stdout, done.stderr
