"""Four clients access two balances whose sum must be zero. One operation in ten is a write.

A lock's client performs each operation itself, and so waits for it. An interleave's client posts
the operation and continues; the measurement ends when the last handler returns. The asyncio locks
are not thread-safe, and are never contended because no operation suspends.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from threading import Thread

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload

CLIENT_COUNT = 4
WRITE_INTERVAL = 10


def compute_expected(size: int) -> tuple[int, int]:
    writes = len(range(0, size // CLIENT_COUNT, WRITE_INTERVAL))
    return CLIENT_COUNT * writes, CLIENT_COUNT * (size // CLIENT_COUNT - writes)


workload = Workload(
    "Interleave or reader/writer lock, per operation",
    size=100_000,
    expected_result=compute_expected,
    speedup=Speedup(3, 3),
    has_tenfold_row=True,
)


class Balances:
    def __init__(self) -> None:
        self.credit = self.debit = 0
        self.sums: list[int] = []

    def write(self, _: int) -> None:
        self.credit += 1
        self.debit -= 1

    def read(self, _: int) -> None:
        self.sums.append(self.credit + self.debit)

    def get_counts(self) -> tuple[int, int]:
        """Return the number of writes, and the number of reads that saw a sum of zero."""
        return self.credit, self.sums.count(0)


@workload.add_implementation("ccrcore")
async def run_with_interleave(size: int, meter: Meter) -> tuple[int, int]:
    import ccrcore as ccr

    balances = Balances()
    reads: ccr.Port[int] = ccr.Port()
    writes: ccr.Port[int] = ccr.Port()

    async def run_client() -> None:
        for index in range(size // CLIENT_COUNT):
            if index % WRITE_INTERVAL:
                reads.post(index)
            else:
                writes.post(index)

    with meter.measure_time(size):
        activation = ccr.activate(
            ccr.interleave(
                exclusive=[ccr.receive(writes, balances.write)],
                concurrent=[ccr.receive(reads, balances.read)],
            )
        )
        for task in [ccr.spawn(run_client) for _ in range(CLIENT_COUNT)]:
            await task
        reads.close()
        writes.close()
        await activation
    return balances.get_counts()


Lock = AbstractContextManager[object]
AsyncLock = AbstractAsyncContextManager[object]


def run_on_threads(
    size: int, meter: Meter, run_client: Callable[[Balances, int], None]
) -> tuple[int, int]:
    balances = Balances()
    threads = [
        Thread(target=run_client, args=(balances, size // CLIENT_COUNT))
        for _ in range(CLIENT_COUNT)
    ]
    with meter.measure_time(size):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    return balances.get_counts()


def run_operations(
    balances: Balances, operation_count: int, read_lock: Lock, write_lock: Lock
) -> None:
    for index in range(operation_count):
        if index % WRITE_INTERVAL:
            with read_lock:
                balances.read(index)
        else:
            with write_lock:
                balances.write(index)


async def run_on_tasks(
    size: int, meter: Meter, read_lock: AsyncLock, write_lock: AsyncLock
) -> tuple[int, int]:
    import asyncio

    balances = Balances()

    async def run_client() -> None:
        for index in range(size // CLIENT_COUNT):
            if index % WRITE_INTERVAL:
                async with read_lock:
                    balances.read(index)
            else:
                async with write_lock:
                    balances.write(index)

    with meter.measure_time(size):
        await asyncio.gather(*[run_client() for _ in range(CLIENT_COUNT)])
    return balances.get_counts()


# Each thread lock is the reader-preferring variant, which is cheapest but can starve a writer.
@workload.add_implementation("threading", library="readerwriterlock")
def run_with_readerwriterlock(size: int, meter: Meter) -> tuple[int, int]:
    from readerwriterlock.rwlock import RWLockRead

    lock = RWLockRead()
    return run_on_threads(
        size,
        meter,
        lambda *arguments: run_operations(*arguments, lock.gen_rlock(), lock.gen_wlock()),
    )


@workload.add_implementation("threading", library="rwlocker")
def run_with_rwlocker(size: int, meter: Meter) -> tuple[int, int]:
    from rwlocker.thread_rwlock import RWLockRead

    lock = RWLockRead()
    return run_on_threads(
        size, meter, lambda *arguments: run_operations(*arguments, lock.read, lock.write)
    )


@workload.add_implementation("uvloop", library="rwlocker")
async def run_with_async_rwlocker(size: int, meter: Meter) -> tuple[int, int]:
    from rwlocker.async_rwlock import AsyncRWLockRead

    lock = AsyncRWLockRead()
    return await run_on_tasks(size, meter, lock.read, lock.write)


@workload.add_implementation("uvloop", library="aiorwlock")
async def run_with_aiorwlock(size: int, meter: Meter) -> tuple[int, int]:
    from aiorwlock import RWLock

    lock = RWLock(fast=True)
    return await run_on_tasks(size, meter, lock.reader, lock.writer)
