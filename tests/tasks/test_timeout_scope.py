"""`with timeout(seconds)` in tasks, handlers, threads and asyncio tasks."""

import asyncio
import contextlib
import gc
import weakref
from datetime import timedelta

import pytest
import uvloop
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    ThreadCall,
    assert_freed,
    drain,
    make_port,
    take,
)

import ccrcore as ccr
from ccrcore.testing import Simulation

ASYNCIO_HOSTS = ("asyncio", "uvloop", "loop coroutine", "loop generator")
TASK_HOSTS = ("coroutine", "generator", "function", "handler", "loop coroutine", "simulation")


@pytest.fixture
def dispatcher(errors):
    """Always has a worker thread: these tests block in tasks, and cover loops explicitly."""
    dispatcher = ccr.Dispatcher(1, on_error=errors.post)
    yield dispatcher
    dispatcher.close(cancel=True)


def as_coroutine_function(scenario):
    """A scenario is a generator function that yields each waitable to wait for."""

    async def run_scenario():
        generator = scenario()
        resume, value = generator.send, None
        while True:
            try:
                waitable = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = generator.send, await waitable
            except BaseException as error:
                resume, value = generator.throw, error

    return run_scenario


def as_blocking_function(scenario):
    def run_scenario(*_):
        generator = scenario()
        resume, value = generator.send, None
        while True:
            try:
                waitable = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = generator.send, waitable.wait()
            except BaseException as error:
                resume, value = generator.throw, error

    return run_scenario


def run_on_host(host, dispatcher, scenario):
    coroutine_function, function = as_coroutine_function(scenario), as_blocking_function(scenario)
    match host:
        case "thread":
            return ThreadCall(function).result()
        case "asyncio" | "uvloop":
            loop_factory = uvloop.new_event_loop if host == "uvloop" else None
            return asyncio.run(coroutine_function(), loop_factory=loop_factory)
        case "blocking asyncio":

            async def block_loop():
                return function()

            return asyncio.run(block_loop())
        case "simulation":
            return Simulation().run(coroutine_function)
        case "simulation block":
            with Simulation():
                return function()
        case "handler":
            port = ccr.Port()
            dispatcher.activate(ccr.receive(port, function, persist=True))
            return port.ask(None).result(TEST_TIMEOUT)
    queue = ccr.io.dispatcher() if host.startswith("loop") else dispatcher
    body = {"coroutine": coroutine_function, "generator": scenario, "function": function}
    return queue.spawn(body[host.split()[-1]]).result(TEST_TIMEOUT)


@pytest.fixture(
    params=sorted({*ASYNCIO_HOSTS, *TASK_HOSTS, "thread", "blocking asyncio", "simulation block"})
)
def run(request, dispatcher):
    return lambda scenario: run_on_host(request.param, dispatcher, scenario)


@pytest.fixture(params=TASK_HOSTS)
def run_in_task(request, dispatcher):
    return lambda scenario: run_on_host(request.param, dispatcher, scenario)


@pytest.fixture(params=["asyncio", "uvloop", "loop dispatcher"])
def run_in_asyncio(request):
    def run_coroutine_function(function):
        if request.param == "loop dispatcher":
            return ccr.io.dispatcher().spawn(function).result(TEST_TIMEOUT)
        loop_factory = uvloop.new_event_loop if request.param == "uvloop" else None
        return asyncio.run(function(), loop_factory=loop_factory)

    return run_coroutine_function


def receive_nothing():
    return ccr.receive(ccr.Port())


def test_an_expired_scope_raises_timeout_error_and_takes_nothing(run):
    left, right = make_port(1), ccr.Port()

    def scenario():
        with pytest.raises(TimeoutError, match=r"timeout\(0.01\)"), ccr.timeout(0.01) as scope:
            yield ccr.join([left, right])
        right.post(2)
        return scope.expired(), (yield ccr.join([left, right]))

    assert run(scenario) == (True, (1, 2))


@pytest.mark.parametrize("seconds", [None, LONG_TIMEOUT, timedelta(hours=1), float("inf")])
def test_a_scope_that_does_not_expire_has_no_effect(run, seconds):
    def scenario():
        with ccr.timeout(seconds) as scope:
            yield ccr.sleep(1e-4)
        return scope.expired()

    assert run(scenario) is False


def test_a_scope_interrupts_nothing_after_its_block(run):
    def scenario():
        with ccr.timeout(0):
            pass
        return (yield ccr.after(SHORT_TIMEOUT, lambda: "finished"))

    assert run(scenario) == "finished"


