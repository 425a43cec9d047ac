"""Object lifetimes, cycle collection and memory growth."""

import gc
import weakref

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    WeakrefTarget,
    assert_freed,
    do_nothing,
    make_port,
    run_program,
    run_ready_jobs,
    run_script,
    wrap_as_kind,
)

import ccrcore as ccr


@pytest.mark.parametrize(
    ("wait_mode", "rounds"),
    [("coroutine", 1_000_000), ("generator", 100_000), ("callback", 100_000), ("thread", 10_000)],
)
def test_choices_between_a_busy_port_an_idle_one_and_a_timer_use_constant_memory(wait_mode, rounds):
    run_program("many_choices", wait_mode, rounds)


def test_a_million_coroutines_can_wait_at_once():
    lines = run_script("""
        import gc

        gc.disable()  # Only to save time.
        COUNT = 1_000_000
        port, waiting, total = ccr.Port(), 0, 0

        async def wait():
            global waiting, total
            waiting += 1
            item = await port
            total += item

        with ccr.Dispatcher(1):
            for _ in range(COUNT):
                ccr.spawn(wait)
            ccr.run(lambda: print(waiting, total))
            for _ in range(COUNT):
                port.post(1)
        print(total)
    """)
    assert lines == ["1000000 0", "1000000"]


def create_cycle_via_item(target, _):
    target.port = make_port(target)


def create_cycle_via_long_queue(target, _):
    target.port = make_port(*range(1000), target, *range(1000))


def create_cycle_via_rejected_item(target, _):
    target.port = make_port(target, "accepted")
    ccr.receive(target.port, when=lambda item: item == "accepted").wait()


def create_cycle_via_ask(target, _):
    target.port = ccr.Port()
    target.port.ask(target).cancel()


def create_cycle_via_arbiter(target, _):
    target.arbiter = ccr.choice(
        ccr.after(0), ccr.Port().send(target), ccr.receive(ccr.Port(), lambda _: target)
    )
    target.arbiter.wait()


def create_cycle_via_result(target, dispatcher):
    target.task = dispatcher.spawn(lambda: target)
    target.task.result(TEST_TIMEOUT)


def create_cycle_via_exception(target, dispatcher):
    def fail():
        raise InjectedError(target)

    target.task = dispatcher.spawn(fail)
    target.task.exception(TEST_TIMEOUT)


def create_cycle_via_unstarted_task(target, _):
    target.task = ccr.Task(do_nothing, target)


def create_cycle_via_done_callback(target, _):
    target.task = ccr.Task(do_nothing)
    target.task.add_done_callback(lambda _: target)


def create_cycle_via_promise(target, _):
    target.promise = ccr.Promise()
    target.promise.set_result(target)


def create_cycle_via_cancelled_timer(target, _):
    target.timer = ccr.post_after(ccr.Port(), LONG_TIMEOUT, target)
    target.timer.cancel()


def create_cycle_via_stopped_arbiter(target, dispatcher):
    target.port = ccr.Port()
    target.task = dispatcher.activate(ccr.receive(target.port, lambda _: target, persist=True))
    target.task.stop()


def create_cycle_via_closed_dispatcher(target, _):
    target.dispatcher = ccr.Dispatcher(1, on_error=lambda _: target)
    target.queue = ccr.DispatcherQueue("queue", target.dispatcher, on_error=lambda _: target)
    target.dispatcher.close()


@pytest.mark.parametrize(
    "create_cycle",
    [
        create_cycle_via_item,
        create_cycle_via_long_queue,
        create_cycle_via_rejected_item,
        create_cycle_via_ask,
        create_cycle_via_arbiter,
        create_cycle_via_result,
        create_cycle_via_exception,
        create_cycle_via_unstarted_task,
        create_cycle_via_done_callback,
        create_cycle_via_promise,
        create_cycle_via_cancelled_timer,
        create_cycle_via_stopped_arbiter,
        create_cycle_via_closed_dispatcher,
    ],
)
def test_a_cycle_is_collected(dispatcher, create_cycle):
    target = WeakrefTarget()
    reference = weakref.ref(target)
    create_cycle(target, dispatcher)
    del target
    assert_freed(reference)


def test_a_port_that_contains_itself_is_deallocated():
    # The collector clears weak references even to a cycle that it then fails to break.
    class Marker:
        pass

    port = make_port(Marker())
    port.post(port)
    del port
    gc.collect()
    assert not any(type(found) is Marker for found in gc.get_objects())


@pytest.mark.parametrize("link", ["port", "promise", "unstarted", "send", "waiting", "callback"])
def test_a_long_chain_is_freed_without_a_crash(link):
    run_program("long_chain", link)


def test_an_idle_worker_keeps_nothing_of_its_last_task(pool, kind):
    argument, captured = WeakrefTarget(), WeakrefTarget()
    task = pool.spawn(wrap_as_kind(kind, lambda _, captured=captured: WeakrefTarget()), argument)
    references = [weakref.ref(target) for target in (argument, captured, task.result(TEST_TIMEOUT))]
    del argument, captured, task
    assert_freed(*references)


def test_an_idle_worker_keeps_nothing_of_its_last_failure(pool, kind):
    def fail():
        raise InjectedError(WeakrefTarget())

    reference = weakref.ref(pool.spawn(wrap_as_kind(kind, fail)).exception(TEST_TIMEOUT).args[0])
    assert_freed(reference)


def test_an_idle_persistent_arbiter_keeps_neither_its_last_item_nor_its_result(pool, kind):
    port, item = ccr.Port(), WeakrefTarget()
    pool.activate(ccr.receive(port, wrap_as_kind(kind, lambda _: WeakrefTarget()), persist=True))
    references = [weakref.ref(item), weakref.ref(port.ask(item).result(TEST_TIMEOUT))]
    del item
    assert_freed(*references)


def test_a_waiting_coroutine_does_not_retain_its_previous_item(dispatcher):
    async def consume():
        while True:
            await port

    port, item = ccr.Port(), WeakrefTarget()
    reference = weakref.ref(item)
    dispatcher.spawn(consume)
    run_ready_jobs(dispatcher)
    port.post(item)
    del item
    assert_freed(reference)


def test_an_ended_task_keeps_no_arguments(dispatcher):
    argument = WeakrefTarget()
    reference, task = weakref.ref(argument), dispatcher.spawn(do_nothing, argument)
    del argument
    assert task.wait(TEST_TIMEOUT)
    assert_freed(reference)


def test_an_idle_timer_thread_keeps_no_item(dispatcher):
    port = ccr.Port()
    with dispatcher:
        ccr.post_after(port, 0, WeakrefTarget())
        assert_freed(weakref.ref(port.take(TEST_TIMEOUT)))


def test_a_dispatcher_keeps_its_waiting_tasks_and_arbiters_alive(dispatcher):
    async def wait(_):
        await ccr.Port()

    targets = [WeakrefTarget(), WeakrefTarget()]
    references = [weakref.ref(target) for target in targets]
    dispatcher.spawn(wait, targets[0])
    dispatcher.activate(ccr.receive(ccr.Port(), lambda _, kept=targets[1]: None, persist=True))
    del targets
    run_ready_jobs(dispatcher)
    gc.collect()
    assert all(reference() for reference in references)
    dispatcher.close(cancel=True)
    assert_freed(*references)
