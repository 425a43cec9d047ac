"""A simulation has a virtual clock, is deterministic for a seed, and reports deadlocks."""

import asyncio
import contextlib
import gc
import queue
import signal
import sys
import threading
import weakref

import pytest
from support import (
    LONG_TIMEOUT,
    InjectedError,
    ThreadCall,
    await_value,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_script,
)

import ccrcore as ccr
import ccrcore.queue
from ccrcore.testing import SeedFailed, Simulation, explore


def collect_outcomes(program, seeds=40):
    """Returns the distinct results of `program`, and checks that each seed is deterministic."""
    results, padding_ports = set(), []
    for seed in range(seeds):
        first = Simulation(seed).run(program)
        padding_ports += [ccr.Port() for _ in range(seed % 5)]  # So that addresses differ.
        assert Simulation(seed).run(program) == first
        results.add(first)
    return results


def test_an_hour_of_timers_passes_with_no_thread():
    threads = set(threading.enumerate())
    ticks = []
    with Simulation() as simulation:
        port = ccr.Port()
        ccr.post_every(port, 1)
        ccr.activate(ccr.receive(port, ticks.append, persist=True))
        ccr.run(await_value, ccr.sleep(LONG_TIMEOUT + 0.5))
        assert simulation.now == LONG_TIMEOUT + 0.5
        assert set(threading.enumerate()) <= threads
    assert ticks == list(range(1, int(LONG_TIMEOUT) + 1))


@pytest.mark.parametrize(
    "wait",
    [
        lambda: ccr.Port().take(LONG_TIMEOUT),
        lambda: make_port(1, capacity=1).post(2, LONG_TIMEOUT),
        lambda: ccr.Port().take_many(2, LONG_TIMEOUT),
        lambda: ccr.join([ccr.Port(), ccr.Port()]).wait(LONG_TIMEOUT),
        lambda: ccr.queue.Queue().get(timeout=LONG_TIMEOUT),
    ],
    ids=["take", "post", "take_many", "join", "queue"],
)
@pytest.mark.parametrize("in_task", [False, True])
def test_a_timeout_is_on_the_virtual_clock(wait, in_task):
    with Simulation() as simulation:
        with pytest.raises((TimeoutError, queue.Empty)):
            ccr.run(wait) if in_task else wait()
        assert simulation.now == LONG_TIMEOUT


def test_batches_and_rate_limits_are_on_the_virtual_clock():
    with Simulation() as simulation:
        assert ccr.batch(make_port(1), 5, within=60).wait() == [1]
        assert simulation.now == 60
        slow, times = ccr.DispatcherQueue("slow", max_rate=1 / 60), []
        slow.activate(
            ccr.receive(make_port(1, 2, 3), lambda _: times.append(simulation.now), persist=True)
        )
    assert times == pytest.approx([60, 120, 180])


def test_the_seed_decides_the_order_of_tasks():
    def program():
        order = []
        for task in [ccr.spawn(order.append, name) for name in "abc"]:
            assert (yield task) is None
        return "".join(order)

    assert len(collect_outcomes(program)) == 6


def test_other_tasks_may_run_at_an_await_that_need_not_wait():
    async def program():
        order = []

        async def take_two(name):
            port = make_port(1, 2)
            for _ in range(2):
                await port
                order.append(name)

        for task in [ccr.spawn(take_two, name) for name in "ab"]:
            await task
        return "".join(order)

    assert "abab" in collect_outcomes(program)


def test_the_seed_decides_a_fair_choice():
    def program():
        return tuple(ccr.choice(make_port(1), make_port(2), fair=True).wait()[0] for _ in range(2))

    assert len(collect_outcomes(program)) == 4


def test_the_seed_decides_where_a_persistent_handler_yields():
    async def program():
        order = []
        tasks = [
            ccr.activate(ccr.receive(make_port(name, name), order.append, persist=True))
            for name in "ab"
        ]
        for task in tasks:
            await task.idle()
        return "".join(order)

    assert len(collect_outcomes(program)) == 6


