"""Dining philosophers: each acquires both adjacent forks, and yields while holding them.

ccrcore takes both atomically with a join. asyncio acquires two locks in a fixed order. Each fork's
use count is read before the yield and written after it, so a violation of mutual exclusion loses an
update.
"""

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.workloads.savina._actors import create_workload

SEAT_COUNT = 20

workload = create_workload("Dining philosophers, per meal", 15_000, lambda size: 2 * size)


@workload.add_implementation("ccrcore")
async def run_with_joins(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    forks: list[ccr.Port[int]] = [ccr.Port() for _ in range(SEAT_COUNT)]
    for fork in forks:
        fork.post(0)

    async def dine(seat: int) -> None:
        left, right = forks[seat - 1], forks[seat]
        both_forks = ccr.join([left, right])
        for _ in range(seat, size, SEAT_COUNT):
            left_uses, right_uses = await both_forks
            await ccr.sleep(0)
            left.post(left_uses + 1)
            right.post(right_uses + 1)

    with meter.measure_time(size):
        for task in [ccr.spawn(dine, seat) for seat in range(SEAT_COUNT)]:
            await task
    return sum([await fork for fork in forks])


@workload.add_implementation(*LOOPS)
async def run_with_locks(size: int, meter: Meter) -> int:
    import asyncio

    forks, uses = [asyncio.Lock() for _ in range(SEAT_COUNT)], [0] * SEAT_COUNT

    async def dine(seat: int) -> None:
        # Even forks first: no cycle can form, and half the table can eat at once.
        even, odd = sorted((seat, (seat + 1) % SEAT_COUNT), key=lambda fork: fork % 2)
        first, second = forks[even], forks[odd]
        for _ in range(seat, size, SEAT_COUNT):
            await first.acquire()
            await second.acquire()
            even_uses, odd_uses = uses[even], uses[odd]
            await asyncio.sleep(0)
            uses[even], uses[odd] = even_uses + 1, odd_uses + 1
            second.release()
            first.release()

    with meter.measure_time(size):
        await asyncio.gather(*map(dine, range(SEAT_COUNT)))
    return sum(uses)
