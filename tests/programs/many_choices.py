"""Run ROUNDS choices in WAIT_MODE, and fail if memory grows. Usage: WAIT_MODE ROUNDS.

`busy` receives an item only on request, so each choice suspends and registers its losing branches.
"""

import gc
import sys

from support import LONG_TIMEOUT, get_resident_bytes

import ccrcore as ccr

requests, busy, idle = ccr.Port(), ccr.Port(), ccr.Port()


def make_next_choice(*handler):
    requests.post(None)
    return ccr.choice(ccr.receive(busy, *handler), idle, ccr.after(LONG_TIMEOUT))


async def choose_in_coroutine(round_count):
    for _ in range(round_count):
        assert await make_next_choice() == (0, None)


def choose_in_generator(round_count):
    for _ in range(round_count):
        assert (yield make_next_choice()) == (0, None)


def choose_in_callbacks(round_count):
    done, remaining = ccr.Promise(), iter(range(round_count))

    def activate_next(_=None):
        if next(remaining, None) is None:
            done.set_result(None)
        else:
            ccr.activate(make_next_choice(activate_next))

    ccr.run(activate_next)
    done.task.result()


def choose_in_thread(round_count):
    for _ in range(round_count):
        assert make_next_choice().wait() == (0, None)


def measure_memory():
    gc.collect()
    return get_resident_bytes(), sys.getallocatedblocks()


def main(wait_mode, round_count):
    choose = {
        "coroutine": lambda round_count: ccr.run(choose_in_coroutine, round_count),
        "generator": lambda round_count: ccr.run(choose_in_generator, round_count),
        "callback": choose_in_callbacks,
        "thread": choose_in_thread,
    }[wait_mode]
    with ccr.Dispatcher(1):
        ccr.activate(ccr.receive(requests, busy.post, persist=True))
        choose(2000)
        size, blocks = measure_memory()
        choose(round_count)
        size_after, blocks_after = measure_memory()
    assert size_after - size < 4 << 20, f"grew by {size_after - size} bytes"
    assert blocks_after - blocks < 1000, f"grew by {blocks_after - blocks} blocks"


main(sys.argv[1], int(sys.argv[2]))