def test_the_real_duration_of_a_handler_does_not_change_the_schedule():
    async def program(work):
        order = []
        tasks = [
            ccr.activate(
                ccr.receive(
                    make_port(*items), lambda item: work(order, item), persist=True, concurrency=2
                )
            )
            for items in (range(50), range(50, 100))
        ]
        for task in tasks:
            await task.idle()
        return order

    def append_slowly(order, item):
        sum(range(20_000))
        order.append(item)

    assert Simulation().run(program, list.append) == Simulation().run(program, append_slowly)


def test_addresses_decide_neither_a_gather_nor_the_order_of_cancellations():
    async def program():
        shares = await ccr.gather([make_port(1, 2) for _ in range(8)], 3)
        order = []

        async def child(number):
            try:
                await ccr.Port()
            finally:
                order.append(number)

        def parent():
            for number in range(8):
                ccr.spawn(child, number, attached=True)

        parent_task = ccr.spawn(parent)
        await ccr.sleep(1)
        parent_task.cancel()
        await parent_task.ended()
        return repr((shares, order))

    assert len(collect_outcomes(program)) > 20


@pytest.mark.parametrize("long_running", [False, True])
def test_tasks_that_block_alternate_and_leave_no_thread(long_running):
    def program():
        ping, pong, receivers = ccr.Port(), ccr.Port(), []

        def echo(name):
            for item in ping:
                receivers.append(name)
                pong.post(item)

        for name in "ab":
            ccr.spawn(echo, name, long_running=long_running)
        for number in range(3):
            ping.post(number)
            assert pong.take() == number
        ping.close()
        return "".join(receivers)

    threads = set(threading.enumerate())
    assert len(collect_outcomes(program, seeds=4)) > 1
    assert set(threading.enumerate()) <= threads


def test_tasks_that_block_wake_at_their_own_times():
    woken = []
    with Simulation() as simulation:
        for delay in (30, 10, 20):
            ccr.spawn(lambda delay: woken.append(ccr.sleep(delay).wait() or simulation.now), delay)
    assert woken == [10, 20, 30]


def test_the_with_block_raises_if_a_blocked_task_is_nested_above_it():
    with pytest.raises(RuntimeError, match="long_running=True"), Simulation():
        ccr.spawn(ccr.Port().take)
        ccr.sleep(1).wait()
    with Simulation():
        port = ccr.Port()
        task = ccr.spawn(port.take, long_running=True)
        ccr.sleep(1).wait()
        port.post(7)
        assert task.result() == 7


def test_a_deadlock_lists_the_waits_and_cleans_up():
    left, right, cleaned = ccr.Port(name="left"), ccr.Port(name="right"), []

    async def first():
        try:
            await left
        finally:
            cleaned.append("first")

    def second():
        try:
            right.take()
        finally:
            cleaned.append("second")

    with pytest.raises(ccr.Deadlock) as caught, Simulation(3):
        ccr.spawn(first)
        ccr.spawn(second)
    for function, port in ((first, left), (second, right)):
        line = function.__code__.co_firstlineno + 2
        assert f"{function.__qualname__} ({__file__}:{line}) waits on {port!r}" in str(caught.value)
    assert "seed=3" in str(caught.value)
    assert sorted(cleaned) == ["first", "second"]


def test_the_with_block_may_catch_its_own_deadlock_and_continue():
    with Simulation():
        port = ccr.Port(name="empty")
        with pytest.raises(ccr.Deadlock, match="waits on <Port 'empty'>"):
            port.take()
        ccr.post_after(port, 1, "late")
        assert port.take() == "late"


def test_a_suspended_queue_does_not_hide_a_deadlock():
    with Simulation() as simulation:
        suspended_queue = ccr.DispatcherQueue("suspended")
        task = suspended_queue.activate(ccr.receive(make_port(1), do_nothing, persist=True))
        suspended_queue.suspend()
        with pytest.raises(ccr.Deadlock):
            task.idle().wait()
        assert simulation.now == 0


