"""One producer fills two ports, and a handler gets one item from each.

No peer has a join, so each runs a consumer that reads one queue and then the other. That is not
atomic, but the result is the same because the queues have no other reader.
"""

from collections.abc import Callable

from bench.harness.meter import Meter
from bench.harness.runtimes import TONIO
from bench.harness.workload import Speedup, Workload

workload = Workload(
    "Join of two ports, per pair",
    size=100_000,
    expected_result=lambda size: size,
    speedup=Speedup(3, 3),
    has_tenfold_row=True,
)


def create_handler() -> tuple[Callable[[int, int], None], Callable[[], int]]:
    """Return the handler of every implementation, and a getter for the count of equal pairs."""
    match_count = 0

    def handle(left: int, right: int) -> None:
        nonlocal match_count
        if left == right:
            match_count += 1

    return handle, lambda: match_count


@workload.add_implementation("ccrcore")
async def run_with_join(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    handle, get_match_count = create_handler()
    left: ccr.Port[int] = ccr.Port()
    right: ccr.Port[int] = ccr.Port()
    activation = ccr.activate(ccr.join([left, right], handle, persist=True))
    with meter.measure_time(size):
        for item in range(size):
            left.post(item)
            right.post(item)
        left.close()
        right.close()
        await activation
    return get_match_count()


# The event loop runs only two iterations, so uvloop and rloop would make no difference.
@workload.add_implementation("asyncio")
async def run_with_asyncio(size: int, meter: Meter) -> int:
    import asyncio

    handle, get_match_count = create_handler()
    left: asyncio.Queue[int] = asyncio.Queue()
    right: asyncio.Queue[int] = asyncio.Queue()

    async def consume() -> None:
        for _ in range(size):
            handle(await left.get(), await right.get())

    consumer = asyncio.create_task(consume())
    with meter.measure_time(size):
        for item in range(size):
            left.put_nowait(item)
            right.put_nowait(item)
        await consumer
    return get_match_count()


@workload.add_implementation("gevent")
def run_with_gevent(size: int, meter: Meter) -> int:
    import gevent
    from gevent.queue import SimpleQueue

    handle, get_match_count = create_handler()
    left, right = SimpleQueue(), SimpleQueue()

    def consume() -> None:
        for _ in range(size):
            handle(left.get(), right.get())

    consumer = gevent.spawn(consume)
    with meter.measure_time(size):
        for item in range(size):
            left.put(item)
            right.put(item)
        consumer.get()
    return get_match_count()


@workload.add_implementation(*TONIO)
async def run_with_tonio(size: int, meter: Meter) -> int:
    import tonio.colored as tonio
    from tonio.colored.sync.channel import unbounded

    handle, get_match_count = create_handler()
    (left_sender, left), (right_sender, right) = unbounded(), unbounded()

    async def consume() -> None:
        for _ in range(size):
            handle(await left.receive(), await right.receive())

    consumer = tonio.spawn(consume())
    with meter.measure_time(size):
        for item in range(size):
            left_sender.send(item)
            right_sender.send(item)
        await consumer
    return get_match_count()


@workload.add_implementation("threading")
def run_with_thread(size: int, meter: Meter) -> int:
    from queue import SimpleQueue
    from threading import Thread

    handle, get_match_count = create_handler()
    left: SimpleQueue[int] = SimpleQueue()
    right: SimpleQueue[int] = SimpleQueue()

    def consume() -> None:
        for _ in range(size):
            handle(left.get(), right.get())

    consumer = Thread(target=consume)
    consumer.start()
    with meter.measure_time(size):
        for item in range(size):
            left.put(item)
            right.put(item)
        consumer.join()
    return get_match_count()
