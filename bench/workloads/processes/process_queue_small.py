"""A child process streams small tuples to its parent."""

from bench.workloads.processes._streams import Stream, create_stream_workload

workload = create_stream_workload(
    "Process queue, small tuples",
    Stream(lambda: (7, "sensor", 0.5), 40, 1000),
    size=100_000,
    target=3,
)
