"""Finds an ordering bug by trying many schedules, replays it from its seed, and checks the fix."""

from functools import partial

import ccrcore as ccr
from ccrcore.testing import SeedFailed, Simulation, explore


async def sell_last_seat(concurrency):
    orders = ccr.Port(name="orders")
    seats, sold = [1], []

    async def sell_seat(customer):
        if seats:
            await ccr.sleep(0)  # The bug: another handler can pass the check during this wait.
            seats.clear()
            sold.append(customer)

    async def submit_order(customer, yield_count):
        for _ in range(yield_count):
            await ccr.sleep(0)
        await orders.ask(customer)

    ccr.activate(ccr.receive(orders, sell_seat, persist=True, concurrency=concurrency))
    for task in [ccr.spawn(submit_order, "ann", 0), ccr.spawn(submit_order, "bob", 4)]:
        await task
    assert len(sold) == 1, f"sold the last seat to {sorted(sold)}"


def main():
    overlapping = partial(sell_last_seat, concurrency=2)
    try:
        explore(overlapping)
    except SeedFailed as failure:
        print(str(failure).splitlines()[0])
        for _ in range(2):
            try:
                Simulation(failure.seed).run(overlapping)
            except AssertionError as error:
                print("replay:", error)

    explore(partial(sell_last_seat, concurrency=1))
    print("with an exclusive handler, 100 schedules pass")


if __name__ == "__main__":
    main()
