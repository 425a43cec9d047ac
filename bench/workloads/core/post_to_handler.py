"""One producer posts a burst, and one handler receives every message in order.

A peer can schedule one callback per message, as a persistent handler does, or run a consumer loop
over a queue, which is less general and often faster. Both forms are measured.
"""

from collections.abc import Callable

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS, TONIO
from bench.harness.workload import Speedup, Workload, sum_range

workload = Workload(
    "Post to a persistent handler, per message",
    size=100_000,
    expected_result=sum_range,
    speedup=Speedup(3, 3),
    has_tenfold_row=True,
)


def create_handler() -> tuple[Callable[[int], None], Callable[[], int]]:
    """Return the handler of every implementation, and a getter for its total."""
    total = 0

    def handle(item: int) -> None:
        nonlocal total
        total += item

    return handle, lambda: total


@workload.add_implementation("ccrcore")
async def run_with_receiver(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    handle, get_total = create_handler()
    port: ccr.Port[int] = ccr.Port()
    receiver = ccr.activate(ccr.receive(port, handle, persist=True))
    with meter.measure_time(size):
        for item in range(size):
            port.post(item)
        port.close()
        await receiver
    return get_total()


@workload.add_implementation(*LOOPS, idiom="call_soon", like_for_like=True)
async def run_with_asyncio_callbacks(size: int, meter: Meter) -> int:
    import asyncio
    import contextvars

    handle, get_total = create_handler()
    loop = asyncio.get_running_loop()
    # Given a context, call_soon does not copy one for each message.
    context = contextvars.copy_context()
    with meter.measure_time(size):
        for item in range(size):
            loop.call_soon(handle, item, context=context)
        await asyncio.sleep(0)
    return get_total()


# The event loop runs only two iterations, so uvloop and rloop would make no difference.
@workload.add_implementation("asyncio", idiom="consumer")
async def run_with_asyncio_consumer(size: int, meter: Meter) -> int:
    import asyncio

    handle, get_total = create_handler()
    queue: asyncio.Queue[int] = asyncio.Queue()

    async def consume() -> None:
        for _ in range(size):
            handle(await queue.get())

    consumer = asyncio.create_task(consume())
    with meter.measure_time(size):
        for item in range(size):
            queue.put_nowait(item)
        await consumer
    return get_total()


@workload.add_implementation("gevent", idiom="callback")
def run_with_gevent_callbacks(size: int, meter: Meter) -> int:
    import gevent

    handle, get_total = create_handler()
    loop = gevent.get_hub().loop
    with meter.measure_time(size):
        for item in range(size):
            loop.run_callback(handle, item)
        gevent.sleep(0)
    return get_total()


@workload.add_implementation("gevent", idiom="consumer")
def run_with_gevent_consumer(size: int, meter: Meter) -> int:
    import gevent
    from gevent.queue import SimpleQueue

    handle, get_total = create_handler()
    queue = SimpleQueue()

    def consume() -> None:
        for _ in range(size):
            handle(queue.get())

    consumer = gevent.spawn(consume)
    with meter.measure_time(size):
        for item in range(size):
            queue.put(item)
        consumer.get()
    return get_total()


@workload.add_implementation(*TONIO, idiom="consumer")
async def run_with_tonio_consumer(size: int, meter: Meter) -> int:
    import tonio.colored as tonio
    from tonio.colored.sync.channel import unbounded

    handle, get_total = create_handler()
    sender, receiver = unbounded()

    async def consume() -> None:
        for _ in range(size):
            handle(await receiver.receive())

    consumer = tonio.spawn(consume())
    with meter.measure_time(size):
        for item in range(size):
            sender.send(item)
        await consumer
    return get_total()


@workload.add_implementation("threading", idiom="consumer")
def run_with_consumer_thread(size: int, meter: Meter) -> int:
    from queue import SimpleQueue
    from threading import Thread

    handle, get_total = create_handler()
    queue: SimpleQueue[int] = SimpleQueue()

    def consume() -> None:
        for _ in range(size):
            handle(queue.get())

    consumer = Thread(target=consume)
    consumer.start()
    with meter.measure_time(size):
        for item in range(size):
            queue.put(item)
        consumer.join()
    return get_total()
