"""Collects the measured rows, and reports them when the run ends."""

import pytest

from bench.harness.report import REPORT_PATH
from bench.harness.row import Row
from bench.harness.table import render_table

MEASURED_ROWS = pytest.StashKey[list[Row]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--rounds", type=int, default=5, help="samples per implementation (default: 5)"
    )


@pytest.fixture
def rounds(pytestconfig: pytest.Config) -> int:
    return int(pytestconfig.getoption("rounds"))


@pytest.fixture
def measured_rows(pytestconfig: pytest.Config) -> list[Row]:
    return pytestconfig.stash.setdefault(MEASURED_ROWS, [])


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if rows := config.stash.get(MEASURED_ROWS, []):
        for group in dict.fromkeys(row.group for row in rows):
            terminalreporter.section(f"ccrcore against its peers: {group}")
            for line in render_table([row for row in rows if row.group == group]):
                terminalreporter.line(line)
        terminalreporter.line(f"As JSON: {REPORT_PATH}")
