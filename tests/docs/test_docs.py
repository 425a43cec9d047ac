"""Every `python` block in the README and docs/ is a complete program that runs without errors.

A `text` block that directly follows a `python` block is its expected output.
"""

import re

import pytest
from support import TESTS, run_python

import ccrcore as ccr
import ccrcore.io

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM_PATTERN = re.compile(
    r"^```python\n(?P<source>.*?)^```\n(\n```text\n(?P<output>.*?)^```$)?", re.DOTALL | re.MULTILINE
)


def list_programs():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in PROGRAM_PATTERN.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(block["source"], block["output"], id=f"{page.name}:{line}")


@pytest.mark.parametrize(("source", "expected_output"), list(list_programs()))
def test_a_code_block_runs_and_prints_the_documented_output(
    source, expected_output, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    program = tmp_path / "program.py"
    program.write_text(source, encoding="utf-8")
    process = run_python(program)
    assert process.stderr == ""
    if expected_output is not None:
        assert process.stdout == expected_output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_python_block_matches_the_program_pattern(page):
    text = page.read_text(encoding="utf-8")
    assert len(re.findall(r"(?i)(?:```|~~~) *py", text)) == len(PROGRAM_PATTERN.findall(text))


def test_the_manual_mentions_every_public_name():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES[1:])
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    names = {*ccr.__all__, *ccr.io.__all__}
    for value in [getattr(ccr, name) for name in ccr.__all__]:
        if isinstance(value, type) and not issubclass(value, BaseException):
            names |= {name for name in dir(value) if not name.startswith("_")}
    assert names - mentioned == set()
