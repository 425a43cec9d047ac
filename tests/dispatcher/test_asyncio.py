"""Ports, arbiters and tasks in asyncio and uvloop tasks."""

import asyncio
import contextlib
import errno
import fcntl
import gc
import os
import resource
import sys
import termios
import types
import weakref

import pytest
import uvloop
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    assert_freed,
    await_value,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    run_script,
    start_blocked_call,
    take,
    wrap_as_kind,
)

import ccrcore as ccr
from ccrcore.futures import Future


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def new_loop(request):
    return request.param


@pytest.fixture
def run(new_loop):
    async def await_with_timeout(coroutine):
        async with asyncio.timeout(TEST_TIMEOUT):
            return await coroutine

    def run(coroutine):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(await_with_timeout(coroutine))

    return run


async def start_waiting(awaitable):
    task = asyncio.create_task(await_value(awaitable))
    await asyncio.sleep(0)
    assert not task.done()
    return task


ARBITERS = {
    "port": (lambda port: port, 1),
    "filter": (lambda port: ccr.receive(port, when=bool), 1),
    "batch": (lambda port: ccr.batch(port, 2, within=SHORT_TIMEOUT), [1]),
    "join": (lambda port: ccr.join([port, make_port(2)]), (1, 2)),
    "gather": (lambda port: ccr.gather([port, make_port(2)], 2), ([1], [2])),
    "align": (lambda port: ccr.align([port, make_port(0, 1)], key=int), (1, 1)),
    "choice": (lambda port: ccr.choice(ccr.after(LONG_TIMEOUT), port), (1, 1)),
    "task": (ccr.activate, 1),
}


@pytest.mark.parametrize("name", ARBITERS)
def test_a_post_from_another_thread_wakes_each_kind_of_wait(run, name):
    port, (create_arbiter, expected) = ccr.Port(), ARBITERS[name]

    async def main():
        task = await start_waiting(create_arbiter(port))
        ccr.post_after(port, 0.001, 1)
        return await task

    assert run(main()) == expected


def test_timers_sends_closing_and_failures_work_in_an_asyncio_task(run, dispatcher, kind):
    async def main():
        port = make_port(1, capacity=1)
        assert await ccr.choice(ccr.Port(), ccr.after(0.001)) == (1, None)
        sender, closing = (
            await start_waiting(port.send(2)),
            await start_waiting(ccr.when_closed(port)),
        )
        assert await ccr.receive(port, wrap_as_kind(kind, str)) == "1"
        await sender
        port.close()
        assert [item async for item in port] == [2]
        await closing
        with pytest.raises(ccr.Closed):
            await port
        with pytest.raises(InjectedError):
            await dispatcher.spawn(wrap_as_kind(kind, raise_injected_error))

    run(main())


def test_asyncio_gather_and_wait_for_accept_ports_tasks_and_timers(run):
    async def main():
        assert await asyncio.gather(make_port(1), ccr.spawn(abs, -2), ccr.sleep(0.001)) == [
            1,
            2,
            None,
        ]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ccr.Port(), 0.001)

    run(main())


def test_an_awaited_handler_may_use_asyncio(run):
    assert run(await_value(ccr.receive(make_port(1), lambda item: asyncio.sleep(0.001, item)))) == 1


def test_an_asyncio_future_can_be_a_branch(run):
    async def main():
        future = asyncio.ensure_future(asyncio.sleep(SHORT_TIMEOUT, "value"))
        assert await ccr.choice(make_port(1), future) == (0, 1)
        return await ccr.choice(ccr.Port(), future)

    assert run(main()) == (1, "value")


@pytest.mark.parametrize("order", ["post, cancel", "cancel, post"])
@pytest.mark.parametrize("name", [name for name in ARBITERS if name != "task"])
def test_a_cancelled_wait_leaves_its_item_to_the_next_waiter(run, name, order):
    async def main():
        port = ccr.Port()
        first, second = await start_waiting(ARBITERS[name][0](port)), await start_waiting(port)
        for step in order.split(", "):
            port.post(1) if step == "post" else first.cancel()
        assert await second == 1
        assert first.cancelled()

    run(main())


def test_a_cancelled_send_delivers_nothing_and_the_next_sender_gets_the_free_slot(run):
    async def main():
        port = make_port(0, capacity=1)
        first, second = await start_waiting(port.send(1)), await start_waiting(port.send(2))
        port.take(0)
        first.cancel()
        await second
        return drain(port)

    assert run(main()) == [2]


def test_a_timeout_while_awaiting_a_task_does_not_cancel_it(run, dispatcher):
    port = ccr.Port()
    task = dispatcher.spawn(await_value, port)

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.001):
                await task
        port.post(1)
        return await task

    assert run(main()) == 1


