"""Blocking on a worker is safe, and a wait that can never end is an error."""

import threading
import time

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    block_workers,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    run_script,
    wrap_as_kind,
)

import ccrcore as ccr


def test_a_blocked_worker_runs_the_task_it_waits_for_inline(dispatcher):
    def parent():
        return threading.get_ident() == ccr.spawn(threading.get_ident).result()

    assert dispatcher.spawn(parent).result(TEST_TIMEOUT) is True


def test_a_worker_can_wait_for_any_kind_of_task(dispatcher, kind):
    def parent():
        with pytest.raises(InjectedError):
            ccr.spawn(wrap_as_kind(kind, raise_injected_error)).result()
        return ccr.spawn(wrap_as_kind(kind, abs), -1).result()

    assert dispatcher.spawn(parent).result(TEST_TIMEOUT) == 1


def test_a_wait_with_a_timeout_leaves_the_task_to_another_thread(dispatcher):
    def parent():
        return threading.get_ident() != ccr.spawn(threading.get_ident).result(TEST_TIMEOUT)

    assert dispatcher.spawn(parent).result(TEST_TIMEOUT) is True


def test_a_plain_thread_never_runs_the_task_it_waits_for(dispatcher):
    for _ in range(50):
        assert dispatcher.spawn(threading.get_ident).result() != threading.get_ident()


def test_a_worker_never_runs_another_dispatchers_task(dispatcher, pool):
    def parent():
        return threading.get_ident() != pool.spawn(threading.get_ident).result()

    assert dispatcher.spawn(parent).result(TEST_TIMEOUT) is True


@pytest.mark.parametrize("workers", ["dispatcher", "pool"])
def test_recursive_fork_join_with_blocking_waits_finishes(request, workers):
    def fibonacci(n):
        if n < 2:
            return n
        first, second = ccr.spawn(fibonacci, n - 1), ccr.spawn(fibonacci, n - 2)
        return first.result() + second.result()

    assert request.getfixturevalue(workers).spawn(fibonacci, 16).result(TEST_TIMEOUT) == 987


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(lambda port: port.take(), id="take"),
        pytest.param(lambda port: port.take_many(2), id="take_many"),
        pytest.param(lambda port: next(iter(port)), id="for"),
        pytest.param(lambda port: ccr.join([port]).wait(), id="wait"),
        pytest.param(lambda port: ccr.activate(ccr.receive(port)).result(), id="result"),
    ],
)
def test_unrelated_work_goes_to_a_spare_thread_not_on_top_of_a_blocked_stack(dispatcher, block):
    port = ccr.Port()

    def unrelated():
        port.post(None)
        return threading.get_ident()

    def blocker():
        other = ccr.spawn(unrelated)
        block(port)
        return threading.get_ident() != other.result(TEST_TIMEOUT)

    assert dispatcher.spawn(blocker).result(TEST_TIMEOUT) is True


def test_waiting_for_one_task_does_not_run_its_siblings_on_the_stack(dispatcher):
    local = threading.local()

    def is_run_inline():
        return getattr(local, "waiting", False)

    def parent():
        older, awaited, newer = (ccr.spawn(is_run_inline) for _ in range(3))
        local.waiting = True
        awaited.result()
        local.waiting = False
        return older, awaited, newer

    tasks = dispatcher.spawn(parent).result(TEST_TIMEOUT)
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [False, True, False]


def test_a_producer_and_a_consumer_can_both_block_on_one_worker(dispatcher):
    port = ccr.Port(capacity=1)

    def produce():
        for number in range(200):
            port.post(number)
        port.close()

    dispatcher.spawn(produce)
    assert dispatcher.spawn(lambda: [n for n in port]).result(TEST_TIMEOUT) == list(range(200))


def test_spare_threads_do_not_raise_the_parallelism_permanently(dispatcher):
    port = ccr.Port()
    tasks = [dispatcher.spawn(port.take) for _ in range(5)]
    run_ready_jobs(dispatcher)
    for task in tasks:
        port.post(None)
        task.result(TEST_TIMEOUT)
    with block_workers(dispatcher):
        extra = dispatcher.spawn(do_nothing)
        assert extra.wait(0.05) is False


def test_calls_past_the_limit_of_spare_threads_wait_for_one():
    lines = run_script("""
        import threading
        from support import wait_until

        port, task_count = ccr.Port(1), ccr.MAX_SPARE_THREADS + 50
        with ccr.Dispatcher(1) as dispatcher:
            for index in range(task_count):
                ccr.spawn(port.post, index)
            wait_until(lambda: dispatcher.stats()["blocked"] > ccr.MAX_SPARE_THREADS)
            print(dispatcher.stats()["threads"] - ccr.MAX_SPARE_THREADS)
            print(sorted(port.take() for _ in range(task_count)) == list(range(task_count)))
    """)
    assert lines == ["1", "True"]


