"""Writes the measured rows as JSON, with all samples and a description of the machine."""

import json
import os
import platform
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

from bench.growth.rows import OPERATIONS
from bench.harness.groups import FREE_THREADED, create_main_rows, create_scaling_rows
from bench.harness.row import Row
from bench.harness.runtimes import RUNTIMES
from bench.harness.sample_set import ROOT, SampleSet
from bench.wide.cases import MULTIPLICITY

INTERPRETER = platform.python_version() + ("t" if FREE_THREADED else "")
REPORT_DIRECTORY = ROOT / "build" / "bench"
REPORT_PATH = REPORT_DIRECTORY / f"{INTERPRETER}.json"


def add_to_report(rows: list[Row]) -> None:
    """Merge `rows` into the report, and remove stored rows that the benchmark no longer defines."""
    stored_rows = json.loads(REPORT_PATH.read_text())["rows"] if REPORT_PATH.exists() else []
    defined_keys = {(row.group, row.name) for row in (*create_main_rows(), *create_scaling_rows())}
    retained_rows = [
        row
        for row in stored_rows
        if (row.get("group"), row["name"]) in defined_keys
        or (row.get("group") == "wide" and row["workload"] in MULTIPLICITY)
        or (row.get("group") == "growth" and row["workload"] in OPERATIONS)
    ]
    merged = {
        (row["group"], row["name"]): row for row in (*retained_rows, *map(serialize_row, rows))
    }
    report = {
        "python": INTERPRETER,
        "platform": platform.platform(),
        "cpus": os.process_cpu_count(),
        "versions": _get_versions(),
        "rows": list(merged.values()),
    }
    REPORT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    temporary_path = REPORT_PATH.with_suffix(".tmp")  # the rename makes the update atomic
    temporary_path.write_text(json.dumps(report, indent=2) + "\n")
    temporary_path.replace(REPORT_PATH)


def serialize_row(row: Row) -> dict[str, Any]:
    fastest, like_for_like = row.fastest_peer, row.like_for_like_peer
    return {
        "name": row.name,
        "group": row.group,
        "workload": row.subject.workload,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "title": row.title,
        "unit": row.unit,
        "fastest_peer": fastest.label if fastest else None,
        "ratio": row.ratio,
        "like_for_like_peer": like_for_like.label if like_for_like else None,
        "like_for_like_ratio": row.compute_ratio(like_for_like),
        "go": _serialize_sample_set(row.go) if row.go else None,
        "go_ratio": row.compute_ratio(row.go),
        "floor": _serialize_sample_set(row.lower_bound) if row.lower_bound else None,
        "ratio_at_floor": row.ratio_at_lower_bound,
        "target" if row.peers else "limit": row.target,
        "verdict": row.verdict,
        "ccrcore": _serialize_sample_set(row.subject),
        "peers": {peer.label: _serialize_sample_set(peer) for peer in row.peers},
    }


def _serialize_sample_set(sample_set: SampleSet) -> dict[str, Any]:
    if sample_set.failure:
        return {"failure": sample_set.failure, "detail": sample_set.detail}
    return {"median": sample_set.median, "samples": sample_set.samples, "sizes": sample_set.sizes}


@cache
def _get_versions() -> dict[str, str]:
    libraries = {runtime.module for runtime in RUNTIMES.values()} | {"faster-fifo", "pyzmq"}
    return {
        package.name: package.version
        for package in metadata.distributions()
        if package.name in libraries
    }
