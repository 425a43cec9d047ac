"""Drop-in queues as the sources of choices, joins and the other arbiters."""

import asyncio

import pytest
from support import TEST_TIMEOUT, make_port, start_blocked_call, take

import ccrcore as ccr
from ccrcore import queue

MIGRATABLE_CLASSES = (queue.Queue, queue.LifoQueue, queue.PriorityQueue)
for_all_classes = pytest.mark.parametrize("cls", [*MIGRATABLE_CLASSES, queue.SimpleQueue])
for_migratable_classes = pytest.mark.parametrize("cls", MIGRATABLE_CLASSES)


def make_queue(cls, *items):
    instance = cls()
    for item in items:
        instance.put(item)
    return instance


@for_all_classes
def test_a_choice_takes_from_one_queue_only(cls, wait_mode):
    first, second = cls(), cls()
    wait = wait_mode.start_pending(ccr.choice(first, second, ccr.Port()))
    second.put("b")
    assert wait.result() == (1, "b")
    first.put("a")
    assert (first.get_nowait(), second.qsize()) == ("a", 0)


@for_all_classes
def test_a_join_takes_nothing_until_it_can_take_all(cls, wait_mode):
    q, port = make_queue(cls, 1), ccr.Port()
    wait = wait_mode.start_pending(ccr.join([q, port]))
    assert q.qsize() == 1
    port.post(2)
    assert wait.result() == (1, 2) and q.empty()


@pytest.mark.parametrize(
    ("cls", "expected_order"),
    list(zip(MIGRATABLE_CLASSES, ([2, 1, 3, 0], [0, 3, 1, 2], [0, 1, 2, 3]), strict=True)),
)
def test_arbiters_take_in_the_order_of_the_queue(cls, expected_order, wait_mode):
    q = make_queue(cls, 2, 1, 3, 0)
    assert [
        wait_mode.run(ccr.receive(q)),
        *wait_mode.run(ccr.batch(q, 2)),
        q.get(),
    ] == expected_order
    assert q.unfinished_tasks == 4


@for_all_classes
def test_a_cancelled_asyncio_receive_loses_no_item(cls):
    async def main():
        q = cls()
        receive_task = asyncio.ensure_future(ccr.receive(q))
        await asyncio.sleep(0)
        q.put(1)
        receive_task.cancel()
        await asyncio.wait([receive_task])
        assert receive_task.cancelled()
        return await ccr.receive(q)

    assert asyncio.run(main()) == 1


@for_migratable_classes
def test_an_arbiter_frees_capacity_for_a_blocked_put(cls):
    q = cls(1)
    q.put(2)
    putter = start_blocked_call(q.put, 1)
    assert ccr.choice(q).wait(0) == (0, 2)
    putter.result()
    assert (q.get(), q.unfinished_tasks) == (1, 2)


@for_migratable_classes
def test_arbiters_treat_shutdown_as_a_closed_port(cls, dispatcher):
    q, received = make_queue(cls, 1), ccr.Port()
    receiver = dispatcher.activate(ccr.receive(q, received.post, persist=True))
    q.shutdown()
    receiver.result(TEST_TIMEOUT)
    assert take(received, 1) == [1]
    assert ccr.choice(q, make_port("other")).wait() == (1, "other")
    ccr.when_closed(q).wait(0)
    with pytest.raises(ccr.Closed):
        ccr.receive(q).wait()


ARBITERS = {
    "receive": ccr.receive,
    "choice": lambda q: ccr.choice(ccr.Port(), q),
    "join": lambda q: ccr.join([q, ccr.Port()]),
    "batch": lambda q: ccr.batch(q, 2),
    "gather": lambda q: ccr.gather([q, ccr.Port()], 2),
    "when_closed": ccr.when_closed,
}


@for_migratable_classes
@pytest.mark.parametrize("name", ARBITERS)
def test_migration_raises_in_waiting_and_new_arbiters(cls, name, wait_mode):
    items = [] if name in ("receive", "choice") else [1]
    q = make_queue(cls, *items)
    wait = wait_mode.start_pending(ARBITERS[name](q))
    assert list(q.queue) == items
    with pytest.raises(TypeError, match="cannot take part"):
        wait.result()
    with pytest.raises(TypeError, match="cannot take part"):
        ARBITERS[name](q)


def test_migration_raises_in_a_waiting_asyncio_task():
    async def main():
        q = queue.Queue()
        choice_task = asyncio.ensure_future(ccr.choice(q, ccr.Port()))
        await asyncio.sleep(0)
        q.maxsize = 5
        with pytest.raises(TypeError, match="cannot take part"):
            await choice_task

    asyncio.run(main())


def test_a_persistent_receiver_reports_migration_once_and_ends(dispatcher, errors):
    q = queue.Queue()
    receiver = dispatcher.activate(ccr.receive(q, print, persist=True))
    q.maxsize = 5
    receiver.result(TEST_TIMEOUT)
    assert "cannot take part" in str(errors.take(TEST_TIMEOUT))


def test_arbiters_accept_a_subclass_unless_it_overrides_get_or_a_hook():
    class Named(queue.Queue):
        name = "jobs"

    class Hooked(queue.Queue):
        def _get(self):
            return self.queue.pop()

    assert ccr.choice(make_queue(Named, 1)).wait() == (0, 1)
    with pytest.raises(TypeError, match="cannot take part"):
        ccr.choice(Hooked())
    for base in (queue.Queue, queue.SimpleQueue):
        with pytest.raises(TypeError, match="overrides get"):
            ccr.choice(type("Unboxing", (base,), {"get": lambda self: None})())


def test_reading_scalar_attributes_does_not_migrate_a_queue():
    q = queue.Queue(3)
    q.put(1)
    assert (q.maxsize, q.unfinished_tasks, q.is_shutdown) == (3, 1, False)
    assert ccr.choice(q).wait() == (0, 1)


def test_only_fifo_queues_can_be_filtered_or_aligned():
    assert ccr.receive(make_queue(queue.Queue, 1, 2), when=lambda item: item == 2).wait() == 2
    with pytest.raises(TypeError, match="LifoQueue"):
        ccr.receive(queue.LifoQueue(), when=bool)
    with pytest.raises(TypeError, match="PriorityQueue"):
        ccr.align([queue.PriorityQueue(), ccr.Port()], key=abs)
