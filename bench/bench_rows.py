"""One pytest-benchmark case per row. It records ccrcore's samples; its setup samples the peers."""

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from bench.growth.rows import OPERATIONS, measure_operation
from bench.harness.groups import create_main_rows, create_scaling_rows
from bench.harness.report import add_to_report, serialize_row
from bench.harness.row import Row
from bench.wide import cases
from bench.wide.rows import measure_case

CASES = [
    pytest.param(row, id=row.name, marks=getattr(pytest.mark, row.group))
    for row in (*create_main_rows(), *create_scaling_rows())
]


class ReportedClock:
    """A clock that advances by each sample's measurement, which excludes process start-up.

    `--benchmark-save` and `--benchmark-compare` therefore see the measurement, as nanoseconds.
    """

    def __init__(self) -> None:
        self.seconds = 0.0

    def get_time(self) -> float:
        return self.seconds


CLOCK = ReportedClock()


@pytest.mark.benchmark(timer=CLOCK.get_time)
@pytest.mark.parametrize("row", CASES)
def bench_row(row: Row, benchmark: BenchmarkFixture, rounds: int, measured_rows: list[Row]) -> None:
    def sample_subject() -> None:
        row.subject.take_sample()
        if not row.subject.failure:
            CLOCK.seconds += row.subject.samples[-1] / 1e9

    benchmark.pedantic(sample_subject, setup=row.sample_peers, rounds=rounds)
    row.complete_samples(len(row.subject.samples))
    benchmark.extra_info.update(serialize_row(row))
    measured_rows.append(row)
    add_to_report([row])
    # A missed target does not fail: load from other processes can cause one.
    if row.subject.failure:
        benchmark.has_error = True
        pytest.fail(f"ccrcore: {row.subject.failure}\n{row.subject.detail}", pytrace=False)


@pytest.mark.wide
@pytest.mark.parametrize(("feature", "wait_mode"), cases.CASES)
def bench_wide(feature: str, wait_mode: str, measured_rows: list[Row]) -> None:
    record_rows(measure_case(feature, wait_mode), measured_rows)


@pytest.mark.growth
@pytest.mark.parametrize("operation", OPERATIONS)
def bench_growth(operation: str, measured_rows: list[Row]) -> None:
    record_rows(measure_operation(operation), measured_rows)


def record_rows(rows: list[Row], measured_rows: list[Row]) -> None:
    """Record `rows`, which were measured in one process and therefore fail together."""
    measured_rows += rows
    add_to_report(rows)
    if failure := rows[0].subject.failure:
        pytest.fail(f"{failure}\n{rows[0].subject.detail}", pytrace=False)
