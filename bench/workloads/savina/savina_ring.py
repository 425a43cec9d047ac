"""A token is passed around a ring of actors. The size is the number of hops."""

from typing import Any

from bench.workloads.savina._actors import (
    ActorSystem,
    Tell,
    add_actor_implementations,
    create_workload,
)

ACTOR_COUNT = 100

# The result is the index of the last actor, and the sum of the indexes that forwarded the token.
workload = create_workload(
    "Thread ring, per hop",
    30_030,
    lambda size: (size % ACTOR_COUNT, sum(hop % ACTOR_COUNT for hop in range(size))),
)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> Any:
    send_result, result = system.create_oneshot()
    ring: list[Tell] = []

    def create_member(index: int) -> Tell:
        next_index = (index + 1) % ACTOR_COUNT

        def handle(token: tuple[int, int]) -> None:
            hops, index_sum = token
            if hops:
                ring[next_index]((hops - 1, index_sum + index))
            else:
                send_result((index, index_sum))

        return system.create_actor(handle)

    ring += map(create_member, range(ACTOR_COUNT))
    ring[0]((size, 0))
    return await result
