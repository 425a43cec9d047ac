"""The rows of a wide case: one per width and worker count, all measured in one process."""

from itertools import product

from bench.harness.row import Row
from bench.harness.sample_set import SampleError, SampleSet, run_sample
from bench.wide.cases import WIDTHS, WORKERS, get_peer_name


def measure_case(feature: str, wait_mode: str) -> list[Row]:
    rows = {}
    for width, workers in product(WIDTHS, WORKERS):
        name = f"wide-{feature}-{wait_mode}-{width}-{workers.replace(' ', '_')}"
        subject, peer = (
            SampleSet("ccrcore", feature, workers),
            SampleSet(get_peer_name(wait_mode), feature, "peer"),
        )
        rows[width, workers] = Row(
            name, f"{feature}, {wait_mode}", "ns", subject, 1, [peer], "wide"
        )
    try:
        measurements = run_sample("bench.wide.sample", feature, wait_mode)
    except SampleError as error:
        for row in rows.values():
            row.subject.failure, row.subject.detail = error.args
    else:
        for (width, _), row in rows.items():
            for sample_set in (row.subject, *row.peers):
                sample_set.samples = measurements[str(width)][sample_set.implementation]
    return list(rows.values())
