"""`Task.linked`."""

import asyncio

import pytest
import uvloop
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    await_value,
    raise_injected_error,
    yield_value,
)

import ccrcore as ccr
from ccrcore.testing import Simulation


@pytest.fixture
def dispatcher(errors):
    """Always has a worker thread: these tests block in tasks, and cover loops explicitly."""
    dispatcher = ccr.Dispatcher(1, on_error=errors.post)
    yield dispatcher
    dispatcher.close(cancel=True)


class Child:
    """A started task that waits until it is cancelled, and whose cleanup also waits."""

    def __init__(self, queue, end_cleanup=None):
        self.started, self.is_cleaned_up = ccr.Port(), False
        self.task = queue.spawn(self._run, end_cleanup)
        self.started.take(TEST_TIMEOUT)

    async def _run(self, end_cleanup):
        try:
            self.started.post(None)
            await ccr.Port()
        except ccr.Cancelled:
            await ccr.sleep(SHORT_TIMEOUT)
            self.is_cleaned_up = True
            if end_cleanup is None:
                raise
            return end_cleanup()


def block_on_value(linked):
    return linked.wait()


@pytest.fixture(params=["threads", "loop", "simulation"])
def queue(request, dispatcher):
    if request.param == "simulation":
        with Simulation() as simulation:
            yield simulation
    else:
        yield dispatcher if request.param == "threads" else ccr.io.dispatcher()


@pytest.fixture(params=[await_value, yield_value, block_on_value])
def start_waiter(request, queue, dispatcher):
    """Starts a task that waits for `task.linked()`, and whose cancellation is already pending."""

    def cancel_self_and_wait(task):
        ccr.current_task().cancel()
        return (yield request.param(task.linked()))

    def cancel_self_and_block(task):
        ccr.current_task().cancel()
        return task.linked().wait()

    if request.param is not block_on_value:
        return lambda task: queue.spawn(cancel_self_and_wait, task)
    host = queue if isinstance(queue, Simulation) else dispatcher
    return lambda task: host.spawn(cancel_self_and_block, task, long_running=True)


@pytest.fixture(params=[None, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request):
    return lambda coroutine: asyncio.run(coroutine, loop_factory=request.param)


def test_an_uninterrupted_wait_gives_the_outcome(queue, waiter):
    linked = queue.spawn(await_value, ccr.after(1e-4, lambda: "value")).linked()
    assert queue.spawn(waiter, linked).result(TEST_TIMEOUT) == "value"
    assert linked.wait() == "value"
    failing = queue.spawn(raise_injected_error).linked()
    assert isinstance(queue.spawn(waiter, failing).exception(TEST_TIMEOUT), InjectedError)


def test_a_cancelled_task_cancels_its_waiter(queue, waiter):
    child = Child(queue)
    parent = queue.spawn(waiter, child.task.linked())
    child.task.cancel()
    assert parent.wait(TEST_TIMEOUT) and parent.cancelled()


@pytest.mark.parametrize("end_cleanup", [None, lambda: "value"], ids=["raises", "returns"])
def test_cancelling_the_waiter_cancels_the_task_and_waits(queue, start_waiter, end_cleanup):
    child = Child(queue, end_cleanup)
    parent = start_waiter(child.task)
    assert parent.wait(TEST_TIMEOUT) and parent.cancelled()
    assert child.task.done() and child.is_cleaned_up


def test_a_failure_in_cleanup_reaches_the_cancelled_waiter(queue, start_waiter):
    parent = start_waiter(Child(queue, raise_injected_error).task)
    assert isinstance(parent.exception(TEST_TIMEOUT), InjectedError)


def test_a_blocking_wait_that_times_out_cancels_the_task(queue):
    child = Child(queue)
    with pytest.raises(TimeoutError):
        child.task.linked().wait(SHORT_TIMEOUT)
    assert child.task.cancelled() and child.is_cleaned_up
    with pytest.raises(InjectedError):
        Child(queue, raise_injected_error).task.linked().wait(0)
    assert Child(queue, lambda: "value").task.linked().wait(0) == "value"


def test_a_timeout_scope_cancels_the_task(queue):
    async def wait_in_scope(task):
        with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
            await task.linked()
        return task.cancelled()

    assert queue.spawn(wait_in_scope, Child(queue).task).result(TEST_TIMEOUT)
    child = Child(queue)
    with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
        child.task.linked().wait()
    assert child.task.cancelled() and child.is_cleaned_up


def test_an_attached_child_is_cancelled_only_once():
    events = []

    async def run_child():
        try:
            await ccr.Port()
        finally:
            await ccr.sleep(1)
            events.append("cleaned up")

    async def run_parent():
        await ccr.spawn(run_child, attached=True).linked()

    for seed in range(10):
        with Simulation(seed):
            parent = ccr.spawn(run_parent)
            ccr.sleep(1).wait()
            parent.cancel()
    assert events == ["cleaned up"] * 10


def test_a_second_cancellation_interrupts_the_cleanup():
    async def run_child():
        try:
            await ccr.Port()
        finally:
            await ccr.Port()

    with Simulation():
        child = ccr.spawn(run_child)
        parent = ccr.spawn(await_value, child.linked())
        for _ in range(2):
            assert not parent.wait(1)
            parent.cancel()
        assert parent.wait(1) and parent.cancelled() and child.cancelled()


@pytest.mark.parametrize("seconds", [0, SHORT_TIMEOUT])
def test_an_asyncio_timeout_cancels_the_task(run, dispatcher, seconds):
    async def main(task):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task.linked(), seconds)
        return task.cancelled()

    assert run(main(Child(dispatcher).task))


def test_cancelling_an_asyncio_task_before_its_first_step_cancels_the_task(run, dispatcher):
    async def main(task):
        waiter = asyncio.create_task(task.linked())
        waiter.cancel()
        await asyncio.wait([waiter])
        return waiter.cancelled(), task.cancelled()

    assert run(main(Child(dispatcher).task)) == (True, True)


def test_a_failure_in_cleanup_passes_through_an_asyncio_timeout(run, dispatcher):
    async def main(task):
        async with asyncio.timeout(SHORT_TIMEOUT):
            await task.linked()

    with pytest.raises(InjectedError):
        run(main(Child(dispatcher, raise_injected_error).task))


def test_a_linked_wait_is_not_a_branch():
    promise = ccr.Promise()
    promise.set_result()
    with pytest.raises(TypeError, match="cannot be activated or be a branch"):
        ccr.choice(promise.task.linked())
