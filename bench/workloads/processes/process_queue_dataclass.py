"""A child process streams dataclass instances, which need pickle, to its parent."""

from dataclasses import dataclass

from bench.workloads.processes._streams import Stream, create_stream_workload


@dataclass
class Reading:
    number: int
    name: str
    value: float


workload = create_stream_workload(
    "Process queue, dataclasses",
    Stream(lambda: Reading(7, "sensor", 0.5), 150, 1000),
    size=40_000,
    target=1,
)
