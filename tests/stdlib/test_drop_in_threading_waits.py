"""`ccrcore.threading` with tasks, asyncio, choices, simulations and dumps."""

import asyncio
import threading as standard

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    ThreadCall,
    await_value,
    block_workers,
    do_nothing,
    make_port,
    run_ready_jobs,
    run_script,
    start_blocked_call,
    wait_until,
    wait_until_blocked,
)

import ccrcore as ccr
from ccrcore import threading
from ccrcore.testing import Simulation, explore


@pytest.fixture(params=["Event", "Semaphore", "Condition"])
def blocking_call(request):
    """The class's name, a blocking function with a `timeout`, and a function that wakes it."""
    event, semaphore, condition = threading.Event(), threading.Semaphore(0), threading.Condition()

    def wait_for_event(timeout=None):
        with condition:
            return condition.wait_for(event.is_set, timeout)

    def notify():
        with condition:
            event.set()
            condition.notify()

    return request.param, *{
        "Event": (event.wait, event.set),
        "Semaphore": (semaphore.acquire, semaphore.release),
        "Condition": (wait_for_event, notify),
    }[request.param]


def test_a_task_awaits_an_event_and_a_semaphore(dispatcher, waiter):
    event, semaphore = threading.Event(), threading.Semaphore(0)
    tasks = [dispatcher.spawn(waiter, each) for each in (event, semaphore)]
    run_ready_jobs(dispatcher)
    assert not any(task.done() for task in tasks)
    event.set()
    semaphore.release(2)
    tasks += [dispatcher.spawn(waiter, each) for each in (event, semaphore)]
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [True] * 4
    assert event.is_set() and semaphore._value == 0


def test_set_and_clear_fire_only_the_choices_that_were_waiting(wait_mode):
    event = threading.Event()
    waits = [wait_mode.start_pending(ccr.choice(ccr.Port(), event)) for _ in range(3)]
    event.set()
    event.clear()
    assert [wait.result() for wait in waits] == [(1, True)] * 3
    later_wait = wait_mode.start_pending(ccr.choice(event))
    event.set()
    assert later_wait.result() == (0, True) and event.is_set()


def test_only_a_winning_branch_takes_a_permit(wait_mode):
    first, second = threading.Semaphore(1), threading.BoundedSemaphore(1)
    assert wait_mode.run(ccr.choice(make_port("item"), first)) == (0, "item")
    assert wait_mode.run(ccr.choice(first, second)) == (0, True)
    assert (first._value, second._value) == (0, 1)
    wait = wait_mode.start_pending(ccr.choice(ccr.Port(), first))
    first.release()
    assert wait.result() == (1, True) and first._value == 0


@pytest.mark.parametrize("outcome", ["loses", "is cancelled"])
def test_a_woken_task_that_takes_no_permit_passes_it_on(dispatcher, outcome):
    semaphore, port = threading.Semaphore(0), ccr.Port()
    task = dispatcher.spawn(await_value, ccr.choice(port, semaphore))
    run_ready_jobs(dispatcher)
    call = start_blocked_call(semaphore.acquire)
    with block_workers(dispatcher):
        semaphore.release()
        port.post("item") if outcome == "loses" else task.cancel()
    assert call.result() is True
    assert task.wait(TEST_TIMEOUT) and semaphore._value == 0


def test_asyncio_tasks_see_a_brief_set_and_a_cancelled_one_takes_no_permit():
    async def main():
        event, semaphore = threading.Event(), threading.Semaphore(0)
        tasks = [asyncio.create_task(await_value(each)) for each in (semaphore, semaphore, event)]
        await asyncio.sleep(0)
        event.set()
        event.clear()
        semaphore.release()
        tasks[0].cancel()
        await asyncio.wait(tasks, timeout=TEST_TIMEOUT)
        return tasks[0].cancelled(), tasks[1].result(), tasks[2].result(), semaphore._value

    assert asyncio.run(main()) == (True, True, True, 0)


def test_a_blocked_worker_is_replaced_and_its_wait_is_in_the_dump(dispatcher, blocking_call):
    name, wait, wake = blocking_call
    task = dispatcher.spawn(lambda: wait())
    wait_until(lambda: f"{name} at 0x" in str(ccr.debug.dump()))
    dispatcher.spawn(wake)
    assert task.result(TEST_TIMEOUT) is True


