"""Counts the primes below a limit on every core, with calls of very uneven cost.

Usage: count_primes.py [LIMIT]
"""

import sys
from math import isqrt

from ccrcore.futures import ProcessPoolExecutor, as_completed

RANGE_LENGTH = 1000


def count_primes(numbers: range) -> int:
    """Trial division: a range of large numbers takes far longer than a range of small ones."""
    return sum(all(number % factor for factor in range(2, isqrt(number) + 1)) for number in numbers)


def main(limit: int) -> None:
    ranges = [
        range(max(start, 2), min(start + RANGE_LENGTH, limit))
        for start in range(0, limit, RANGE_LENGTH)
    ]
    # Each worker takes the next range when it is free, so the calls need no `chunksize`.
    with ProcessPoolExecutor() as executor:
        ranges_by_future = {executor.submit(count_primes, numbers): numbers for numbers in ranges}
        counts = {
            ranges_by_future[future]: future.result() for future in as_completed(ranges_by_future)
        }
    print(f"{sum(counts.values())} primes below {limit}")
    if ranges:
        last_range = ranges[-1]
        print(f"{counts[last_range]} of them from {last_range.start} on")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
