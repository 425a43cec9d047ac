"""LoopDispatcher with real asyncio code. The tests of the core run on it too: see conftest.py."""

import asyncio
import contextvars
import functools
import gc
import logging
import os
import threading

import anyio
import pytest
import uvloop
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    await_value,
    drain,
    make_port,
    raise_injected_error,
    run_python,
    run_script,
)

import ccrcore as ccr
from ccrcore import debug, io

Status = ccr.TaskStatus
LOOP_FACTORIES = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
WAITS = {
    "port": ccr.Port,
    "future": lambda: asyncio.get_running_loop().create_future(),
    "sleep": lambda: asyncio.sleep(LONG_TIMEOUT),
    "task": lambda: asyncio.create_task(asyncio.Event().wait()),
    "yield": lambda: spin_forever(),
}


async def spin_forever():
    while True:
        await asyncio.sleep(0)


@pytest.fixture(params=LOOP_FACTORIES)
def loop_factory(request):
    return LOOP_FACTORIES[request.param]


def on_loop_dispatcher(test):
    """Run a coroutine test in a LoopDispatcher's block, and check that it leaves no task."""

    async def run_test(options):
        async with asyncio.timeout(TEST_TIMEOUT), ccr.LoopDispatcher():
            await test(**options)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    @functools.wraps(test)
    def run(**options):
        for factory in LOOP_FACTORIES.values():
            asyncio.run(run_test(options), loop_factory=factory)

    return run


async def start_waiting_task(function, *args, **options):
    task = ccr.spawn(function, *args, **options)
    await ccr.spawn(bool)  # the queue is FIFO
    return task


@on_loop_dispatcher
async def test_handlers_are_asyncio_tasks_on_the_loops_thread():
    async def handle(number):
        async with asyncio.TaskGroup() as group:
            child = group.create_task(asyncio.sleep(0.001, number))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.001):
                await ccr.Port()
        with anyio.move_on_after(0.001) as scope:
            await ccr.Port()
        return child.result(), scope.cancelled_caught, threading.current_thread()

    port = ccr.Port()
    ccr.activate(ccr.receive(port, handle, persist=True, concurrency=4))
    replies = await asyncio.gather(*map(port.ask, range(8)))
    assert replies == [(number, True, threading.current_thread()) for number in range(8)]


@on_loop_dispatcher
async def test_a_generator_runs_asyncio_code_that_it_yields():
    async def use_anyio():
        with anyio.move_on_after(0.001) as scope:
            await anyio.sleep_forever()
        return scope.cancelled_caught

    def generator():
        return (yield use_anyio()), (yield make_port(1))

    assert await ccr.spawn(generator) == (True, 1)


@on_loop_dispatcher
async def test_an_exclusive_handler_keeps_its_lock_across_asyncio_waits():
    reads, writes, running, overlaps = ccr.Port(), ccr.Port(), [], set()

    async def handle(role):
        running.append(role)
        await asyncio.sleep(0.001)
        overlaps.add(tuple(running))
        running.remove(role)

    ccr.activate(
        ccr.interleave(
            exclusive=[ccr.receive(writes, handle)], concurrent=[ccr.receive(reads, handle)]
        )
    )
    asks = [reads.ask("read") if index % 3 else writes.ask("write") for index in range(30)]
    await asyncio.gather(*asks)
    assert {roles for roles in overlaps if "write" in roles} == {("write",)}
    assert max(map(len, overlaps)) > 1


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("canceller", ["ccrcore", "thread", "asyncio"])
@on_loop_dispatcher
async def test_cancelling_either_task_cancels_both_once(wait, canceller):
    events, asyncio_tasks = [], []

    async def body():
        asyncio_tasks.append(asyncio.current_task())
        child = ccr.spawn(asyncio.sleep, LONG_TIMEOUT, attached=True)
        try:
            await WAITS[wait]()
        except asyncio.CancelledError as error:
            await asyncio.sleep(0.001)
            await ccr.sleep(0.001)
            events.extend([isinstance(error, ccr.Cancelled), child])
            raise

    task = await start_waiting_task(body)
    if canceller == "thread":
        await asyncio.to_thread(task.cancel)
    else:
        (task if canceller == "ccrcore" else asyncio_tasks[0]).cancel()
    await task.ended()
    assert (task.status, asyncio_tasks[0].cancelled()) == (Status.CANCELLED, True)
    assert (events[0], events[1].status) == (canceller != "asyncio", Status.CANCELLED)