def test_a_dump_shows_an_awaited_semaphore(dispatcher):
    semaphore = threading.Semaphore(0)
    dispatcher.spawn(await_value, semaphore)
    wait_until(lambda: f"waits on {semaphore!r}" in str(ccr.debug.dump()))


def test_cancellation_is_deferred_until_after_a_blocking_method(dispatcher, blocking_call):
    def run_task():
        results.append(wait())
        ccr.Port().take()

    name, wait, wake = blocking_call
    results = []
    task = dispatcher.spawn(run_task)
    wait_until(lambda: f"{name} at 0x" in str(ccr.debug.dump()))
    task.cancel()
    dispatcher.spawn(do_nothing).result(TEST_TIMEOUT)
    wake()
    with pytest.raises(ccr.Cancelled):
        task.result(TEST_TIMEOUT)
    assert results == [True]


@pytest.mark.parametrize("host", ["thread", "task"])
def test_a_blocking_method_ignores_a_timeout_scope(dispatcher, blocking_call, host):
    def wait_in_scope():
        with pytest.raises(TimeoutError), ccr.timeout(0) as scope:
            results.extend([wait(timeout=SHORT_TIMEOUT), wait(), scope.expired()])
            ccr.Port().take()

    def wait(timeout=None):
        if timeout is None:
            caller.post(standard.current_thread())
        return blocking_method(timeout=timeout)

    _, blocking_method, wake = blocking_call
    results, caller = [], ccr.Port()
    call = ThreadCall(wait_in_scope) if host == "thread" else dispatcher.spawn(wait_in_scope)
    wait_until_blocked(caller.take(TEST_TIMEOUT))
    wake()
    call.result()
    assert results == [False, True, False]


def test_a_simulation_runs_timeouts_and_wake_ups_on_its_clock(blocking_call):
    def main():
        assert wait(timeout=LONG_TIMEOUT) is False
        ccr.activate(ccr.after(LONG_TIMEOUT, wake))
        return wait()

    _, wait, wake = blocking_call
    simulation = Simulation()
    assert simulation.run(main) is True
    assert simulation.now == 2 * LONG_TIMEOUT


def test_a_simulation_reports_a_wait_that_nothing_can_end(blocking_call):
    name, wait, _ = blocking_call
    with pytest.raises(ccr.Deadlock, match=name):
        Simulation().run(lambda: wait())


def test_a_semaphore_limits_concurrency_under_every_schedule():
    def main():
        async def use_permit():
            await semaphore
            holders.append(None)
            await ccr.sleep(0)
            assert len(holders) <= 2
            holders.pop()
            semaphore.release()

        semaphore, holders = threading.BoundedSemaphore(2), []
        for task in [ccr.spawn(use_permit) for _ in range(6)]:
            task.result()

    explore(main, 50)


def test_a_condition_can_use_a_standard_semaphore_as_its_lock():
    class SemaphoreLock(standard.Semaphore):
        def locked(self):
            return self._value == 0

    condition = threading.Condition(SemaphoreLock())
    with condition:
        assert condition.wait(0) is False and condition.locked()
    with pytest.raises(RuntimeError, match="un-acquired"):
        condition.notify()


def test_threads_start_in_simulations_and_cancelled_tasks_when_installed():
    assert run_script("""
        ccr.install()
        import threading

        def start_threads():
            for _ in range(20):
                thread = threading.Thread()
                thread.start()
                thread.join()

        def start_when_cancelled():
            started.set()
            while not cancelled.is_set():
                pass
            start_threads()
            print(threading.active_count() - thread_count)

        def block_in_tasks():
            barrier = threading.Barrier(3)
            tasks = [ccr.spawn(barrier.wait) for _ in range(3)]
            start_threads()
            return sorted(task.result() for task in tasks)

        print(ccr.testing.Simulation().run(block_in_tasks))
        started, cancelled = threading.Event(), threading.Event()
        with ccr.Dispatcher(1):
            task = ccr.spawn(start_when_cancelled)
            started.wait()
            task.cancel()
            thread_count = threading.active_count()
            cancelled.set()
    """) == ["[0, 1, 2]", "0"]
