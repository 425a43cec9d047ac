"""Sum the Collatz steps of a range of numbers in pure Python, splitting it in half recursively."""

from bench.harness.meter import Meter
from bench.harness.workload import Workload

NUMBERS_PER_LEAF = 64


def count_steps(first: int, end: int) -> int:
    steps = 0
    for number in range(first, end):
        while number > 1:
            number = 3 * number + 1 if number & 1 else number >> 1
            steps += 1
    return steps


workload = Workload(
    "CPU-bound fork-join, two workers, per number",
    size=50_000,
    expected_result=lambda size: count_steps(0, size),
    two_worker_speedup=1.8,
)


@workload.add_implementation("ccrcore")
async def run_with_tasks(size: int, meter: Meter) -> int:
    from ccrcore import spawn

    async def sum_steps(first: int, end: int) -> int:
        if end - first <= NUMBERS_PER_LEAF:
            return count_steps(first, end)
        middle = (first + end) // 2
        left, right = spawn(sum_steps, first, middle), spawn(sum_steps, middle, end)
        return await left + await right

    with meter.measure_time(size):
        return await spawn(sum_steps, 0, size)
