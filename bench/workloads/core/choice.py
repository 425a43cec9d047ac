"""A producer posts to four ports round-robin, and waits for an acknowledgement after each post.

A peer can race four reads, or merge the queues with four forwarding tasks. Unlike a choice, both
remove items from the queues that lose, but with one item in flight the result is the same.
`tonio.select` is omitted: it hangs on four channel reads in this workload.
"""

from collections.abc import Generator
from typing import Any

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS, TONIO
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.core._go import add_go_implementation

workload = Workload(
    "Choice over four ports, acknowledged",
    size=None,
    # An acknowledgement is the item plus the index of the port that it came from.
    expected_result=lambda size: sum_range(size) + 6 * (size // 4) + sum_range(size % 4),
    speedup=Speedup(14, 12),
)
add_go_implementation(workload, "choice")


@workload.add_implementation("ccrcore")
async def run_with_choice(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    ports: list[ccr.Port[int]] = [ccr.Port() for _ in range(4)]
    acks: ccr.Port[int] = ccr.Port()

    async def choose() -> None:
        for _ in range(size):
            index, item = await ccr.choice(*ports)
            acks.post(index + item)

    total = 0
    with meter.measure_time(size):
        chooser = ccr.spawn(choose)
        for item in range(size):
            ports[item % 4].post(item)
            total += await acks
        await chooser
    return total


@workload.add_implementation(*LOOPS, idiom="wait", like_for_like=True)
async def run_with_asyncio_wait(size: int, meter: Meter) -> int:
    import asyncio

    queues: list[asyncio.Queue[int]] = [asyncio.Queue() for _ in range(4)]
    acks: asyncio.Queue[int] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    # Only the completed read is restarted: cancelling the other three would cost far more.
    reads = {asyncio.create_task(queue.get()): index for index, queue in enumerate(queues)}

    async def choose() -> None:
        for _ in range(size):
            (read,), _ = await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
            index = reads.pop(read)
            reads[asyncio.Task(queues[index].get(), loop=loop, eager_start=True)] = index
            acks.put_nowait(index + read.result())

    total = 0
    with meter.measure_time(size):
        chooser = asyncio.create_task(choose())
        for item in range(size):
            queues[item % 4].put_nowait(item)
            total += await acks.get()
        await chooser
    for read in reads:
        read.cancel()
    await asyncio.wait(reads)
    return total


@workload.add_implementation(*LOOPS, idiom="merge")
async def run_with_asyncio_merge(size: int, meter: Meter) -> int:
    import asyncio

    queues: list[asyncio.Queue[int]] = [asyncio.Queue() for _ in range(4)]
    merged: asyncio.Queue[tuple[int, int]] = asyncio.Queue()
    acks: asyncio.Queue[int] = asyncio.Queue()

    async def forward(index: int, queue: asyncio.Queue[int]) -> None:
        for _ in range(index, size, 4):
            merged.put_nowait((index, await queue.get()))

    async def choose() -> None:
        for _ in range(size):
            index, item = await merged.get()
            acks.put_nowait(index + item)

    total = 0
    with meter.measure_time(size):
        tasks = asyncio.gather(choose(), *map(forward, range(4), queues, strict=True))
        for item in range(size):
            queues[item % 4].put_nowait(item)
            total += await acks.get()
        await tasks
    return total


@workload.add_implementation("gevent", idiom="merge")
def run_with_gevent_merge(size: int, meter: Meter) -> int:
    import gevent
    from gevent.queue import SimpleQueue

    queues = [SimpleQueue() for _ in range(4)]
    merged, acks = SimpleQueue(), SimpleQueue()

    def forward(index: int, queue: Any) -> None:
        for _ in range(index, size, 4):
            merged.put((index, queue.get()))

    def choose() -> None:
        for _ in range(size):
            index, item = merged.get()
            acks.put(index + item)

    total = 0
    with meter.measure_time(size):
        tasks = [
            gevent.spawn(choose),
            *(gevent.spawn(forward, *entry) for entry in enumerate(queues)),
        ]
        for item in range(size):
            queues[item % 4].put(item)
            total += acks.get()
        gevent.joinall(tasks, raise_error=True)
    return total


# tonio suspends a generator slightly faster than a coroutine.
@workload.add_implementation(*TONIO, idiom="merge")
def run_with_tonio_merge(size: int, meter: Meter) -> Generator[Any, Any, int]:
    import tonio
    from tonio.sync.channel import unbounded

    senders, receivers = zip(*(unbounded() for _ in range(4)), strict=True)
    (merge, merged), (ack, acks) = unbounded(), unbounded()

    def forward(index: int, receiver: Any) -> Generator[Any, Any]:
        for _ in range(index, size, 4):
            merge.send((index, (yield from receiver.receive())))

    def choose() -> Generator[Any, Any]:
        for _ in range(size):
            index, item = yield from merged.receive()
            ack.send(index + item)

    total = 0
    with meter.measure_time(size):
        tasks = tonio.spawn(choose(), *map(forward, range(4), receivers, strict=True))
        for item in range(size):
            senders[item % 4].send(item)
            total += yield from acks.receive()
        yield tasks
    return total