@on_loop_dispatcher
async def test_cancellation_passes_through_asyncio_and_anyio_scopes():
    children = []

    async def body():
        with anyio.move_on_after(LONG_TIMEOUT):
            async with asyncio.timeout(LONG_TIMEOUT), asyncio.TaskGroup() as group:
                children.append(group.create_task(asyncio.sleep(LONG_TIMEOUT)))
                await ccr.Port()

    task = await start_waiting_task(body)
    task.cancel()
    await task.ended()
    assert (task.status, children[0].cancelled()) == (Status.CANCELLED, True)


@on_loop_dispatcher
async def test_a_wait_that_asyncio_cancels_after_a_post_has_taken_nothing():
    port, asyncio_tasks = ccr.Port(), []

    async def take_item():
        asyncio_tasks.append(asyncio.current_task())
        return await port

    task = await start_waiting_task(take_item)
    port.post("item")
    asyncio_tasks[0].cancel()
    await task.ended()
    assert (task.status, drain(port)) == (Status.CANCELLED, ["item"])


@on_loop_dispatcher
async def test_a_foreign_cancelled_error_fails_a_handler():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    with pytest.raises(RuntimeError, match="a handler that was not cancelled"):
        await ccr.activate(ccr.receive(make_port(future), await_value))


@pytest.mark.parametrize("wait", WAITS)
@on_loop_dispatcher
async def test_a_childs_failure_cancels_its_parents_wait(wait):
    async def fail():
        await asyncio.sleep(0.001)
        raise InjectedError

    async def parent():
        ccr.spawn(fail, attached=True)
        await WAITS[wait]()

    with pytest.RaisesGroup(InjectedError):
        await ccr.spawn(parent)


@on_loop_dispatcher
async def test_a_causality_receives_the_failure_of_asyncio_code():
    port, errors = ccr.Port(), ccr.Port()

    async def handle(_):
        await asyncio.to_thread(raise_injected_error)

    ccr.activate(ccr.receive(port, handle, persist=True))
    with ccr.causality(errors):
        port.post(None)
    assert isinstance(await errors, InjectedError)


@on_loop_dispatcher
async def test_each_handler_has_its_own_context():
    variable, port = contextvars.ContextVar("variable", default=None), ccr.Port()

    async def handle(number):
        previous = variable.get()
        variable.set(number)
        if number % 2:
            await asyncio.sleep(0)
        return previous, variable.get()

    ccr.activate(ccr.receive(port, handle, persist=True))
    assert await asyncio.gather(*map(port.ask, range(6))) == [(None, n) for n in range(6)]


@on_loop_dispatcher
async def test_an_asyncio_task_that_a_handler_starts_can_await_ports():
    port = ccr.Port()

    async def body():
        eager = asyncio.create_task(await_value(port), eager_start=True)
        wrapped = asyncio.ensure_future(anext(aiter(port)))
        ccr.post_after(port, 0.001, 1)
        ccr.post_after(port, 0.001, 2)
        return await eager, await wrapped

    assert sorted(await ccr.spawn(body)) == [1, 2]


@on_loop_dispatcher
async def test_a_task_of_a_suspended_queue_does_not_resume_from_asyncio():
    queue, future = ccr.DispatcherQueue("queue", ccr.current_dispatcher()), asyncio.Future()
    task = queue.spawn(await_value, future)
    await queue.spawn(bool)
    queue.suspend()
    future.set_result("result")
    await asyncio.sleep(SHORT_TIMEOUT)
    assert not task.done()
    queue.resume()
    assert await task == "result"


@on_loop_dispatcher
async def test_a_handler_that_feeds_itself_does_not_starve_the_loop():
    port = make_port(None)
    activation = ccr.activate(ccr.receive(port, port.post, persist=True))
    spinner = ccr.spawn(spin_forever)
    await asyncio.sleep(SHORT_TIMEOUT)
    assert activation.cancel() and spinner.cancel()


@on_loop_dispatcher
async def test_blocking_on_the_loops_own_work_is_a_deadlock_that_loses_nothing():
    port, seen = ccr.Port(1), []
    ccr.activate(ccr.receive(port, seen.append, persist=True))
    task, reply = ccr.spawn(abs, -1), port.ask("first")
    for block in task.result, reply.result, lambda: port.post("rejected"):
        with pytest.raises(ccr.Deadlock, match="would stop the thread"):
            block()
    with pytest.raises(ccr.Deadlock, match="await aclose"):
        ccr.current_dispatcher().close()
    with pytest.raises(ccr.Deadlock, match="own tasks"):
        await ccr.spawn(ccr.current_dispatcher().aclose)
    assert (await task, await reply, seen) == (1, None, ["first"])


@on_loop_dispatcher
async def test_a_long_running_task_has_its_own_thread():
    task = ccr.spawn(threading.current_thread, long_running=True)
    assert task.result() is not threading.current_thread()


