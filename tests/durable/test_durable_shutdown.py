"""Shutdowns, cancellations and signals hide no message, and use no attempt."""

import asyncio
import contextlib
import itertools
import re
import signal

import pytest
from support import TEST_TIMEOUT, InjectedError, wait_until
from support.durable import (
    assert_counts,
    create_queue_opener,
    make_file_location,
    make_retry_policy,
    run_child,
)
from support.signal_injection import call_with_signal, inject_at_each_bytecode

import ccrcore as ccr

SHARD_COUNT = 8  # of the bytecodes in a test that opens a queue for each


@pytest.fixture
def open_file_queue(tmp_path):
    with create_queue_opener(make_file_location(tmp_path)) as open_queue:
        yield open_queue


@pytest.mark.parametrize(
    ("error", "expected_attempt"),
    [
        (KeyboardInterrupt(), 1),
        (SystemExit(), 1),
        (SystemExit(143), 1),
        (GeneratorExit(), 1),
        (asyncio.CancelledError(), 1),
        (BaseExceptionGroup("", [SystemExit(0), BaseExceptionGroup("", [GeneratorExit()])]), 1),
        (BaseExceptionGroup("", [KeyboardInterrupt(), InjectedError()]), 2),
        (SystemExit(2), 2),
        (ccr.Cancelled(), 2),  # another task's: this thread was not cancelled
        (TimeoutError(), 2),
    ],
    ids=repr,
)
def test_only_a_shutdown_refunds_the_attempt(open_queue, error, expected_attempt):
    queue = open_queue(retry=make_retry_policy(9))
    queue.send("job")
    with pytest.raises(type(error)), queue.receive(TEST_TIMEOUT):
        raise error
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == expected_attempt


@pytest.mark.parametrize(
    ("error", "expected_attempt"),
    [(SystemExit(1), 1), (InjectedError(), 1), (TimeoutError(), 2)],
    ids=repr,
)
def test_a_signal_handlers_exception_refunds_the_attempt_unless_it_is_a_timeout(
    open_queue, error, expected_attempt
):
    def raise_error(*_):
        raise error

    queue = open_queue(retry=make_retry_policy(9))
    queue.send("job")
    previous_handler = signal.signal(signal.SIGUSR1, raise_error)
    try:
        with pytest.raises(type(error)), queue.receive(TEST_TIMEOUT):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == expected_attempt


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_signal_at_any_bytecode_leaves_the_message_committed_or_released(
    open_file_queue, is_batch
):
    queue, output = open_file_queue(fsync=False), open_file_queue("output", fsync=False)

    def process_message():
        with queue.receive_many(2, 0) if is_batch else queue.receive(0) as received:
            message = received[0] if is_batch else received
            message.send(output, message.body)

    def scenario():
        queue.send("job")
        yield process_message
        wait_until(lambda: queue.counts().leased == 0)
        assert queue.counts().ready + output.counts().ready == 1
        with (queue if queue.counts().ready else output).receive(0) as message:
            assert message.attempt == 1

    inject_at_each_bytecode(scenario)


def test_a_signal_at_any_bytecode_of_an_abort_hides_no_message(open_file_queue):
    queue = open_file_queue(fsync=False, retry=make_retry_policy(9))

    def scenario():
        queue.send("job")
        message = queue.receive(0)
        yield lambda: message.__exit__(InjectedError, InjectedError(), None)
        # Repeats the abort, in case the signal preceded the call.
        message.__exit__(InjectedError, InjectedError(), None)
        queue.receive(TEST_TIMEOUT).commit()

    inject_at_each_bytecode(scenario)


@pytest.mark.parametrize("first_index", range(SHARD_COUNT))
def test_close_in_a_signal_handler_at_any_bytecode_ends_the_loop_with_closed(
    open_file_queue, first_index
):
    observer = open_file_queue(fsync=False)
    for bytecode_index in itertools.count(first_index, SHARD_COUNT):
        queue = open_file_queue(fsync=False)
        queue.send("job")

        def process_message(queue=queue):
            with queue.receive(0):
                pass

        was_injected, error = call_with_signal(
            process_message, bytecode_index, lambda *_, queue=queue: queue.close()
        )
        if not was_injected:
            break
        assert error is None or isinstance(error, ccr.Closed), (bytecode_index, error)
        with pytest.raises(ccr.Closed):
            queue.receive(0)
        queue.close()
        assert observer.counts().leased == 0
        with contextlib.suppress(TimeoutError), observer.receive(0) as message:
            assert message.attempt == 1
    assert bytecode_index > 100


