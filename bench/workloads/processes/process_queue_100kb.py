"""A child process streams 100 KB byte strings to its parent."""

from bench.workloads.processes._streams import Stream, create_stream_workload

workload = create_stream_workload(
    "Process queue, 100 KB items", Stream(lambda: b"x" * 100_000, 100_000, 32), size=4000, target=1
)
