"""Failed calls free their arguments, and waits that cannot end raise Deadlock."""

import gc
import threading
import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    WeakrefTarget,
    raise_injected_error,
    wait_until,
)

import ccrcore as ccr
from ccrcore.futures import Future, ThreadPoolExecutor, as_completed, wait

WAITS = {
    "result": lambda future: future.result(),
    "exception": lambda future: future.exception(),
    "wait": lambda future: wait([future]),
    "as_completed": lambda future: list(as_completed([future])),
}
FAILING_CALLS = {
    "result": lambda executor, argument: executor.submit(raise_injected_error, argument).result(),
    "keyword": lambda executor, argument: executor.submit(
        lambda key: raise_injected_error(), key=argument
    ).result(),
    "map": lambda executor, argument: list(executor.map(raise_injected_error, [argument] * 3)),
    "buffered map": lambda executor, argument: list(
        executor.map(raise_injected_error, [argument], buffersize=1)
    ),
    "wait": lambda executor, argument: (
        wait([executor.submit(raise_injected_error, argument)]).done.pop().result()
    ),
    "as_completed": lambda executor, argument: next(
        as_completed([executor.submit(raise_injected_error, argument)])
    ).result(),
}


@pytest.fixture
def no_cycle_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_cycle_collection")
@pytest.mark.parametrize("call", FAILING_CALLS.values(), ids=FAILING_CALLS)
@pytest.mark.parametrize("is_nested", [False, True], ids=["outside", "nested"])
@pytest.mark.parametrize("options", [{}, {"max_pending": 5, "propagate_context": True}], ids=str)
def test_a_failed_call_frees_its_arguments_without_the_cycle_collector(call, is_nested, options):
    def fail_call():
        argument = WeakrefTarget()
        try:
            call(executor, argument)
        except InjectedError:
            return weakref.ref(argument)

    with ThreadPoolExecutor(1, **options) as executor:
        reference = executor.submit(fail_call).result(TEST_TIMEOUT) if is_nested else fail_call()
    wait_until(lambda: reference() is None)


@pytest.mark.parametrize("wait_for", WAITS.values(), ids=WAITS)
@pytest.mark.parametrize("cycle_length", [1, 2, 3])
def test_calls_that_wait_in_a_cycle_raise_deadlock_while_another_thread_is_busy(
    wait_for, cycle_length
):
    def wait_for_previous(index):
        all_submitted.wait(TEST_TIMEOUT)
        wait_for(cycle[index - 1])

    all_submitted = threading.Event()
    with ThreadPoolExecutor(4) as executor, BlockingCallable() as blocker:
        executor.submit(blocker)
        cycle = [executor.submit(wait_for_previous, index) for index in range(cycle_length)]
        all_submitted.set()
        errors = {type(future.exception(TEST_TIMEOUT)) for future in cycle}
    assert errors - {type(None)} == {ccr.Deadlock}


def test_an_inline_call_that_waits_for_its_waiter_raises_deadlock():
    parent = Future()
    with ThreadPoolExecutor(1) as executor:
        parent.set_result(
            executor.submit(lambda: executor.submit(lambda: parent.result().result()).result())
        )
        assert isinstance(parent.result().exception(TEST_TIMEOUT), ccr.Deadlock)


def test_a_wait_for_its_own_future_that_can_end_does_not_raise_deadlock():
    def wait_for_self_or_other():
        with pytest.raises(TimeoutError):
            own.result().result(0.001)
        return wait([own.result(), executor.submit(abs, -1)], return_when="FIRST_COMPLETED").done

    own = Future()
    with ThreadPoolExecutor(1) as executor:
        own.set_result(executor.submit(wait_for_self_or_other))
        assert [future.result() for future in own.result().result(TEST_TIMEOUT)] == [1]
