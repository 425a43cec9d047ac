"""Interleaves, task groups, continuations and causalities release what they no longer need."""

import concurrent.futures
import gc
import sys
import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    WeakrefTarget,
    assert_freed,
    do_nothing,
    make_closed_port,
    make_port,
    run_script,
)

import ccrcore as ccr


def assert_constant_memory(step, rounds=3000):
    def count_blocks_after(count):
        for _ in range(count):
            step()
        gc.collect()
        return sys.getallocatedblocks()

    before = count_blocks_after(200)
    assert count_blocks_after(rounds) - before < rounds / 4


@pytest.mark.parametrize("persist", [False, None], ids=["fired once", "port closed"])
def test_an_interleave_releases_branches_that_have_ended(dispatcher, persist):
    task = dispatcher.activate(ccr.interleave(exclusive=[ccr.receive(ccr.Port(), do_nothing)]))

    def step():
        port = ccr.Port()
        task.extend(concurrent=[ccr.receive(port, do_nothing, persist=persist)])
        port.ask(None).result(TEST_TIMEOUT)
        port.close()

    assert_constant_memory(step, 600)


def test_a_parent_releases_children_that_have_ended(dispatcher):
    dispatcher.spawn(
        assert_constant_memory, lambda: ccr.spawn(do_nothing, attached=True).result()
    ).result(TEST_TIMEOUT)


def test_a_future_that_loses_many_choices_accumulates_no_memory():
    future = concurrent.futures.Future()
    assert_constant_memory(lambda: ccr.choice(future, make_port(1)).wait())


def test_a_pending_future_that_lost_a_choice_is_freed():
    future = concurrent.futures.Future()
    ccr.choice(future, make_port(1)).wait()
    reference = weakref.ref(future)
    del future
    assert_freed(reference)


def test_a_suspended_discarding_queue_keeps_only_its_depth(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher, max_depth=2, overflow="discard")
    queue.suspend()
    assert_constant_memory(lambda: queue.spawn(do_nothing))


@pytest.mark.parametrize("causality_count", [1, 2])
def test_a_message_cycle_through_the_same_causalities_has_bounded_nesting(
    dispatcher, causality_count
):
    ports, loop, permits = [ccr.Port() for _ in range(causality_count)], make_port(0), ccr.Port()

    async def forward(number):
        await permits
        with ccr.causality(ports[number % causality_count]):
            loop.post(number + 1)

    dispatcher.activate(ccr.receive(loop, forward, persist=True))
    assert_constant_memory(lambda: permits.ask(None).result(TEST_TIMEOUT))


@pytest.mark.parametrize(
    "create_task",
    [
        lambda fn: ccr.activate(ccr.interleave(exclusive=[ccr.receive(make_closed_port(1), fn)])),
        lambda fn: ccr.activate(ccr.interleave(teardown=[ccr.after(0, fn)])),
        lambda fn: ccr.activate(ccr.align([make_port(1), make_port(0, 1)], key=int, on_drop=fn)),
        lambda fn: ccr.activate(ccr.gather([make_port(1)], 1, fn)),
        lambda fn: ccr.spawn(do_nothing).then(fn),
        lambda fn: ccr.spawn(fn, long_running=True),
        lambda fn: ccr.io.blocking(fn),
    ],
    ids=["interleave", "teardown", "align", "gather", "then", "long_running", "blocking"],
)
def test_a_cycle_through_an_ended_task_is_collected(create_task):
    def create_cycle():
        owner = WeakrefTarget()
        owner.task = create_task(lambda *_: owner and None)
        owner.task.result(TEST_TIMEOUT)
        return weakref.ref(owner)

    assert_freed(create_cycle())


def test_long_chains_of_continuations_and_causalities_end_and_are_freed():
    lines = run_script("""
        import contextlib

        promise = ccr.Promise()
        last = promise.task
        for _ in range(50_000):
            last = last.then(abs)
        promise.set_result(-1)
        print(last.result())

        with ccr.causality(ccr.Port()) as outermost, contextlib.ExitStack() as blocks:
            for _ in range(50_000):
                blocks.enter_context(ccr.causality(ccr.Port())).close()
            ccr.spawn(divmod, 1, 0)
        print(type(outermost.take()).__name__)
    """)
    assert lines == ["1", "ZeroDivisionError"]