def test_max_steps_ends_a_deadlock_that_a_periodic_timer_hides():
    with pytest.raises(ccr.Deadlock, match="max_steps=500"), Simulation(max_steps=500):
        ccr.post_every(ccr.Port(), 1)
        ccr.Port().take()


def test_a_task_that_ignores_cancellation_does_not_hang_closing():
    async def wait_in_cleanup():
        try:
            await ccr.Port()
        finally:
            await ccr.Port()

    with pytest.raises(ccr.Deadlock), Simulation() as simulation:
        ccr.spawn(wait_in_cleanup)
    assert simulation.closed


@pytest.mark.parametrize("long_running", [False, True])
def test_a_task_that_blocks_again_whenever_it_is_cancelled_does_not_hang_closing(long_running):
    def ignore_cancellation():
        while True:
            with contextlib.suppress(ccr.Cancelled):
                ccr.Port().take()

    with pytest.raises(ccr.Deadlock, match="ignore_cancellation") as caught, Simulation():
        ccr.spawn(ignore_cancellation, long_running=long_running)
    assert "ignores Cancelled" in caught.value.__notes__[-1]


def test_a_deadlock_notes_that_other_threads_are_alive():
    lines = run_script("""
        def get_notes():
            try:
                ccr.testing.Simulation().run(ccr.Port().take)
            except ccr.Deadlock as error:
                return getattr(error, "__notes__", [])

        print(get_notes())
        with ccr.Dispatcher(1):
            print(get_notes())
    """)
    assert lines[0] == "[]"
    assert "other threads are alive" in lines[1]


def test_an_unhandled_failure_is_raised_at_the_end():
    with pytest.raises(InjectedError), Simulation():
        ccr.activate(ccr.receive(make_port(1), raise_injected_error, persist=True))
    with pytest.raises(ExceptionGroup), Simulation():
        ccr.activate(ccr.receive(make_port(1, 2), raise_injected_error, persist=True))
    errors = ccr.Port()
    with Simulation(on_error=errors.post):
        ccr.spawn(raise_injected_error)
    assert [type(error) for error in drain(errors)] == [InjectedError]


def test_an_activation_with_a_failure_ends_faulted_as_on_a_dispatcher():
    with Simulation():
        port = make_port(1, 2)
        port.close()
        activation = ccr.activate(ccr.receive(port, raise_injected_error, persist=True))
        assert [type(error) for error in activation.exception().exceptions] == [
            InjectedError,
            InjectedError,
        ]


def test_closing_finalizes_async_generators():
    async def generate():
        try:
            yield 1
        finally:
            await ccr.sleep(LONG_TIMEOUT)

    async def take_first(generator):
        return await anext(generator)

    hooks, generator = sys.get_asyncgen_hooks(), generate()
    with Simulation() as simulation:
        assert ccr.run(take_first, generator) == 1
    assert (simulation.now, sys.get_asyncgen_hooks()) == (LONG_TIMEOUT, hooks)


def test_a_deadlock_mentions_the_failure_that_may_have_caused_it():
    with pytest.raises(ccr.Deadlock) as caught, Simulation():
        ccr.spawn(raise_injected_error)
        ccr.Port().take()
    assert "InjectedError" in caught.value.__notes__[-1]


def test_a_run_that_fails_cancels_the_tasks_that_have_blocked():
    async def program():
        ccr.spawn(ccr.Port().take)
        await ccr.sleep(1)
        raise InjectedError

    with pytest.raises(InjectedError):
        Simulation().run(program)


def test_the_thread_is_back_on_real_time_afterwards_and_the_simulation_is_freed():
    with Simulation() as simulation:
        assert ccr.default_dispatcher() is ccr.current_dispatcher() is simulation
        ccr.run(await_value, ccr.sleep(1))
    assert ccr.current_dispatcher() is not simulation
    assert ccr.run(threading.current_thread) is not threading.current_thread()
    reference = weakref.ref(simulation)
    del simulation
    gc.collect()
    assert reference() is None


