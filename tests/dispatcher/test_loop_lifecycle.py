"""A LoopDispatcher whose loop stops, closes, changes thread, or cancels a wait repeatedly."""

import asyncio
import contextvars
import gc
import os
import random
import threading

import anyio
import pytest
import uvloop
from support import LONG_TIMEOUT, TEST_TIMEOUT, ThreadCall, await_value, drain, make_port
from support.loops import run_loop_dispatcher

import ccrcore as ccr

Status = ccr.TaskStatus


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def loop_factory(request):
    return request.param


async def create_dispatcher():
    return ccr.LoopDispatcher()


async def create_used_dispatcher():
    dispatcher = ccr.LoopDispatcher()
    await dispatcher.spawn(bool)
    return dispatcher


@pytest.mark.parametrize("dispatcher_type", ["Dispatcher", "LoopDispatcher", "ManualDispatcher"])
def test_an_anyio_scope_that_cancels_the_block_waits_for_cleanup(dispatcher_type):
    cleaned, started = [], ccr.Port()

    async def wait_then_clean_up():
        try:
            started.post(None)
            await ccr.Port()
        finally:
            await ccr.sleep(0.01)
            cleaned.append(True)

    async def main():
        with anyio.CancelScope() as scope:
            async with getattr(ccr, dispatcher_type)() as dispatcher:
                dispatcher.spawn(wait_then_clean_up)
                getattr(dispatcher, "run_pending", bool)()
                await started
                scope.cancel()
                await anyio.sleep_forever()
        assert (scope.cancelled_caught, dispatcher.closed, cleaned) == (True, True, [True])
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_an_eager_tasks_block_does_not_change_its_creators_dispatcher(loop_factory):
    async def use_own_dispatcher():
        async with ccr.LoopDispatcher("inner") as inner:
            await asyncio.sleep(0)
            assert ccr.current_dispatcher() is inner

    async def get_dispatcher():
        return ccr.current_dispatcher()

    async def body():
        outer = ccr.current_dispatcher()
        await asyncio.create_task(use_own_dispatcher(), eager_start=True)
        assert ccr.current_dispatcher() is outer
        async with ccr.Dispatcher(1) as threaded:
            assert await asyncio.create_task(get_dispatcher()) is threaded
        assert await ccr.spawn(get_dispatcher) is outer

    async def main():
        async with ccr.LoopDispatcher():
            await ccr.spawn(body)

    asyncio.run(main(), loop_factory=loop_factory)


def test_a_handler_can_close_its_dispatcher_from_an_eager_task():
    async def main():
        dispatcher = ccr.LoopDispatcher()

        async def request_shutdown():
            return [asyncio.create_task(dispatcher.aclose(), eager_start=True)]

        await (await dispatcher.spawn(request_shutdown))[0]
        assert dispatcher.closed

    asyncio.run(main())


def test_waiting_for_a_loop_that_moves_to_another_thread_is_not_a_deadlock(loop_factory):
    loop, may_run = loop_factory(), threading.Event()
    dispatcher = loop.run_until_complete(create_used_dispatcher())
    call = ThreadCall(lambda: may_run.wait() and loop.run_forever())
    try:
        task = dispatcher.spawn(abs, -1)
        may_run.set()
        assert task.result() == 1
        dispatcher.close()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        call.result()
        loop.close()


def test_waiting_for_a_daemon_threads_first_run_is_not_a_deadlock():
    manual, may_run = ccr.ManualDispatcher(), threading.Event()
    task = manual.spawn(abs, -1)
    call = ThreadCall(lambda: may_run.wait() and manual.close())
    may_run.set()
    assert task.result() == 1
    call.result()


def test_blocking_on_a_stopped_loop_that_has_run_no_job_is_a_deadlock():
    def block():
        loop = asyncio.new_event_loop()
        dispatcher = loop.run_until_complete(create_dispatcher())
        task = dispatcher.spawn(abs, -1)
        for function in task.result, dispatcher.close:
            with pytest.raises(ccr.Deadlock):
                function()
        loop.run_until_complete(dispatcher.aclose())
        loop.close()
        return task.result()

    assert ThreadCall(block).result() == 1


def test_close_ends_after_the_loop_has_closed_while_a_traceback_is_alive(loop_factory):
    def close_after_loop():
        loop = loop_factory()
        dispatcher = loop.run_until_complete(create_used_dispatcher())
        reader = dispatcher._reader()  # as the traceback of a KeyboardInterrupt in a job does
        task = dispatcher.spawn(print)
        loop.close()
        dispatcher.close()
        del reader
        return task.status

    assert ThreadCall(close_after_loop).result() is Status.CANCELLED