@on_loop_dispatcher
async def test_a_dump_shows_a_task_that_waits_for_asyncio():
    async def download_page():
        await asyncio.sleep(LONG_TIMEOUT)

    task = await start_waiting_task(download_page)
    output = debug.dump()
    task.cancel()
    assert "download_page" in output and "waits on asyncio" in output


def test_creating_one_needs_a_running_loop():
    with pytest.raises(RuntimeError, match="needs a running event loop"):
        ccr.LoopDispatcher()


@on_loop_dispatcher
async def test_a_plain_with_block_in_a_coroutine_is_an_error():
    with pytest.raises(RuntimeError, match="async with"), ccr.current_dispatcher():
        pass


def test_closing_the_loop_cancels_the_tasks_and_leaves_items_in_their_ports(loop_factory, caplog):
    loop, once_port, persistent_port, cleaned = loop_factory(), ccr.Port(), ccr.Port(), []

    async def wait_forever(wait):
        try:
            await WAITS[wait]()
        finally:
            cleaned.append(wait)

    async def start():
        dispatcher = ccr.LoopDispatcher()
        tasks = [dispatcher.spawn(wait_forever, wait) for wait in ("port", "future")]
        tasks.append(dispatcher.activate(ccr.receive(once_port, print)))
        tasks.append(dispatcher.activate(ccr.receive(persistent_port, print, persist=True)))
        await dispatcher.spawn(bool)
        return dispatcher, tasks

    dispatcher, tasks = loop.run_until_complete(start())
    once_port.post(1)
    persistent_port.post(2)
    tasks.append(dispatcher.spawn(print))
    with pytest.raises(ccr.Deadlock, match="loop is stopped"):
        dispatcher.close()
    with caplog.at_level(logging.WARNING):
        loop.close()
        gc.collect()
    assert [task.status for task in tasks] == [Status.CANCELLED] * 5
    assert (drain(once_port), drain(persistent_port), cleaned) == ([1], [2], ["port", "future"])
    assert [record.name for record in caplog.records] == ["ccrcore"]
    with pytest.raises(RuntimeError, match="its event loop is closed"):
        dispatcher.spawn(print)


def test_no_descriptor_remains_open(loop_factory):
    async def main():
        await ccr.sleep(0.001)  # opens the loop's own pipe
        descriptors = set(os.listdir("/proc/self/fd"))
        async with ccr.LoopDispatcher() as dispatcher:
            await dispatcher.spawn(asyncio.sleep, 0)
        assert set(os.listdir("/proc/self/fd")) <= descriptors

    asyncio.run(main(), loop_factory=loop_factory)


def test_the_io_dispatcher_runs_asyncio_code_for_a_synchronous_program():
    async def get_dispatchers():
        async def get_dispatcher():
            return ccr.current_dispatcher()

        return await get_dispatcher(), await asyncio.create_task(get_dispatcher())

    dispatcher = io.dispatcher()
    assert dispatcher.spawn(get_dispatchers).result(TEST_TIMEOUT) == (dispatcher, dispatcher)
    assert ThreadCall(io.dispatcher).result() is dispatcher
    with dispatcher:
        task = ccr.spawn(asyncio.sleep, SHORT_TIMEOUT, "slept")
    assert task.result(0) == "slept" and not io.dispatcher().closed


def test_exit_finishes_the_handlers_of_the_io_dispatcher_and_cancels_its_tasks():
    source = """
        import asyncio

        async def handle(item):
            await asyncio.sleep(0.01)
            print(item)

        async def wait_forever():
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                print("cleaned")

        port = ccr.Port()
        ccr.io.dispatcher().spawn(wait_forever)
        ccr.io.dispatcher().activate(ccr.receive(port, handle, persist=True))
        port.post(1)
        port.post(2)
    """
    assert run_script(source) == ["1", "2", "cleaned"]


def test_exit_reports_the_work_of_a_stopped_loop():
    source = (
        "import asyncio, ccrcore as ccr\n"
        "async def create(): return ccr.LoopDispatcher()\n"
        "loop = asyncio.new_event_loop()\n"
        "loop.run_until_complete(create()).spawn(print)"
    )
    assert "abandoned 1 task(s)" in run_python("-W", "ignore", "-c", source).stderr


@pytest.mark.parametrize("handler", ["interrupt", "interrupt_later"])
def test_ctrl_c_in_a_handler_leaves_the_loop(handler):
    source = """
        import asyncio, signal, sys

        def interrupt(_):
            signal.raise_signal(signal.SIGINT)

        async def interrupt_later(_):
            await asyncio.sleep(0)
            interrupt(_)

        async def main():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            async with ccr.LoopDispatcher():
                ccr.activate(ccr.receive(port, globals()[sys.argv[1]], persist=True))
                port.post(None)
                await asyncio.Event().wait()

        port = ccr.Port()
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(source, handler) == ["interrupted"]
