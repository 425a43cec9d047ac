"""The rows of an operation: one per waiter kind, all measured in one process."""

from bench.growth import operations, waits  # noqa: F401 (they register OPERATIONS)
from bench.growth.registry import OPERATIONS
from bench.harness.row import Row
from bench.harness.sample_set import SampleError, SampleSet, run_sample

__all__ = ["OPERATIONS", "SCALE_FACTOR", "create_rows", "measure_operation"]

SCALE_FACTOR = 10
# The minimum ratio of the unit cost at N to that at 10 N. A quadratic operation tends to 0.1.
GROWTH_TARGET = 1 / 3


def create_rows(name: str) -> dict[str, Row]:
    """Return the rows of operation `name`, by waiter kind."""
    operation = OPERATIONS[name]
    return {
        kind: Row(
            name=f"growth-{name}-{kind}".rstrip("-"),
            title=f"{operation.title}: {kind}" if kind else operation.title,
            unit="ns",
            subject=SampleSet("ccrcore", name, kind),
            target=GROWTH_TARGET,
            peers=[SampleSet(f"N = {variant.base_count:,}", name, kind)],
            group="growth",
        )
        for kind, variant in operation.variants.items()
    }


def measure_operation(name: str) -> list[Row]:
    rows = create_rows(name)
    try:
        measurements = run_sample("bench.growth.sample", name)
    except SampleError as error:
        for row in rows.values():
            row.subject.failure, row.subject.detail = error.args
    else:
        for kind, row in rows.items():
            row.peers[0].samples, row.subject.samples = measurements[kind]
    return list(rows.values())