@pytest.mark.parametrize("main_wait", ["pass", "closer.wait()"])
def test_blocking_every_spare_thread_on_a_queued_task_is_a_deadlock(main_wait):
    lines = run_script(f"""
        stop, failures = ccr.Port(), ccr.Port()

        def block():
            try:
                ccr.when_closed(stop).wait()
            except ccr.Deadlock as error:
                failures.post(error)

        with ccr.Dispatcher(1):
            for _ in range(ccr.MAX_SPARE_THREADS + 1):
                ccr.spawn(block)
            closer = ccr.spawn(stop.close)
            {main_wait}
        print(failures.take(0))
        print(len(failures))
    """)
    assert str(ccr.MAX_SPARE_THREADS) in lines[0]
    assert lines[1] == "0"


def test_work_posted_before_a_foreign_blocking_call_starts_within_10_ms(pool):
    def measure_delay():
        port, started = ccr.Port(), threading.Event()
        handler = ccr.activate(ccr.receive(port, lambda _: (time.monotonic(), started.set())))
        time.sleep(0.005)  # Gives the other workers time to park, which is the harder case.
        posted = time.monotonic()
        port.post(None)
        assert started.wait(TEST_TIMEOUT)
        return handler.result()[0] - posted

    # A loaded machine can delay any one attempt; a slow monitor would delay them all.
    assert any(pool.spawn(measure_delay).result(TEST_TIMEOUT) < 0.010 for _ in range(50))


@pytest.mark.parametrize("style", ["post", "await", "yield"])
def test_a_serial_handler_posting_to_its_own_full_port_is_a_deadlock(dispatcher, errors, style):
    port = ccr.Port(capacity=1)

    def post_blocking(item):
        if item == "start":
            port.post("fits")
            port.post("never fits")

    async def send_with_await(item):
        if item == "start":
            await port.send("fits")
            await port.send("never fits")

    def send_with_yield(item):
        if item == "start":
            yield port.send("fits")
            yield port.send("never fits")

    handler = {"post": post_blocking, "await": send_with_await, "yield": send_with_yield}[style]
    dispatcher.activate(ccr.receive(port, handler, persist=True))
    port.post("start")
    assert isinstance(errors.take(TEST_TIMEOUT), ccr.Deadlock)


def test_posting_to_its_own_full_port_is_no_deadlock_if_something_else_reads_it(dispatcher):
    port, permit, done = make_port("start", capacity=1), ccr.Port(), ccr.Port()

    def handler(item):
        if item == "start":
            port.post("first")
            port.post("second")
        done.post(item)

    reader = dispatcher.activate(ccr.join([port, permit]))
    dispatcher.activate(ccr.receive(port, handler, persist=True))
    run_ready_jobs(dispatcher)
    assert drain(done) == []
    permit.post("permit")
    assert reader.result(TEST_TIMEOUT) == ("first", "permit")
    assert [done.take(TEST_TIMEOUT), done.take(TEST_TIMEOUT)] == ["start", "second"]


@pytest.mark.parametrize("style", ["result", "await"])
def test_a_task_waiting_for_itself_is_a_deadlock(dispatcher, style):
    task_port = ccr.Port()

    async def await_own_task():
        await (await task_port)

    task = dispatcher.spawn(
        await_own_task if style == "await" else lambda: task_port.take().result()
    )
    task_port.post(task)
    assert isinstance(task.exception(TEST_TIMEOUT), ccr.Deadlock)


def test_closing_a_dispatcher_from_its_own_worker_is_a_deadlock(dispatcher):
    assert isinstance(dispatcher.spawn(dispatcher.close).exception(TEST_TIMEOUT), ccr.Deadlock)
    assert dispatcher.spawn(abs, -1).result(TEST_TIMEOUT) == 1


@pytest.mark.parametrize("work", ["backlog", "chain"])
def test_endless_work_starves_no_child_of_a_task_in_a_foreign_blocking_call(work):
    parent_started, busy, started = (threading.Event() for _ in range(3))

    async def keep_busy():
        busy.set()
        while not started.is_set():
            await ccr.sleep(0)

    def respawn():
        busy.set()
        if not started.is_set():
            ccr.spawn(respawn)

    def parent():
        parent_started.set()
        assert busy.wait(TEST_TIMEOUT)
        ccr.spawn(started.set)
        try:
            return started.wait(TEST_TIMEOUT)
        finally:
            started.set()

    with ccr.Dispatcher(2) as dispatcher:
        task = dispatcher.spawn(parent)
        assert parent_started.wait(TEST_TIMEOUT)
        for function in [keep_busy] * 4 if work == "backlog" else [respawn]:
            dispatcher.spawn(function)
        assert task.result()
