"""Odd numbers pass through a chain of filters. A filter that is full of primes creates the next."""

from math import isqrt
from typing import Any

from bench.workloads.savina._actors import (
    ActorSystem,
    Tell,
    add_actor_implementations,
    create_workload,
)

PRIMES_PER_FILTER = 10


def count_odd_primes(size: int) -> int:
    return sum(all(n % d for d in range(3, isqrt(n) + 1, 2)) for n in range(3, size, 2))


workload = create_workload("Sieve of Eratosthenes, per number", 7000, count_odd_primes)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> Any:
    send_result, result = system.create_oneshot()

    def create_filter(previous_count: int) -> Tell:
        primes: list[int] = []
        next_filter: Tell | None = None

        def handle(number: int | None) -> None:
            nonlocal next_filter
            if number is not None:
                for prime in primes:
                    if number % prime == 0:
                        return
            if next_filter:
                next_filter(number)
            elif number is None:
                send_result(previous_count + len(primes))
            else:
                primes.append(number)
                if len(primes) == PRIMES_PER_FILTER:
                    next_filter = create_filter(previous_count + PRIMES_PER_FILTER)

        return system.create_actor(handle)

    first_filter = create_filter(0)
    for number in range(3, size, 2):
        first_filter(number)
    first_filter(None)
    return await result
