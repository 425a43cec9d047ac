"""Calls from a coroutine that must not block its loop: closing, asking and limited spawning."""

import asyncio
import threading

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    InjectedError,
    await_value,
    block_workers,
    drain,
    make_port,
    raise_injected_error,
)

import ccrcore as ccr
from ccrcore.testing import Simulation

Status = ccr.TaskStatus


@pytest.fixture(params=["Dispatcher", "LoopDispatcher", "ManualDispatcher"])
def dispatcher_type(request):
    return getattr(ccr, request.param)


async def wait_then_clean_up(cleaned):
    try:
        await ccr.Port()
    finally:
        await ccr.sleep(0.001)
        cleaned.append(True)


def test_async_with_waits_for_tasks_that_need_the_loop(dispatcher_type):
    async def main():
        port, threads = ccr.Port(), set(threading.enumerate())
        async with dispatcher_type() as dispatcher:
            task = ccr.spawn(await_value, port)
            asyncio.get_running_loop().call_later(SHORT_TIMEOUT, port.post, "late")
        assert (task.result(0), dispatcher.closed) == ("late", True)
        assert set(threading.enumerate()) <= threads

    asyncio.run(main())


def test_async_with_raises_unhandled_failures(dispatcher_type):
    async def main():
        async with dispatcher_type():
            ccr.spawn(raise_injected_error)

    with pytest.RaisesGroup(InjectedError):
        asyncio.run(main())


@pytest.mark.parametrize("stage", ["block", "exit"])
def test_cancelling_async_with_cancels_the_tasks_and_waits_for_their_cleanup(
    dispatcher_type, stage
):
    cleaned = []

    async def main():
        async with asyncio.timeout(None) as scope, dispatcher_type() as dispatcher:
            ccr.spawn(wait_then_clean_up, cleaned)
            getattr(dispatcher, "run_pending", bool)()
            while not dispatcher.stats()["waiting"]:
                await asyncio.sleep(0.001)
            scope.reschedule(asyncio.get_running_loop().time() + SHORT_TIMEOUT)
            if stage == "block":
                await asyncio.sleep(LONG_TIMEOUT)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert cleaned == [True]


def test_a_task_closes_another_dispatcher_without_blocking_its_worker(dispatcher):
    async def main():
        async with ccr.Dispatcher(1):
            task = ccr.spawn(await_value, ccr.after(SHORT_TIMEOUT, lambda: "slept"))
        return task.result(0), ccr.current_dispatcher()

    assert dispatcher.spawn(main).result() == ("slept", dispatcher)


def test_a_close_timeout_cancels_what_is_still_running(dispatcher_type):
    async def main():
        dispatcher = dispatcher_type()
        task = dispatcher.spawn(await_value, ccr.Port())
        await dispatcher.aclose(timeout=SHORT_TIMEOUT)
        assert (task.status, dispatcher.closed) == (Status.CANCELLED, True)

    asyncio.run(main())


@pytest.mark.parametrize(("timeout", "end_time"), [(5, 5), (60, 10)])
def test_a_close_timeout_follows_a_simulations_clock(timeout, end_time):
    with Simulation() as simulation:
        short, long = (ccr.spawn(await_value, ccr.sleep(seconds)) for seconds in (1, 10))
        simulation.close(timeout=timeout)
    assert (short.status, simulation.now) == (Status.COMPLETED, end_time)
    assert long.status is (Status.CANCELLED if timeout < 10 else Status.COMPLETED)


def test_a_bad_close_timeout_leaves_the_dispatcher_open(dispatcher):
    with pytest.raises(ValueError, match="timeout"):
        dispatcher.close(timeout=-1)
    assert dispatcher.spawn(abs, -1).result() == 1


@pytest.mark.parametrize("name", ["Dispatcher", "LoopDispatcher"])
def test_asks_of_a_full_port_are_sent_in_order_before_closing_ends(name):
    async def main():
        port, seen = ccr.Port(1), []
        async with getattr(ccr, name)():
            replies = [port.ask(number) for number in range(50)]
            ccr.activate(ccr.receive(port, seen.append, persist=True))
            for number in range(50, 200):
                replies.append(port.ask(number))
                await asyncio.sleep(0)
        assert seen == list(range(200)) and all(reply.done() for reply in replies)

    asyncio.run(main())


def test_an_ask_that_times_out_is_never_sent_and_keeps_the_others_in_order():
    async def main():
        port = make_port("first", capacity=1)
        async with ccr.Dispatcher():
            replies = port.ask("second"), port.ask("expired", SHORT_TIMEOUT), port.ask("third")
            with pytest.raises(TimeoutError, match="free slot"):
                await replies[1]
            with pytest.raises(TimeoutError):
                port.ask("not waiting", 0)
            assert [await port for _ in range(3)] == ["first", "second", "third"]
        assert drain(port) == []

    asyncio.run(main())


def test_a_waiting_ask_fails_when_its_port_closes():
    async def main():
        port = make_port("first", capacity=1)
        async with ccr.Dispatcher():
            reply = port.ask("second")
            port.close()
            with pytest.raises(ccr.Closed):
                await reply

    asyncio.run(main())


def test_a_waiting_ask_is_reported_when_its_dispatcher_is_cancelled():
    async def main():
        async with ccr.Dispatcher() as dispatcher:
            make_port("first", capacity=1).ask("second")
            await dispatcher.aclose(cancel=True)

    with pytest.RaisesGroup(pytest.RaisesExc(ccr.Dropped, match="cancelled before")):
        asyncio.run(main())


def test_spawning_past_max_depth_does_not_block_the_loop(dispatcher):
    async def main():
        queue = ccr.DispatcherQueue("limited", dispatcher, max_depth=1)
        with block_workers(dispatcher):
            tasks = [queue.spawn(abs, -number) for number in range(5)]
        return await asyncio.gather(*tasks)

    assert asyncio.run(main()) == list(range(5))


@pytest.mark.parametrize("name", ["Dispatcher", "LoopDispatcher"])
def test_max_rate_postpones_the_task_instead_of_blocking_the_loop(name):
    async def main():
        async with getattr(ccr, name)() as dispatcher:
            slow_queue = ccr.DispatcherQueue("slow", dispatcher, max_rate=1 / LONG_TIMEOUT)
            first, second = slow_queue.spawn(abs, -1), slow_queue.spawn(abs, -2)
            assert (await first, second.wait(SHORT_TIMEOUT), second.cancel()) == (1, False, True)
            queue = ccr.DispatcherQueue("fast", dispatcher, max_rate=200)
            tasks = [queue.spawn(abs, -number) for number in range(25)]
        assert [task.result(0) for task in tasks] == list(range(25))

    asyncio.run(main())
