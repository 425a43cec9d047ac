"""Four child processes stream small tuples to their parent."""

from bench.workloads.processes._streams import Stream, create_stream_workload

workload = create_stream_workload(
    "Process queue, four producers",
    Stream(lambda: (7, "sensor", 0.5), 40, 1000, producer_count=4),
    size=100_000,
    target=1,
)