def test_exit_waits_for_a_close_that_was_deferred(location, open_queue):
    queue = open_queue()
    queue.send("job")
    source = """
        queue = open_queue()
        message = queue.receive()
        queue.transact(lambda _: queue.close())
    """
    run_child(location, source)
    assert_counts(queue, ready=1)
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == 1


def test_close_in_a_signal_handler_can_interrupt_close(open_file_queue):
    for bytecode_index in itertools.count():
        queue = open_file_queue(fsync=False)
        was_injected, error = call_with_signal(
            queue.close, bytecode_index, lambda *_, queue=queue: queue.close()
        )
        assert error is None, bytecode_index
        queue.close()
        if not was_injected:
            break


@pytest.mark.parametrize("consumer", ["host", "feed", "coroutine"])
def test_interpreter_exit_releases_the_message_of_a_cancelled_handler(
    location, open_queue, consumer
):
    source = f"""
        from ccrcore.service import ServiceHost, operation, service

        async def handle_slowly(*_):
            started.post(None)
            await ccr.Port()

        async def receive_and_handle():
            async with await queue.areceive():
                await handle_slowly()

        @service
        class Jobs:
            @operation(one_way=True)
            async def run(self):
                await handle_slowly()

        queue, started, port = open_queue(), ccr.Port(), ccr.Port()
        queue.client(Jobs).run()
        match {consumer!r}:
            case "host":
                host = ServiceHost(Jobs, max_calls=1)
                host.listen(queue)
                host.open()
            case "feed":
                ccr.activate(ccr.receive(port, handle_slowly))
                queue.feed(port, prefetch=1)
            case "coroutine":
                ccr.spawn(receive_and_handle)
        started.take()
    """
    run_child(location, source)
    queue = open_queue()
    assert_counts(queue, ready=1)
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == 1


def test_a_busy_host_does_not_keep_the_interpreter_from_exiting(tmp_path):
    source = """
        from ccrcore.service import ServiceHost, current_operation, operation, service

        @service
        class Jobs:
            @operation(one_way=True)
            def run(self, number: int):
                queue.client(Jobs, within=current_operation().message).run(number + 1)
                if number == 10:
                    started.post(None)

        queue, started = open_queue(fsync=False), ccr.Port()
        queue.client(Jobs).run(0)
        host = ServiceHost(Jobs)
        host.listen(queue)
        host.open()
        started.take()
    """
    location = make_file_location(tmp_path)
    run_child(location, source)
    with create_queue_opener(location) as open_queue, open_queue().receive(TEST_TIMEOUT) as message:
        assert message.attempt == 1


def test_exit_waits_for_the_release_after_a_cancelled_areceive(tmp_path):
    source = """
        import asyncio, threading, time

        queue, is_claimed = open_queue(), threading.Event()
        queue.send("job")
        claim = queue._backend.claim

        def claim_slowly(*args):
            deliveries = claim(*args)
            is_claimed.set()
            time.sleep(0.3)
            return deliveries

        async def main():
            asyncio.ensure_future(queue.areceive())
            await asyncio.to_thread(is_claimed.wait)

        queue._backend.claim = claim_slowly
        asyncio.run(main())
    """
    location = make_file_location(tmp_path)
    run_child(location, source)
    with create_queue_opener(location) as open_queue, open_queue().receive(TEST_TIMEOUT) as message:
        assert message.attempt == 1


def test_a_finalizer_can_submit_on_a_thread_that_is_starting(tmp_path):
    source = """
        import threading
        from ccrcore.durable._offload import ThreadPool

        pool, results, permits = ThreadPool("test"), ccr.Port(), [None]
        set_native_id = threading.Thread._set_native_id

        def submit_while_starting(thread):
            set_native_id(thread)
            if thread.name == "test" and permits:
                permits.pop()
                pool.submit(lambda: results.post("inner"))

        threading.Thread._set_native_id = submit_while_starting
        pool.submit(lambda: results.post("outer"))
        print(*sorted([results.take(), results.take()]))
    """
    assert run_child(make_file_location(tmp_path), source) == ["inner outer"]


def test_generated_ids_differ_across_forks_and_ignore_the_global_seed(tmp_path):
    source = """
        import random

        def print_id():
            random.seed(0)
            with open_queue() as queue:
                print(queue.send("job"))

        print_id()
        for _ in range(2):
            if os.fork() == 0:
                print_id()
                os._exit(0)
            os.wait()
        print_id()
    """
    ids = [id for _ in range(2) for id in run_child(make_file_location(tmp_path), source)]
    assert len(set(ids)) == 8
    assert all(re.fullmatch("[0-9a-f]{32}", id) for id in ids)
