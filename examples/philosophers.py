"""Dining philosophers, with one port per fork.

A join takes both forks atomically. No philosopher holds one fork while waiting for the other, so
deadlock is impossible.
"""

import ccrcore as ccr

NAMES = ("Arendt", "Confucius", "Hypatia", "Kant", "Socrates")
MEAL_COUNT = 3


async def dine(name: str, left: ccr.Port[int], right: ccr.Port[int], log: ccr.Port[str]) -> None:
    for _ in range(MEAL_COUNT):
        left_fork, right_fork = await ccr.join([left, right])
        log.post(f"{name} picks up forks {left_fork} and {right_fork}")
        await ccr.sleep(0.005)
        log.post(f"{name} puts down forks {left_fork} and {right_fork}")
        left.post(left_fork)
        right.post(right_fork)


def main() -> None:
    log: ccr.Port[str] = ccr.Port()
    fork_ports: list[ccr.Port[int]] = [ccr.Port() for _ in NAMES]
    for fork, port in enumerate(fork_ports):
        port.post(fork)

    with ccr.Dispatcher() as dispatcher:
        dispatcher.activate(ccr.receive(log, print, persist=True))
        for seat, name in enumerate(NAMES):
            dispatcher.spawn(
                dine, name, fork_ports[seat], fork_ports[(seat + 1) % len(fork_ports)], log
            )


if __name__ == "__main__":
    main()
