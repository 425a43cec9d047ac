"""Seeded random calls must have the same outcomes on a drop-in queue and on the standard one."""

import queue as standard
import random

import pytest

from ccrcore import queue

BLOCK_VALUES = (True, False, 0, 1, None)
TIMEOUTS = (0, 0.0, 1e-5, -1, -0.5, "soon")
MAXSIZES = (0, -1, 1, 2, 5, 2.5, float("inf"), float("nan"), True, 10**30)


def get_outcome(call, subject):
    try:
        value = call(subject)
    except Exception as error:
        return type(error)
    return type(value), repr(value)


def make_common_calls(rng):
    item = rng.choice((rng.randrange(10), rng.random(), 10**20))
    block, timeout = rng.choice(BLOCK_VALUES), rng.choice(TIMEOUTS)
    return [
        (8, lambda q: q.put_nowait(item)),
        (8, lambda q: q.put(item, block, timeout)),
        (2, lambda q: q.put(item=item, timeout=timeout)),
        (2, lambda q: q.put(item, False) if hasattr(q, "full") and q.full() else q.put(item)),
        (6, lambda q: q.get_nowait()),
        (6, lambda q: q.get(block, timeout)),
        (2, lambda q: q.get(timeout=timeout)),
        (2, lambda q: q.get(block=not q.empty())),
        (2, lambda q: (q.qsize(), q.empty(), bool(q))),
        (1, lambda q: q.put()),
        (1, lambda q: len(q)),
        (1, lambda q: iter(q)),
    ]


def clear_queue(q):
    with q.mutex:
        q.queue.clear()


def make_queue_calls(rng):
    maxsize, count, immediate = rng.choice(MAXSIZES), rng.randrange(4), rng.random() < 0.5
    calls = [
        *make_common_calls(rng),
        (8, lambda q: q.task_done()),
        (3, lambda q: (q.full(), q.maxsize, q.unfinished_tasks)),
        (2, lambda q: q.unfinished_tasks or q.join()),
        # Low weights, so that most calls precede migration to the standard methods.
        (0.15, lambda q: q.queue),
        (0.15, clear_queue),
        (0.1, lambda q: q._qsize()),
        (0.1, lambda q: setattr(q, "maxsize", maxsize)),
        (0.1, lambda q: setattr(q, "unfinished_tasks", count)),
        (0.1, lambda q: q.__init__(maxsize)),
        (0.4, lambda q: q.shutdown(immediate)),
        (1, lambda q: q.is_shutdown),
    ]
    return calls


def compare_queues(drop_in, reference, make_calls, rng, seed):
    for step in range(120):
        weights, calls = zip(*make_calls(rng), strict=True)
        [call] = rng.choices(calls, weights)
        location = f"seed {seed}, step {step}, line {call.__code__.co_firstlineno}"
        assert get_outcome(call, drop_in) == get_outcome(call, reference), location


@pytest.mark.parametrize("name", ["Queue", "LifoQueue", "PriorityQueue"])
def test_queue_behaves_as_the_standard_one(name):
    for seed in range(300):
        rng = random.Random(seed)
        maxsize = rng.choice(MAXSIZES)
        drop_in, reference = getattr(queue, name)(maxsize), getattr(standard, name)(maxsize)
        compare_queues(drop_in, reference, make_queue_calls, rng, seed)
        assert drop_in.queue == reference.queue, seed
        assert drop_in.unfinished_tasks == reference.unfinished_tasks, seed


def test_simple_queue_behaves_as_the_standard_one():
    for seed in range(300):
        rng = random.Random(seed)
        compare_queues(queue.SimpleQueue(), standard.SimpleQueue(), make_common_calls, rng, seed)
