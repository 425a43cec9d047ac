"""Customers enter a waiting room and wake an idle barber. They retry if the room is full.

The generator admits one new customer for each that is served. The number of retries depends on the
order in which an implementation runs its actors.
"""

from collections import deque
from typing import Any

from bench.harness.workload import sum_range
from bench.workloads.savina._actors import ActorSystem, add_actor_implementations, create_workload

CHAIR_COUNT = 8
CONCURRENT_CUSTOMERS = 10

workload = create_workload("Sleeping barber, per haircut", 10_000, sum_range)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> Any:
    send_result, result = system.create_oneshot()
    chairs: deque[int] = deque()
    is_barber_idle, served_count, total = True, 0, 0

    def handle_room_message(customer: int | None) -> None:
        """Handle an arriving customer or, for `None`, the barber's request for the next one."""
        nonlocal is_barber_idle
        if customer is None:
            if chairs:
                barber(chairs.popleft())
            else:
                is_barber_idle = True
        elif is_barber_idle:
            is_barber_idle = False
            barber(customer)
        elif len(chairs) < CHAIR_COUNT:
            chairs.append(customer)
        else:
            generator((customer, False))

    def cut_hair(customer: int) -> None:
        generator((customer, True))
        room(None)

    def handle_departure(departure: tuple[int, bool]) -> None:
        nonlocal served_count, total
        customer, has_haircut = departure
        if not has_haircut:
            room(customer)
            return
        served_count += 1
        total += customer
        if served_count == size:
            send_result(total)
        elif customer + CONCURRENT_CUSTOMERS < size:
            room(customer + CONCURRENT_CUSTOMERS)

    room, barber, generator = map(
        system.create_actor, (handle_room_message, cut_hair, handle_departure)
    )
    for customer in range(min(size, CONCURRENT_CUSTOMERS)):
        room(customer)
    return await result
