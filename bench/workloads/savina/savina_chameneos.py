"""A mall actor pairs creatures. Both change color, then request another meeting."""

from collections.abc import Awaitable

from bench.workloads.savina._actors import (
    ActorSystem,
    Tell,
    add_actor_implementations,
    create_workload,
)

CREATURE_COUNT = 100
COLOR_COUNT = 3

Visit = tuple[Tell, int]

# Each meeting is counted by both creatures. No meeting changes the sum of the colors, modulo 3.
workload = create_workload(
    "Chameneos, per meeting",
    15_000,
    lambda size: (2 * size, sum(range(CREATURE_COUNT)) % COLOR_COUNT),
)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> tuple[int, int]:
    meetings_left = size
    waiting: list[Visit] = []

    def handle_visit(visit: Visit) -> None:
        nonlocal meetings_left
        if not meetings_left:
            visit[0](None)
        elif waiting:
            meetings_left -= 1
            (first, first_color), (second, second_color) = waiting.pop(), visit
            first(second_color)
            second(first_color)
        else:
            waiting.append(visit)

    def create_creature(color: int) -> Awaitable[tuple[int, int]]:
        send_result, result = system.create_oneshot()
        meetings = 0

        def handle_meeting(other_color: int | None) -> None:
            nonlocal color, meetings
            if other_color is None:
                send_result((meetings, color))
            else:
                # The third color if the two differ, and the same one if not.
                color = -(color + other_color) % COLOR_COUNT
                meetings += 1
                mall((tell_self, color))

        tell_self = system.create_actor(handle_meeting)
        mall((tell_self, color))
        return result

    mall = system.create_actor(handle_visit)
    results = [create_creature(index % COLOR_COUNT) for index in range(CREATURE_COUNT)]
    meetings, colors = zip(*[await result for result in results], strict=True)
    return sum(meetings), sum(colors) % COLOR_COUNT
