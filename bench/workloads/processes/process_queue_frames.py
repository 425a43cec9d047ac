"""A child process streams 1080p RGB frames to its parent."""

from typing import Any

from bench.workloads.processes._streams import Stream, create_stream_workload


def create_frame() -> Any:
    import numpy

    return numpy.full((1080, 1920, 3), 7, numpy.uint8)


workload = create_stream_workload(
    "Process queue, 6 MB NumPy frames",
    Stream(create_frame, 1080 * 1920 * 3, 4, is_array=True),
    size=150,
    target=1.5,
)
