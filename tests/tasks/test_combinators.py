"""Tasks in `join`, and in asyncio's `wait`, `as_completed`, `gather`, `wait_for` and `shield`."""

import asyncio
import threading

import pytest
import uvloop
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    await_value,
    make_port,
    raise_injected_error,
)

import ccrcore as ccr
from ccrcore.testing import Simulation


@pytest.fixture(params=[None, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request):
    def run_coroutine(coroutine):
        # In debug mode, a loop rejects calls from other threads.
        return asyncio.run(coroutine, loop_factory=request.param, debug=True)

    return run_coroutine


def spawn_delayed(queue, function, *args):
    return queue.spawn(await_value, ccr.after(SHORT_TIMEOUT, lambda: function(*args)))


def spawn_cancelled(queue):
    task = queue.spawn(await_value, ccr.Port())
    queue.activate(ccr.after(SHORT_TIMEOUT, task.cancel))
    return task


@pytest.mark.parametrize("on_loop", [False, True], ids=["Dispatcher", "LoopDispatcher"])
def test_asyncio_wait_follows_return_when(run, on_loop):
    async def main():
        async with ccr.LoopDispatcher() if on_loop else ccr.Dispatcher(2) as queue:
            port = ccr.Port()
            blocked, completed = queue.spawn(await_value, port), spawn_delayed(queue, abs, -1)
            result = await asyncio.wait([blocked, completed], return_when=asyncio.FIRST_COMPLETED)
            assert result == ({completed}, {blocked})

            cancelled = spawn_cancelled(queue)
            failed = queue.activate(ccr.choice(cancelled.ended())).then(raise_injected_error)
            tasks = [blocked, completed, cancelled, failed]
            result = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            assert result == ({completed, cancelled, failed}, {blocked})
            assert isinstance(failed.exception(), InjectedError)

            assert (await asyncio.wait(tasks, timeout=SHORT_TIMEOUT))[1] == {blocked}
            ccr.post_after(port, SHORT_TIMEOUT)
            future = asyncio.ensure_future(asyncio.sleep(0))
            assert await asyncio.wait([*tasks, future]) == ({*tasks, future}, set())

    run(main())


@pytest.mark.parametrize(
    "return_when", [asyncio.FIRST_COMPLETED, asyncio.FIRST_EXCEPTION, asyncio.ALL_COMPLETED]
)
def test_asyncio_wait_does_not_retrieve_a_failure(run, return_when):
    async def main(queue):
        tasks = [spawn_delayed(queue, raise_injected_error) for _ in range(2)]
        await asyncio.wait(tasks, return_when=return_when)

    with pytest.RaisesGroup(InjectedError, InjectedError), ccr.Dispatcher(1) as queue:
        run(main(queue))


def test_asyncio_wait_removes_its_callback(run, monkeypatch):
    async def main():
        await asyncio.wait([promise.task], timeout=0)
        monkeypatch.setattr(
            "ccrcore._core.task.asyncio_interop.LoopCallback.__call__",
            lambda *args: calls.append(args),
        )
        promise.set_result()

    promise, calls = ccr.Promise(), []
    run(main())
    assert calls == []


def test_a_done_callback_from_a_coroutine_runs_on_the_thread_that_ends_the_task(run, dispatcher):
    async def main():
        port, threads = ccr.Port(), ccr.Port()
        task = dispatcher.spawn(await_value, port)
        task.add_done_callback(lambda _: threads.post(threading.current_thread()))
        port.post(None)
        return await threads

    assert run(main()) is not threading.current_thread()


def test_remove_done_callback_removes_every_equal_callback():
    promise, removed, kept = ccr.Promise(), [], []
    for callback in (removed.append, kept.append, removed.append):
        promise.task.add_done_callback(callback)
    assert promise.task.remove_done_callback(removed.append) == 2
    promise.set_result()
    assert (removed, kept) == ([], [promise.task])
    assert promise.task.remove_done_callback(kept.append) == 0


def test_as_completed_gives_outcomes_in_completion_order(run, dispatcher):
    async def main():
        port = ccr.Port()
        tasks = [dispatcher.spawn(await_value, port), spawn_delayed(dispatcher, abs, -1)]
        values = []
        for next_value in asyncio.as_completed(tasks):
            values.append(await next_value)
            port.post(2)
        tasks = [spawn_delayed(dispatcher, raise_injected_error), spawn_cancelled(dispatcher)]
        errors = {type(future.exception()) async for future in asyncio.as_completed(tasks)}
        return values, errors

    assert run(main()) == ([1, 2], {InjectedError, ccr.Cancelled})


def test_gather_gives_values_failures_and_cancellations(run, dispatcher):
    async def main():
        tasks = [
            spawn_delayed(dispatcher, abs, -1),
            spawn_delayed(dispatcher, raise_injected_error),
            spawn_cancelled(dispatcher),
        ]
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert list(map(type, run(main()))) == [int, InjectedError, ccr.Cancelled]


def test_a_failure_that_gather_drops_is_reported(run):
    async def main(queue):
        port = ccr.Port()
        second = queue.activate(ccr.receive(port, int))
        with pytest.raises(InjectedError):
            await asyncio.gather(spawn_delayed(queue, raise_injected_error), second)
        port.post("not a number")
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    with pytest.RaisesGroup(ValueError), ccr.Dispatcher(1) as queue:
        run(main(queue))


@pytest.mark.parametrize("wrap", [lambda task: task, asyncio.shield], ids=["plain", "shield"])
def test_wait_for_leaves_the_task_running(run, dispatcher, wrap):
    async def main():
        port = ccr.Port()
        task = dispatcher.spawn(await_value, port)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(wrap(task), SHORT_TIMEOUT)
        port.post("item")
        with pytest.raises(InjectedError):
            await asyncio.wait_for(wrap(dispatcher.spawn(raise_injected_error)), TEST_TIMEOUT)
        return await asyncio.wait_for(wrap(task), TEST_TIMEOUT)

    assert run(main()) == "item"


def test_a_join_takes_tasks_and_ports(wait_mode, pool):
    task = spawn_delayed(pool, abs, -1)
    assert wait_mode.run(ccr.join([task, make_port(2), task])) == (1, 2, 1)


def test_a_join_raises_the_failure_of_a_task_and_takes_nothing(wait_mode, pool):
    port = make_port("item")
    with pytest.raises(InjectedError):
        wait_mode.run(ccr.join([port, spawn_delayed(pool, raise_injected_error)]))
    assert len(port) == 1


def test_a_join_of_a_cancelled_task_raises_cancelled(pool):
    with pytest.raises(ccr.Cancelled, match="task was cancelled"):
        ccr.join([ccr.Port(), spawn_cancelled(pool)]).wait(TEST_TIMEOUT)


def test_a_failure_that_a_join_does_not_raise_is_reported():
    with pytest.raises(InjectedError), Simulation() as simulation:
        task = spawn_delayed(simulation, raise_injected_error)
        assert ccr.choice(ccr.join([task]), ccr.after(0)).wait() == (1, None)
