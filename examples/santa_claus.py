"""The Santa Claus problem.

Santa sleeps until all nine reindeer are back, or three of his ten elves need help. Reindeer come
first. Each member of a group waits until Santa has finished with that group.

A batch forms a group, the order of a choice's branches is the priority, and `ask` keeps each member
waiting until the batch's handler has ended.
"""

import contextlib
import random

import ccrcore as ccr

REINDEER_COUNT, ELF_COUNT, ELF_GROUP_SIZE, DELIVERY_COUNT = 9, 10, 3, 3


async def run_member(name: str, max_delay: float, port: ccr.Port[str]) -> None:
    with contextlib.suppress(ccr.Closed, ccr.Dropped):  # The port was closed or cleared.
        while True:
            await ccr.sleep(random.uniform(0, max_delay))
            await port.ask(name)


async def deliver_toys(team: list[str]) -> None:
    print("delivering with", *sorted(team))
    await ccr.sleep(0.01)


async def advise_elves(group: list[str]) -> None:
    print("advising", *sorted(group))
    await ccr.sleep(0.005)


async def run_santa() -> None:
    reindeer_port: ccr.Port[str] = ccr.Port()
    elf_port: ccr.Port[str] = ccr.Port()
    for index in range(REINDEER_COUNT):
        ccr.spawn(run_member, f"reindeer{index}", 0.05, reindeer_port, attached=True)
    for index in range(ELF_COUNT):
        ccr.spawn(run_member, f"elf{index}", 0.05, elf_port, attached=True)

    next_group = ccr.choice(
        ccr.batch(reindeer_port, REINDEER_COUNT, deliver_toys),
        ccr.batch(elf_port, ELF_GROUP_SIZE, advise_elves),
    )
    deliveries = 0
    while deliveries < DELIVERY_COUNT:
        branch, _ = await next_group
        deliveries += branch == 0

    for port in (reindeer_port, elf_port):
        port.close()
        port.clear()  # Pending `ask` calls raise Dropped.


if __name__ == "__main__":
    ccr.run(run_santa)
