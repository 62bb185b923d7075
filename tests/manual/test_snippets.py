"""The runner of the manual's snippets notices a page that is wrong."""

from pathlib import Path

import pytest

from tests.manual import snippets

pytestmark = pytest.mark.one_stack


def page(*parts):
    Path("page.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    return Path("page.md").resolve()


def fenced(language, code, note=None):
    return (f"<!-- {note} -->\n" if note else "") + f"```{language}\n{code}\n```"


def test_blocks_share_names_and_files():
    written = page(
        fenced("python", "print(6 * 7)", "file: folder/answer.py"),
        fenced("sh", "cd folder\npython answer.py  # a comment"),
        fenced("text", "42"),
        fenced("python", "total = given + 1"),
        fenced("python", "print('total', total, 'and more')"),
        "It prints:",
        fenced("text", "total   3 ..."),
        fenced("python", "1 / 0", "not run: it fails"),
    )
    assert snippets.run(written, {"given": 2})["total"] == 3
    assert snippets.unchecked(written) == []
    assert Path.cwd() == written.parent


@pytest.mark.parametrize("shown", ["1 3", "1", "2 ...", "... 1"])
def test_other_output_fails(shown):
    with pytest.raises(AssertionError, match=r"page\.md, line 2 printed"):
        snippets.run(page(fenced("python", "print(1, 2)"), fenced("text", shown)))


def test_an_error_is_compared():
    snippets.run(page(fenced("python", "1 / 0", "fails"), fenced("text", "ZeroDivisionError: ...")))
    with pytest.raises(AssertionError, match="printed"):
        snippets.run(page(fenced("python", "[][0]", "fails"), fenced("text", "ZeroDivisionError: ...")))


@pytest.mark.parametrize(
    "parts",
    [
        [fenced("python", "print(1)")],
        [fenced("python", "unused = 1")],
        [fenced("python", "print(1)"), fenced("text", "...")],
        [fenced("sh", "python -V"), "## Another subject", fenced("text", "Python ...")],
    ],
)
def test_a_snippet_with_no_check_is_named(parts):
    assert snippets.unchecked(page(*parts)) == ["page.md, line 2"]
