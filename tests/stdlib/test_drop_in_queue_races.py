"""A migration or shutdown during concurrent calls loses, duplicates and reorders no item.

STRESS_SCALE=20 runs twenty times as many rounds.
"""

import os
import random
import sys

import pytest
from support import TEST_TIMEOUT, ThreadCall

import ccrcore as ccr
from ccrcore import queue

ROUND_COUNT = 40 * int(os.environ.get("STRESS_SCALE", "1"))
PRODUCER_COUNT, ITEMS_PER_PRODUCER = 3, 60

pytestmark = pytest.mark.parametrize("cls", [queue.Queue, queue.LifoQueue, queue.PriorityQueue])


@pytest.fixture(autouse=True)
def frequent_switches():
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(original_interval)


def produce_items(q, producer_id, timeout, triggers):
    """Returns the items put. Calls `triggers[index]` before the item at that index."""
    sent = []
    try:
        while len(sent) < ITEMS_PER_PRODUCER:
            triggers.pop(len(sent), lambda: None)()
            try:
                q.put((len(sent), producer_id), timeout=timeout)
            except queue.Full:
                continue
            sent.append((len(sent), producer_id))
    except queue.ShutDown:
        pass
    return sent


def take_by_choice(q):
    try:
        return [ccr.choice(ccr.Port(), q).wait(1e-4)[1]]
    except TimeoutError:
        return [q.get_nowait()]
    except TypeError:
        return [q.get()]


TAKERS = (
    lambda q: [q.get()],
    lambda q: [q.get(timeout=1e-5)],
    lambda q: q.get_many(3),
    take_by_choice,
)


def consume_items(q, take):
    received = []
    while True:
        try:
            items = take(q)
        except queue.Empty:
            continue
        except queue.ShutDown:
            return received
        received += items
        for _ in items:
            q.task_done()


def run_workload(cls, rng, events):
    """Each producer triggers one event. Returns the queue, the items put, and each consumer's."""
    q = cls(rng.choice((0, 1, 4)))
    consumers = [
        ThreadCall(consume_items, q, take) for take in rng.choices(TAKERS, k=rng.choice((1, 4)))
    ]
    trigger_index = rng.randrange(ITEMS_PER_PRODUCER - 2)
    producers = [
        ThreadCall(
            produce_items,
            q,
            producer_id,
            rng.choice((None, 1e-5)),
            {trigger_index + rng.randrange(2): lambda event=event: event(q)},
        )
        for producer_id, event in enumerate(events)
    ]
    sent = [item for producer in producers for item in producer.result()]
    q.join(TEST_TIMEOUT)
    q.shutdown()
    return q, sent, [consumer.result() for consumer in consumers]


def migrate_queue(q):
    with q.mutex:
        assert q.maxsize == 0 or len(q.queue) <= q.maxsize


def join_queue(q):
    q.join(TEST_TIMEOUT)


def shut_down_queue(q):
    q.shutdown()


@pytest.mark.parametrize(
    "events",
    [
        (migrate_queue, migrate_queue, join_queue),
        (migrate_queue, shut_down_queue, join_queue),
        (shut_down_queue, join_queue, join_queue),
        (join_queue, join_queue, join_queue),
    ],
)
def test_every_item_is_received_exactly_once(cls, events):
    for seed in range(ROUND_COUNT):
        q, sent, per_consumer = run_workload(cls, random.Random(seed), events)
        assert sorted(item for consumed in per_consumer for item in consumed) == sorted(sent), seed
        assert shut_down_queue in events or len(sent) == PRODUCER_COUNT * ITEMS_PER_PRODUCER, seed
        assert (q.qsize(), q.unfinished_tasks) == (0, 0), seed
        for consumed in per_consumer if cls is queue.Queue else ():
            for producer_id in range(PRODUCER_COUNT):
                from_producer = [item for item in consumed if item[1] == producer_id]
                assert from_producer == sorted(from_producer), seed


def test_an_immediate_shutdown_leaves_no_task_unfinished(cls):
    for seed in range(ROUND_COUNT):
        events = (
            lambda q: q.shutdown(immediate=True),
            migrate_queue if seed % 2 else join_queue,
            join_queue,
        )
        q, sent, per_consumer = run_workload(cls, random.Random(seed), events)
        received = [item for consumed in per_consumer for item in consumed]
        assert len(set(received)) == len(received) and set(received) <= set(sent), seed
        assert (q.qsize(), q.unfinished_tasks) == (0, 0), seed
