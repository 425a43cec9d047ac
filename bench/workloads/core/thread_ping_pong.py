"""Two plain threads pass a counter back and forth, each adding one."""

from collections.abc import Callable
from threading import Thread

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload

workload = Workload(
    "Two threads ping-pong, per message",
    size=None,
    expected_result=lambda size: size // 2 * 2,
    speedup=Speedup(5, 5),
    uses_workers=False,
)

Channel = tuple[Callable[[int], object], Callable[[], int]]


def run_ping_pong(size: int, meter: Meter, pings: Channel, pongs: Channel) -> int:
    (put_ping, get_ping), (put_pong, get_pong) = pings, pongs

    def echo() -> None:
        for _ in range(size // 2):
            put_pong(get_ping() + 1)

    thread = Thread(target=echo)
    thread.start()
    count = 0
    with meter.measure_time(size):
        for _ in range(size // 2):
            put_ping(count + 1)
            count = get_pong()
    thread.join()
    return count


@workload.add_implementation("ccrcore")
def run_with_ports(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    pings: ccr.Port[int] = ccr.Port()
    pongs: ccr.Port[int] = ccr.Port()
    return run_ping_pong(size, meter, (pings.post, pings.take), (pongs.post, pongs.take))


@workload.add_implementation("threading", idiom="SimpleQueue")
def run_with_simple_queues(size: int, meter: Meter) -> int:
    from queue import SimpleQueue

    pings: SimpleQueue[int] = SimpleQueue()
    pongs: SimpleQueue[int] = SimpleQueue()
    return run_ping_pong(size, meter, (pings.put, pings.get), (pongs.put, pongs.get))


@workload.add_implementation("threading", idiom="Queue")
def run_with_queues(size: int, meter: Meter) -> int:
    from queue import Queue

    pings: Queue[int] = Queue()
    pongs: Queue[int] = Queue()
    return run_ping_pong(size, meter, (pings.put, pings.get), (pongs.put, pongs.get))