def test_simulations_on_several_threads_are_independent():
    async def program():
        return tuple(
            [(await ccr.choice(ccr.after(1), ccr.after(1), fair=True)) for _ in range(200)]
        )

    runs = [ThreadCall(Simulation(5).run, program) for _ in range(4)]
    assert {run.result() for run in runs} == {Simulation(5).run(program)}


def test_a_real_dispatcher_keeps_real_time_beside_a_simulation(dispatcher):
    with Simulation():
        timeout = dispatcher.activate(ccr.after(LONG_TIMEOUT))
        ccr.sleep(2 * LONG_TIMEOUT).wait()
    assert dispatcher.spawn(timeout.done).result() is False


def test_misuse_raises_an_error_that_names_the_cause(dispatcher):
    with pytest.raises(RuntimeError, match="with block"):
        Simulation().spawn(do_nothing)
    with pytest.raises(RuntimeError, match="in a task"):
        dispatcher.spawn(Simulation().run, do_nothing).result()
    with pytest.raises(TypeError, match="seed"):
        Simulation("one")
    with Simulation() as simulation:
        with pytest.raises(RuntimeError, match="already in a Simulation"):
            Simulation().run(do_nothing)
        with pytest.raises(RuntimeError, match="thread that opened it"):
            ThreadCall(simulation.close).result()
        with pytest.raises(ccr.Deadlock, match="its own tasks"):
            ccr.run(simulation.close)
        with pytest.raises(RuntimeError, match="real I/O"):
            ccr.io.blocking(do_nothing)
        with pytest.raises(RuntimeError, match="asyncio task cannot wait"):
            asyncio.run(await_value(ccr.sleep(1)))


@pytest.mark.parametrize("long_running", [False, True])
def test_ctrl_c_stops_a_simulation_that_would_never_end(long_running):
    main_thread_id = threading.main_thread().ident

    def sleep_forever():
        signal.pthread_kill(main_thread_id, signal.SIGINT)
        while True:
            ccr.sleep(1).wait()

    with pytest.raises(KeyboardInterrupt), Simulation(max_steps=None):
        ccr.spawn(sleep_forever, long_running=long_running)


def test_exit_and_fork_are_not_blocked_by_an_open_simulation():
    lines = run_script("""
        import os

        simulation = ccr.testing.Simulation().__enter__()
        ccr.spawn(print, "never")
        if os.fork() == 0:
            simulation.close()
            print(ccr.run(int, "7"), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert lines == ["7"]


def test_explore_reports_the_first_seed_that_fails():
    async def program():
        order = []
        for task in [ccr.spawn(order.append, number) for number in range(3)]:
            await task
        assert order != [2, 0, 1]

    with pytest.raises(SeedFailed, match=r"Simulation\(seed=\d+\).run\(.*program\)") as caught:
        explore(program)
    assert type(caught.value.__cause__) is AssertionError
    with pytest.raises(AssertionError):
        Simulation(caught.value.seed).run(program)
    for seed in range(caught.value.seed):
        Simulation(seed).run(program)


def test_explore_runs_each_seed_once():
    seeds = []
    explore(lambda: seeds.append(ccr.current_dispatcher().seed), 3, first_seed=10)
    assert seeds == [10, 11, 12]


@pytest.mark.parametrize("kind", [pytest.fail.Exception, SystemExit, KeyboardInterrupt])
def test_explore_names_the_seed_on_a_failure_that_it_must_not_wrap(kind):
    def program():
        raise kind

    with pytest.raises(kind) as caught:
        explore(program, first_seed=4)
    assert "seed=4" in caught.value.__notes__[-1]


def test_explore_gives_a_replay_that_fails_the_same_way():
    async def program():
        for _ in range(50):
            await ccr.sleep(1)

    with pytest.raises(SeedFailed) as caught:
        explore(program, max_steps=20)
    with pytest.raises(ccr.Deadlock, match="max_steps=20"):
        eval(str(caught.value).partition("replay it with ")[2])
