"""Checks asyncio's executor and thread-safe calls. Every check also passes without `install()`.

Arguments: "installed" or "standard"; "asyncio" or "uvloop"; "debug" or "release".
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import gc
import importlib
import inspect
import os
import resource
import signal
import socket
import sys
import threading
import weakref

import ccrcore

TIMEOUT = 20
REPEAT_COUNT = 200
StandardExecutor = concurrent.futures.ThreadPoolExecutor
variable = contextvars.ContextVar("variable", default="unset")


class Result:
    pass


def raise_error(error):
    raise error


@contextlib.contextmanager
def expect_error(error_type):
    try:
        yield
    except error_type:
        return
    raise AssertionError(f"{error_type.__name__} was not raised")


def list_descriptors():
    return sorted(os.listdir("/proc/self/fd"))


async def check_results_and_context(loop):
    variable.set("caller")
    assert await asyncio.to_thread(lambda: (variable.get(), variable.set("thread"))[0]) == "caller"
    assert variable.get() == "caller"
    future = loop.run_in_executor(None, divmod, 7, 2)
    assert type(future) is asyncio.Future
    assert await future == (3, 1)
    calls = [asyncio.to_thread(abs, -number) for number in range(REPEAT_COUNT)]
    assert await asyncio.gather(*calls) == list(range(REPEAT_COUNT))


async def check_callbacks_keep_their_order_and_context(loop):
    for count in (1, 3):
        gate, finished, seen = threading.Event(), asyncio.Event(), []

        def record_call(_, seen=seen, finished=finished):
            seen.append(variable.get())
            finished.set()

        future = loop.run_in_executor(None, gate.wait)
        for index in range(count):
            variable.set(index)
            future.add_done_callback(lambda done, record=record_call: record(done))
        gate.set()
        await finished.wait()
        assert seen == list(range(count))


async def check_exceptions(loop):
    for raised, expected in [
        (KeyError, KeyError),
        (SystemExit, SystemExit),
        (StopIteration, RuntimeError),
        (concurrent.futures.CancelledError, asyncio.CancelledError),
        (concurrent.futures.InvalidStateError, asyncio.InvalidStateError),
    ]:
        with expect_error(expected):
            await asyncio.to_thread(raise_error, raised())


async def check_unretrieved_and_failing_callbacks_are_reported(loop):
    reports = []
    loop.set_exception_handler(lambda _, context: reports.append(type(context["exception"])))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loop.run_in_executor(pool, raise_error, KeyError)
        loop.run_in_executor(pool, int).add_done_callback(lambda _: 1 / 0)
        await loop.run_in_executor(pool, int)
    while len(reports) < 2:
        gc.collect()
        await asyncio.sleep(0)
    assert set(reports) == {KeyError, ZeroDivisionError}


async def check_cancellation_in_both_directions(loop):
    gate, calls = threading.Event(), []
    pool = concurrent.futures.ThreadPoolExecutor(1, "custom")
    loop.set_default_executor(pool)
    assert (await asyncio.to_thread(threading.current_thread)).name == "custom_0"
    running = loop.run_in_executor(None, gate.wait)
    queued = asyncio.create_task(asyncio.to_thread(calls.append, "cancelled"))
    await asyncio.sleep(0)
    queued.cancel()
    with expect_error(asyncio.CancelledError):
        await queued
    running.cancel()
    gate.set()
    await asyncio.to_thread(calls.append, "later")
    assert calls == ["later"]

    gate.clear()
    loop.run_in_executor(None, gate.wait)
    queued = loop.run_in_executor(None, int)
    pool.shutdown(wait=False, cancel_futures=True)
    gate.set()
    assert queued.cancelled()


async def check_shutdown_delivers_earlier_results(loop):
    futures = [loop.run_in_executor(None, abs, -number) for number in range(20)]
    await loop.shutdown_default_executor()
    assert [future.result() for future in futures] == list(range(20))
    with expect_error(RuntimeError):
        await asyncio.to_thread(int)


async def check_wrapping_a_done_future_completes_at_once(_):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(abs, -1)
    assert asyncio.wrap_future(future).result() == 1


async def check_foreign_executor(loop):
    with StandardExecutor(1) as pool:
        for number in range(REPEAT_COUNT):
            assert await loop.run_in_executor(pool, abs, -number) == number


async def check_threadsafe_callbacks_precede_the_result(loop):
    seen = []
    for number in range(REPEAT_COUNT):
        future = loop.run_in_executor(None, loop.call_soon_threadsafe, seen.append, number)
        if future.done():  # only asyncio's own code completes it without yielding
            assert concurrent.futures.ThreadPoolExecutor is StandardExecutor
            continue
        await future
        assert seen[-1] == number


async def check_io_and_timers_are_not_starved(loop):
    reader, writer = socket.socketpair()
    with reader, writer:
        seen = []
        loop.add_reader(reader, lambda: seen.extend(reader.recv(100)))
        for number in range(REPEAT_COUNT):
            await asyncio.to_thread(writer.send, bytes([number]))
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            assert seen[-1] == number
        loop.remove_reader(reader)
    loop.call_later(0.002, seen.clear)
    while seen:
        await asyncio.to_thread(int)


async def check_signal_handlers_run(loop):
    seen = []
    loop.add_signal_handler(signal.SIGUSR1, seen.append, True)
    await asyncio.to_thread(os.kill, os.getpid(), signal.SIGUSR1)
    while not seen:
        await asyncio.to_thread(int)


async def check_many_threads_lose_no_wakeup(loop):
    def make_round_trips():
        return sum(
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 1), loop).result(TIMEOUT)
            for _ in range(REPEAT_COUNT)
        )

    counts = await asyncio.gather(*(asyncio.to_thread(make_round_trips) for _ in range(4)))
    assert counts == [REPEAT_COUNT] * 4


async def check_result_is_freed_without_the_collector(loop):
    loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(1))
    gc.disable()
    reference = weakref.ref(await asyncio.to_thread(Result))
    while reference() is not None:
        await asyncio.to_thread(int)
    gc.enable()


async def check_no_free_descriptor(loop):
    pool, limits = (
        concurrent.futures.ThreadPoolExecutor(),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        assert [await loop.run_in_executor(pool, abs, -number) for number in range(3)] == [0, 1, 2]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        pool.shutdown()


async def check_idle_loop_sleeps(loop):
    if not isinstance(loop, asyncio.SelectorEventLoop):
        return
    await asyncio.to_thread(int)
    timeouts, select = [], loop._selector.select
    loop._selector.select = lambda timeout: timeouts.append(timeout) or select(timeout)
    await asyncio.sleep(0.05)
    assert len(timeouts) < 20, timeouts


def check_stop_and_close(loop):
    seen = []

    async def stop_loop():
        for _ in range(REPEAT_COUNT):
            await asyncio.to_thread(int)
        loop.stop()
        for _ in range(5):
            await asyncio.sleep(0)
        seen.append(True)

    task = loop.create_task(stop_loop())
    loop.run_forever()
    assert not seen
    loop.run_until_complete(task)

    async def start_call():
        return loop.run_in_executor(pool, gate.wait)

    gate = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = loop.run_until_complete(start_call())
        loop.close()
        gate.set()
    assert not future.done()
    with expect_error(RuntimeError):
        loop.call_soon_threadsafe(int)


def main(mode, loop_module, build):
    if mode == "installed":
        ccrcore.install()
    new_loop = importlib.import_module(loop_module).new_event_loop
    checks = [check for name, check in globals().items() if name.startswith("check_")]
    asyncio.run(asyncio.to_thread(int), loop_factory=new_loop)  # uvloop keeps some descriptors
    descriptors = list_descriptors()
    for check in checks:
        with contextlib.closing(new_loop()) as loop:
            loop.set_debug(build == "debug")
            loop.slow_callback_duration = TIMEOUT
            if inspect.iscoroutinefunction(check):
                loop.run_until_complete(asyncio.wait_for(check(loop), TIMEOUT))
            else:
                check(loop)
        assert list_descriptors() == descriptors, check
    print(len(checks), "passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
