"""Messages are sent round-robin to a fixed set of actors, which each do a little arithmetic."""

from collections.abc import Awaitable

from bench.workloads.savina._actors import (
    ActorSystem,
    Tell,
    add_actor_implementations,
    create_workload,
)

ACTOR_COUNT = 60

workload = create_workload(
    "Fork-join throughput, per message", 60_000, lambda size: sum(n * n % 7 for n in range(size))
)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> int:
    def create_worker() -> tuple[Tell, Awaitable[int]]:
        send_result, result = system.create_oneshot()
        total = 0

        def handle(number: int | None) -> None:
            nonlocal total
            if number is None:
                send_result(total)
            else:
                total += number * number % 7

        return system.create_actor(handle), result

    workers, totals = zip(*(create_worker() for _ in range(ACTOR_COUNT)), strict=True)
    for number in range(size):
        workers[number % ACTOR_COUNT](number)
    for tell in workers:
        tell(None)
    return sum([await total for total in totals])
