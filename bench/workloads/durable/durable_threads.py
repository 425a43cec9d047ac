"""Sixteen threads each send a message, receive one and commit, with fsync on."""

from functools import partial

from bench.meter import Meter
from bench.workload import Speedup, Workload, sum_below
from bench.workloads._durable import add_peers, ccrcore_ends, take_turns

THREADS = 16

workload = Workload(
    "Durable, from 16 threads",
    size=800,
    answer=sum_below,
    speedup=Speedup(3, 3),
    uses_workers=False,
)
add_peers(workload, partial(take_turns, threads=THREADS))


@workload.side("ccrcore")
def with_queue(size: int, meter: Meter) -> int:
    with ccrcore_ends() as ends:
        return take_turns(ends, size, meter, THREADS)
