"""The examples of the README and the manual run as written, and print the output that they show."""

import ast
import doctest
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import bandwise

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A fenced block, and the `output` block that follows it, if any.
BLOCK_PATTERN = r"^```{language}\n(.*?)^```$(?:\s*^```output\n(.*?)^```$)?"
COMMAND_PATTERN = r"^\$ (bandwise\b.*)\n((?:(?!\$ ).*\n)*)"


def find_blocks(page, language):
    """Return (code, expected output or None) pairs. Code is padded to its line in the page."""
    text = page.read_text(encoding="utf-8")
    matches = re.finditer(BLOCK_PATTERN.format(language=language), text, re.MULTILINE | re.DOTALL)
    return [("\n" * text.count("\n", 0, match.start(1)) + match[1], match[2]) for match in matches]


def find_commands(page):
    """Return (command line, the output shown below it) pairs."""
    blocks = find_blocks(page, "console")
    return [pair for code, _ in blocks for pair in re.findall(COMMAND_PATTERN, code, re.MULTILINE)]


def assert_output_matches(actual, expected, location):
    """Compare as doctest does: `...` matches any text, and runs of whitespace are equal."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, actual, flags), (
        f"{location} shows:\n{expected}\nbut the output is:\n{actual}"
    )


def run_python_examples(page, capsys):
    """Run the blocks in one namespace, and check each `# -> text` comment and `output` block."""
    namespace = {"__name__": "__main__"}
    for code, expected_output in find_blocks(page, "python"):
        lines, block_output = code.split("\n"), ""
        for statement in ast.parse(code, page).body:
            exec(compile(ast.Module([statement], []), page, "exec"), namespace)
            output = capsys.readouterr().out
            block_output += output
            source = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
            if comments := re.findall(r"# -> (.*)", source):
                assert_output_matches(output, "\n".join(comments), f"{page}:{statement.lineno}")
        if expected_output is not None:
            assert_output_matches(block_output, expected_output, f"{page}:{len(lines)}")


def run_commands(page):
    for command, expected_output in find_commands(page):
        arguments = [sys.executable, "-m", *shlex.split(command, comments=True)]
        result = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=False)
        assert result.returncode == 0, f"{command}\n{result.stderr}"
        if expected_output.strip():
            assert_output_matches(result.stdout, expected_output, f"{page}: {command}")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples(page, capsys):
    run_python_examples(page, capsys)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_commands(page)], ids=lambda page: page.name
)
def test_commands(page):
    run_commands(page)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1 + 1)  # -> 3\n```\n",
        "```python\nprint(1 + 1)\n```\n\n```output\n3\n```\n",
        "```console\n$ bandwise --version\n3\n```\n",
    ],
)
def test_wrong_output_is_detected(text, tmp_path, capsys):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(AssertionError, match="but the output is"):
        run_commands(page) if "console" in text else run_python_examples(page, capsys)


def test_readme_links_to_every_page():
    links = re.findall(r"\]\((docs/[\w-]+\.md)\)", PAGES[0].read_text(encoding="utf-8"))
    assert {ROOT / link for link in links} == set(PAGES[1:])


def test_reference_lists_every_public_function_and_density_member():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    members = [name for name in vars(bandwise.Density) if not name.startswith("_")]
    names = {*bandwise.__all__, *bandwise.lab.__all__, *members} - {"fit_notes"}
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", text)]
