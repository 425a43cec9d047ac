"""A child process streams 1 KB byte strings to its parent."""

from bench.workloads.processes._streams import Stream, create_stream_workload

workload = create_stream_workload(
    "Process queue, 1 KB items", Stream(lambda: b"x" * 1000, 1000, 1000), size=50_000, target=1
)