def test_several_loops_racing_timeouts_and_cancellations_get_each_item_once(run, pool):
    port, received, count = ccr.Port(3), ccr.Port(), 1500

    async def consume():
        with contextlib.suppress(ccr.Closed):
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.001):
                        received.post(await port)

    async def consume_and_cancel():
        while not port.closed:
            tasks = [asyncio.create_task(consume()) for _ in range(3)]
            for task in tasks:
                await asyncio.sleep(0)
                task.cancel()
            await asyncio.wait(tasks)
            await ccr.sleep(0.0005)

    async def produce():
        for number in range(count):
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.001):
                        await port.send(number)
                    break
            if number % 10 == 0:  # so that posts race with timeouts
                await ccr.sleep(0.001)
        port.close()

    for loop in [ThreadCall(run, job()) for job in (consume, consume, consume_and_cancel, produce)]:
        loop.result()
    assert sorted(drain(received)) == list(range(count))


def list_descriptors():
    return {
        int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")
    }


def test_a_burst_keeps_at_most_one_wake_up_pending(run):
    def count_unread_bytes(descriptor):
        return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)

    async def main():
        gc.collect()
        ports, before = [ccr.Port() for _ in range(100)], list_descriptors()
        tasks = [await start_waiting(port) for port in ports]
        ThreadCall(lambda: [port.post(n) for n in range(1000) for port in ports]).result()
        pipe = list_descriptors() - before
        assert max(map(count_unread_bytes, pipe)) == 1
        assert await asyncio.gather(*tasks) == [0] * 100

    run(main())


@pytest.mark.parametrize("spin", ["await", "async for", "choice", "ended task", "ping-pong"])
def test_waits_that_are_always_ready_do_not_starve_the_loop(run, spin):
    async def main():
        port, other, task = make_port(None), ccr.Port(), ccr.spawn(do_nothing)
        task.wait(TEST_TIMEOUT)
        iterator = aiter(port)
        timer = asyncio.get_running_loop().create_future()
        timer.get_loop().call_later(0.001, timer.set_result, None)

        async def echo():
            async for item in other:
                port.post(item)

        echo_task = await start_waiting(echo())
        for _ in range(2_000_000):
            if timer.done():
                break
            wait = {
                "async for": lambda: anext(iterator),
                "choice": lambda: ccr.choice(port),
                "ended task": lambda: task,
            }
            await wait.get(spin, lambda: port)()
            (other if spin == "ping-pong" else port).post(None)
        assert timer.done()
        other.close()
        await echo_task

    run(main())


@pytest.mark.parametrize("posted", ["before the close", "after the close"])
def test_a_closed_loop_does_not_consume_an_item(new_loop, posted):
    port, loop = ccr.Port(), new_loop()
    loop.set_exception_handler(do_nothing)
    task = loop.run_until_complete(start_waiting(port))
    taker = start_blocked_call(port.take)
    if posted == "before the close":
        port.post(1)
    loop.close()
    if posted == "after the close":
        port.post(1)
    assert taker.result() == 1
    assert not task.done()


def test_a_loop_that_is_not_running_does_not_keep_an_item_from_a_later_taker(new_loop):
    port = ccr.Port()
    with contextlib.closing(new_loop()) as loop:
        task = loop.run_until_complete(start_waiting(port))
        port.post(1)
        assert port.take(TEST_TIMEOUT) == 1
        port.post(2)
        assert loop.run_until_complete(task) == 2


@pytest.mark.parametrize("name", ["port", "filter", "join", "gather", "choice"])
def test_waiters_on_a_stopped_loop_do_not_keep_an_item_from_a_waiting_thread(new_loop, name):
    port = ccr.Port()
    with contextlib.closing(new_loop()) as loop:
        tasks = [loop.run_until_complete(start_waiting(ARBITERS[name][0](port))) for _ in range(3)]
        taker = start_blocked_call(port.take)
        port.post(2)
        assert taker.result() == 2
        for _ in tasks:
            port.post(1)
        assert loop.run_until_complete(asyncio.gather(*tasks)) == [ARBITERS[name][1]] * 3


def test_a_sender_on_a_stopped_loop_does_not_keep_a_free_slot_from_a_waiting_thread(new_loop):
    port = make_port(0, capacity=1)
    with contextlib.closing(new_loop()) as loop:
        task = loop.run_until_complete(start_waiting(port.send(1)))
        sender = start_blocked_call(port.post, 2)
        assert take(port, 2) == [0, 2]
        sender.result()
        loop.run_until_complete(task)
        assert drain(port) == [1]


def test_a_waiter_on_a_blocked_loop_does_not_keep_an_item_from_another_loop(run, new_loop):
    port = ccr.Port()

    async def main():
        task = await start_waiting(port)
        other_task = await asyncio.to_thread(other_loop.run_until_complete, start_waiting(port))
        port.post(1)
        assert ThreadCall(other_loop.run_until_complete, other_task).result() == 1
        port.post(2)
        return await task

    with contextlib.closing(new_loop()) as other_loop:
        assert run(main()) == 2


def test_an_item_wakes_only_the_oldest_waiter_of_a_loop_even_after_a_stall(new_loop):
    port, other_port, step_log = ccr.Port(), ccr.Port(), []

    @types.coroutine
    def log_wakeups(index):
        for suspension in port.__await__():
            yield suspension
            step_log.append(index)

    with contextlib.closing(new_loop()) as loop:
        tasks = [loop.run_until_complete(start_waiting(log_wakeups(index))) for index in range(20)]
        other_task = loop.run_until_complete(start_waiting(other_port))
        taker = start_blocked_call(other_port.take)
        port.post(None)
        other_port.post(None)
        taker.result()  # the stall has been detected
        other_port.post(None)
        loop.run_until_complete(other_task)
        assert step_log == [0]
        for _ in tasks[1:]:
            port.post(None)
        loop.run_until_complete(asyncio.gather(*tasks))
    assert step_log == list(range(20))