def test_a_scope_interrupts_waits_that_are_always_ready(run):
    port = make_port("item")

    def scenario():
        with pytest.raises(TimeoutError), ccr.timeout(0):
            while True:
                port.post((yield ccr.receive(port)))

    run(scenario)
    assert drain(port) == ["item"]


def test_an_inner_except_clause_cannot_swallow_the_outer_expiry(run):
    def scenario():
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT) as outer:
            try:
                with ccr.timeout(LONG_TIMEOUT) as inner, ccr.timeout(None):
                    yield receive_nothing()
            except Exception:
                return "swallowed"
        return outer.expired(), inner.expired()

    assert run(scenario) == (True, False)


def test_an_inner_expiry_leaves_the_outer_scope_active(run):
    def scenario():
        with ccr.timeout(LONG_TIMEOUT) as outer:
            with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
                yield receive_nothing()
            yield ccr.sleep(1e-4)
        return outer.expired()

    assert run(scenario) is False


def test_an_inner_expiry_during_cleanup_does_not_replace_the_outer_expiry(run):
    def scenario():
        with pytest.raises(TimeoutError), ccr.timeout(0):
            try:
                with ccr.timeout(SHORT_TIMEOUT):
                    try:
                        yield receive_nothing()
                    finally:
                        yield ccr.sleep(3 * SHORT_TIMEOUT)
            except TimeoutError:
                return "swallowed"
        return "propagated"

    assert run(scenario) == "propagated"


def test_cleanup_may_wait_and_have_its_own_scope(run):
    events = []

    def scenario():
        with pytest.raises(TimeoutError), ccr.timeout(0):
            try:
                yield receive_nothing()
            finally:
                events.append((yield ccr.after(SHORT_TIMEOUT, lambda: "waited")))
                with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
                    yield receive_nothing()
                events.append("timed out")

    run(scenario)
    assert events == ["waited", "timed out"]


def test_a_spawned_task_does_not_inherit_the_scope(run):
    port = ccr.Port()

    async def take_item():
        return await port

    def scenario():
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
            task = ccr.spawn(take_item)
            yield ccr.choice(task)
        yield ccr.sleep(SHORT_TIMEOUT)
        port.post("item")
        return (yield ccr.choice(task))

    assert run(scenario) == (0, "item")


@pytest.mark.parametrize("order", ["cancel first", "expiry first", "both pending"])
def test_a_cancellation_is_never_converted_to_timeout_error(run_in_task, order):
    def scenario():
        try:
            with ccr.timeout(SHORT_TIMEOUT if order == "cancel first" else 0):
                try:
                    if order != "expiry first":
                        ccr.current_task().cancel()
                    yield receive_nothing()
                finally:
                    if order == "expiry first":
                        ccr.current_task().cancel()
                    else:
                        yield ccr.sleep(3 * SHORT_TIMEOUT)
        except ccr.Cancelled, asyncio.CancelledError:
            yield ccr.sleep(1e-4)  # raises if the cancellation is delivered twice
            return "cancelled"

    assert run_in_task(scenario) == "cancelled"


def test_a_task_that_is_waited_for_in_a_scope_does_not_run_inline(dispatcher):
    port = ccr.Port()

    def wait_for_child():
        child = ccr.spawn(port.take)
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
            child.result()
        port.post("item")
        return child.result()

    assert dispatcher.spawn(wait_for_child).result(TEST_TIMEOUT) == "item"


def test_a_scope_covers_a_plain_handler_of_a_threadless_dispatcher():
    def wait_in_scope():
        with ccr.timeout(SHORT_TIMEOUT):
            ccr.Port().take()

    assert isinstance(
        ccr.io.dispatcher().spawn(wait_in_scope).exception(TEST_TIMEOUT), TimeoutError
    )


def test_a_scope_covers_the_blocking_calls_of_drop_in_classes():
    full_queue = ccr.queue.Queue(1)
    full_queue.put("first")
    future = ccr.futures.Future()
    for call in (
        ccr.queue.Queue().get,
        ccr.queue.PriorityQueue().get,
        ccr.queue.SimpleQueue().get,
        lambda: ccr.queue.Queue().get(timeout=LONG_TIMEOUT),
        lambda: full_queue.put("second"),
        full_queue.join,
        future.result,
        future.exception,
        lambda: ccr.futures.wait([future]),
        lambda: next(ccr.futures.as_completed([future])),
    ):
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT) as scope:
            call()
        assert scope.expired()
    assert full_queue.qsize() == 1


