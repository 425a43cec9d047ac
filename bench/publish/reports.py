"""Reads the reports, and matches their rows by name."""

import json
import re
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# One row from each report, or None where a report lacks it.
RowSeries = list[Json | None]


def read_reports(paths: list[Path]) -> list[Json]:
    """Read `paths`, newest Python first, with a free-threaded build after the regular one."""
    reports = [json.loads(path.read_text()) for path in paths]
    return sorted(
        reports, key=lambda report: (-_get_minor_version(report), get_python_label(report))
    )


def _get_minor_version(report: Json) -> int:
    return int(report["python"].split(".")[1])


def get_python_label(report: Json) -> str:
    """Return the report's minor Python version, such as 3.14t."""
    return re.sub(r"\.\d+[^.t]*(t?)$", r"\1", report["python"])


def collect_series(reports: list[Json], group: str) -> dict[str, RowSeries]:
    """Return the rows of `group` in all `reports`, by row name."""
    columns = [
        {row["name"]: row for row in report["rows"] if row["group"] == group} for report in reports
    ]
    names = sorted(set().union(*columns))
    return {name: [column.get(name) for column in columns] for name in names}


def get_title(series: RowSeries) -> str:
    return str(next(row["title"] for row in series if row))
