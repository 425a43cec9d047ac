"""A producer sends increments to a counting actor, and then asks for the count."""

from typing import Any

from bench.workloads.savina._actors import ActorSystem, add_actor_implementations, create_workload

workload = create_workload("Counting, per message", 100_000, lambda size: size)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> Any:
    send_result, result = system.create_oneshot()
    count = 0

    def handle(increment: int | None) -> None:
        nonlocal count
        if increment is None:
            send_result(count)
        else:
            count += increment

    counter = system.create_actor(handle)
    for _ in range(size):
        counter(1)
    counter(None)
    return await result