@pytest.mark.parametrize("concurrency", [1, 2])
def test_asyncio_run_ends_an_unclosed_dispatchers_handlers_and_starts_no_more(
    loop_factory, concurrency
):
    port, started, cleaned = make_port(*range(5)), ccr.Port(), []

    async def handle(item):
        try:
            started.post(None)
            await asyncio.sleep(LONG_TIMEOUT)
        finally:
            await asyncio.sleep(0.001)
            cleaned.append(item)

    async def main():
        arbiter = ccr.receive(port, handle, persist=True, concurrency=concurrency)
        ccr.LoopDispatcher().activate(arbiter)
        for _ in range(concurrency):
            await started

    asyncio.run(main(), loop_factory=loop_factory)
    assert sorted(cleaned) + drain(port) == list(range(5))


@pytest.mark.parametrize("create_wait", [ccr.Port, asyncio.Future])
def test_asyncio_run_ends_the_tasks_of_a_suspended_queue(loop_factory, create_wait):
    async def main():
        queue = ccr.DispatcherQueue("queue", ccr.LoopDispatcher())
        task = queue.spawn(await_value, create_wait())
        await queue.spawn(bool)
        queue.suspend()
        return task

    task = ThreadCall(lambda: asyncio.run(main(), loop_factory=loop_factory)).result()
    assert task.status is Status.CANCELLED


def test_a_dropped_manual_dispatcher_closes_its_descriptors_without_the_collector():
    descriptors = set(os.listdir("/proc/self/fd"))
    gc.disable()
    try:
        ccr.ManualDispatcher().fileno()
        assert set(os.listdir("/proc/self/fd")) <= descriptors
    finally:
        gc.enable()


def test_a_waiting_ask_is_exempt_from_the_limits_of_its_callers_queue():
    port = make_port("first", capacity=1)

    async def ask_repeatedly():
        replies = [port.ask(number) for number in range(4)]
        ccr.current_dispatcher().activate(ccr.receive(port, str, persist=True))
        return await asyncio.gather(*replies)

    async def main():
        async with ccr.LoopDispatcher() as dispatcher:
            queue = ccr.DispatcherQueue("queue", dispatcher, max_depth=1, overflow="discard")
            return await queue.spawn(ask_repeatedly)

    assert asyncio.run(main()) == ["0", "1", "2", "3"]


def test_blocking_on_an_ask_that_the_loop_has_yet_to_send_is_a_deadlock():
    async def main():
        port = make_port("first", capacity=1)
        async with ccr.Dispatcher(1) as threaded, ccr.LoopDispatcher():
            reply = port.ask(-1)
            threaded.activate(ccr.receive(port, str, persist=True))
            with pytest.raises(ccr.Deadlock):
                reply.result()
            return await reply

    assert ThreadCall(lambda: asyncio.run(main())).result() == "-1"


def test_stepping_a_body_twice_in_one_wakeup_ends_its_task_once():
    port, coroutines = ccr.Port(), []

    async def body():
        coroutines.append(asyncio.current_task().get_coro())
        asyncio.current_task()._log_destroy_pending = False
        return await port, await asyncio.sleep(0)

    def step_twice(coroutine):
        coroutine.send(None)
        with pytest.raises(StopIteration):
            coroutine.send(None)

    async def main():
        async with ccr.LoopDispatcher():
            task = ccr.spawn(body)
            await ccr.spawn(bool)
            coroutines[0].add_done_callback(step_twice, context=contextvars.Context())
            port.post(1)
            return await task

    loop = asyncio.new_event_loop()  # `asyncio.run` would wait for the bypassed asyncio task
    assert loop.run_until_complete(main()) == (1, None)
    loop.close()


@pytest.mark.parametrize("seed", range(int(os.environ.get("STRESS_SCALE", "1"))))
def test_each_item_is_handled_once_under_cancellation_from_other_threads(loop_factory, seed):
    port, handled, item_count, is_done = ccr.Port(8), [], 1000, threading.Event()

    async def handle(item):
        handled.append(item)
        if item % 3:
            await (asyncio.sleep(0) if item % 2 else ccr.sleep(0))

    async def take_items(timeout):
        while True:
            with anyio.move_on_after(timeout):
                await handle(await port)

    def start_and_cancel(generator):
        starters = [
            lambda: dispatcher.spawn(take_items, generator.choice([0, 1e-4, LONG_TIMEOUT])),
            lambda: dispatcher.activate(ccr.receive(port, handle)),
            lambda: dispatcher.activate(ccr.receive(port, handle, persist=True, concurrency=3)),
        ]
        while not is_done.is_set():
            tasks = [generator.choice(starters)() for _ in range(3)]
            is_done.wait(generator.random() / 2000)
            for task in tasks:
                task.cancel()
            for task in tasks:
                assert task.wait(TEST_TIMEOUT)

    with run_loop_dispatcher("stress", None, loop_factory) as dispatcher:
        calls = [ThreadCall(start_and_cancel, random.Random(2 * seed + index)) for index in (0, 1)]
        try:
            for item in range(item_count):
                port.post(item, TEST_TIMEOUT)
        finally:
            is_done.set()
            for call in calls:
                call.result()
    assert sorted(handled + drain(port)) == list(range(item_count))