def test_a_forked_child_detects_a_stopped_loop():
    assert run_script("""
        import asyncio, os, threading, warnings

        async def take_item(port):
            return await port

        def pass_stopped_loop():
            port, loops = ccr.Port(), [asyncio.new_event_loop() for _ in range(2)]
            tasks = [loop.create_task(take_item(port)) for loop in loops]
            for loop in loops:
                loop.run_until_complete(asyncio.sleep(0))
            for item in (1, 0):
                port.post(item)
                print(loops[item].run_until_complete(tasks[item]), flush=True)
                loops[item].close()

        pass_stopped_loop()
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            pass_stopped_loop()
        else:
            os.wait()
    """) == ["1", "0", "1", "0"]


def test_a_wait_with_no_free_descriptor_raises_in_its_task_and_takes_nothing(run):
    async def main():
        port, limits = ccr.Port(), resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            with pytest.raises(OSError, match=os.strerror(errno.EMFILE)):
                await port
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        task = await start_waiting(port)
        port.post(1)
        return await task

    assert run(main()) == 1


@pytest.mark.parametrize("method", ["add_reader", "call_later"])
def test_a_loop_method_that_fails_during_suspension_raises_in_the_task(method, monkeypatch):
    async def main():
        port = ccr.Port()
        with monkeypatch.context() as patches:
            patches.setattr(asyncio.get_running_loop(), method, raise_injected_error)
            with pytest.raises(InjectedError):
                await ccr.choice(port, ccr.after(LONG_TIMEOUT))
        task = await start_waiting(port)
        port.post(1)
        return await task

    assert asyncio.run(main()) == 1


@pytest.mark.parametrize("driver", ["asyncio", "ccrcore"])
@pytest.mark.parametrize("is_done_first", [False, True])
@pytest.mark.parametrize(
    ("complete", "expected"),
    [
        (lambda future: future.set_result((1, 2)), (1, 2)),
        (lambda future: future.set_exception(InjectedError()), InjectedError),
        (lambda future: future.set_exception(StopIteration()), RuntimeError),
        (Future.cancel, ccr.Cancelled),
    ],
    ids=["result", "exception", "StopIteration", "cancelled"],
)
def test_an_executors_future_is_awaitable(
    run, dispatcher, driver, is_done_first, complete, expected
):
    future = Future()

    async def get_outcome():
        try:
            return await future
        except (Exception, ccr.Cancelled) as error:
            return type(error)

    async def main():
        if is_done_first:
            complete(future)
        if driver == "asyncio":
            task = asyncio.create_task(get_outcome())
            await asyncio.sleep(0)
        else:
            task = dispatcher.spawn(get_outcome)
            run_ready_jobs(dispatcher)
        if not is_done_first:
            ThreadCall(complete, future).result()
        return await task

    assert run(main()) == expected


def test_a_timeout_while_awaiting_a_future_does_not_cancel_it(run):
    async def main():
        future = Future()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.001)
        future.set_result(1)
        return await asyncio.gather(future, future)

    assert run(main()) == [1, 1]


def test_a_finished_loop_is_freed_with_its_descriptors(run):
    async def main():
        await start_waiting(ccr.Port())
        await ccr.sleep(0.001)
        return weakref.ref(asyncio.get_running_loop())

    assert_freed(run(main()))
    before = list_descriptors()
    assert_freed(*[run(main()) for _ in range(5)])
    assert list_descriptors() <= before


@pytest.mark.parametrize("options", [{}, {"long_running": True}], ids=["worker", "own thread"])
def test_a_task_may_run_a_loop_of_its_own(run, dispatcher, options):
    def run_loop():
        return run(await_value(ccr.choice(ccr.Port(), ccr.after(0.001))))

    assert dispatcher.spawn(run_loop, **options).result(TEST_TIMEOUT) == (1, None)


def test_awaiting_asyncio_on_a_dispatcher_raises_an_error_that_names_submit(dispatcher, new_loop):
    with contextlib.closing(new_loop()) as loop:
        for foreign in (asyncio.sleep(LONG_TIMEOUT), asyncio.Event().wait(), loop.create_future()):
            error = dispatcher.spawn(await_value, foreign).exception(TEST_TIMEOUT)
            assert "ccrcore.io.submit" in str(error)


def test_a_causality_follows_an_asyncio_tasks_sends(run, dispatcher):
    port, caught = make_port(do_nothing, capacity=1), ccr.Port()

    async def main():
        with ccr.causality(caught):
            sender = await start_waiting(port.send(raise_injected_error))
        dispatcher.activate(ccr.receive(port, lambda function: function(), persist=True))
        await sender
        return await caught

    assert isinstance(run(main()), InjectedError)