def test_a_scope_covers_a_future_that_a_pool_thread_waits_for():
    def wait_for_queued_call():
        future = executor.submit(str, "queued")
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
            future.result()
        return future

    with ccr.futures.ThreadPoolExecutor(1) as executor:
        assert executor.submit(wait_for_queued_call).result(TEST_TIMEOUT).result() == "queued"


def test_a_thread_scope_does_not_cover_callbacks_simulations_or_asyncio_tasks():
    results = []

    def sleep_and_record(name):
        ccr.sleep(1e-4).wait()
        results.append(name)

    async def block_loop():
        sleep_and_record("asyncio")

    promise = ccr.Promise()
    promise.task.add_done_callback(lambda _: sleep_and_record("callback"))
    with pytest.raises(TimeoutError), ccr.timeout(0):
        promise.set_result()
        with Simulation():
            sleep_and_record("simulation")
        asyncio.run(block_loop())
        ccr.Port().take()
    assert results == ["callback", "simulation", "asyncio"]


def test_a_scope_follows_the_virtual_clock():
    async def wait_in_scopes():
        with pytest.raises(TimeoutError), ccr.timeout(7200):
            with pytest.raises(TimeoutError), ccr.timeout(3600):
                await ccr.Port()
            inner_expiry = ccr.now()
            await ccr.Port()
        return inner_expiry, ccr.now()

    assert Simulation().run(wait_in_scopes) == (3600, 7200)


def test_no_item_is_lost_when_expiries_race_with_posts(pool):
    source, sink, item_count = ccr.Port(1), ccr.Port(), 500

    def forward_items():
        while True:
            try:
                with ccr.timeout(5e-5):
                    sink.post((yield ccr.receive(source)))
            except TimeoutError:
                pass
            except ccr.Closed:
                return

    tasks = [
        pool.spawn(forward_items),
        pool.spawn(as_blocking_function(forward_items)),
        ccr.io.dispatcher().spawn(forward_items),
    ]
    for item in range(item_count):
        source.post(item)
    source.close()
    assert sorted(take(sink, item_count)) == list(range(item_count))
    assert ccr.join(tasks).wait(TEST_TIMEOUT) == (None, None, None)


def test_a_scope_interrupts_asyncio_awaits(run_in_asyncio):
    async def main():
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
            async with asyncio.timeout(LONG_TIMEOUT), asyncio.TaskGroup() as group:
                child = group.create_task(asyncio.sleep(LONG_TIMEOUT))
        return child.cancelled(), asyncio.current_task().cancelling()

    assert run_in_asyncio(main) == (True, 0)


def test_an_asyncio_cancellation_passes_through_an_expired_scope(run_in_asyncio):
    async def cancel_in_cleanup():
        with ccr.timeout(0):
            try:
                await asyncio.sleep(LONG_TIMEOUT)
            finally:
                asyncio.current_task().cancel()

    async def main():
        task = asyncio.create_task(cancel_in_cleanup())
        await asyncio.wait([task])
        return task.cancelled()

    assert run_in_asyncio(main)


def test_a_generator_may_leave_its_scope_out_of_order():
    def hold_scope():
        with ccr.timeout(0):
            yield

    generator = hold_scope()
    next(generator)
    with ccr.timeout(LONG_TIMEOUT):
        generator.close()
        assert make_port("item").take() == "item"
    assert make_port("item").take() == "item"


def test_closing_the_generator_of_an_ended_thread_does_not_disable_a_scope():
    def hold_scope():
        with ccr.timeout(LONG_TIMEOUT):
            yield

    def close_and_wait():
        with contextlib.suppress(TimeoutError), ccr.timeout(0) as scope:
            generator.close()
            make_port("item").take()
        return scope.expired()

    for _ in range(20):  # a new thread usually reuses the ident of one that has ended
        generator = hold_scope()
        ThreadCall(next, generator).result()
        assert ThreadCall(close_and_wait).result()


def test_an_exited_scope_does_not_retain_its_asyncio_task():
    async def enter_scope():
        with ccr.timeout(LONG_TIMEOUT) as scope:
            await asyncio.sleep(0)
        return scope, weakref.ref(asyncio.current_task())

    scope, reference = asyncio.run(enter_scope())
    gc.collect()
    assert_freed(reference)
    assert not scope.expired()


def test_a_scope_can_be_entered_only_once():
    with ccr.timeout(1) as scope:
        pass
    with pytest.raises(RuntimeError, match="already been entered"), scope:
        pass
    with pytest.raises(RuntimeError, match="not active"):
        scope.__exit__(None, None, None)
