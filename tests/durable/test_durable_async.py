"""The durable queues' coroutine API, from asyncio and from a dispatcher, on every back end."""

import asyncio
import contextlib
import threading

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    raise_injected_error,
    wait_until,
    wait_until_blocked,
)
from support.durable import assert_counts, consume, execute_sql, make_retry_policy

import ccrcore as ccr
from ccrcore import io
from ccrcore.durable import PoisonMessage
from ccrcore.durable._settlement import MAX_REFUNDS


@pytest.fixture(params=["asyncio", "dispatcher"])
def run_coroutine(request, dispatcher):
    if request.param == "asyncio":
        return lambda function: asyncio.run(asyncio.wait_for(function(), TEST_TIMEOUT))
    return lambda function: dispatcher.spawn(function).result(TEST_TIMEOUT)


def assert_first_attempt(queue, body):
    with queue.receive(TEST_TIMEOUT) as message:
        assert (message.body, message.attempt) == (body, 1)


def test_coroutines_send_receive_commit_and_abort(open_queue, run_coroutine):
    queue, output = open_queue(retry=make_retry_policy(9)), open_queue("output")

    async def process_message():
        await queue.atransact(lambda db: db.execute("CREATE TABLE seen (attempt)").fetchall())
        ids = [await queue.asend("job", id="x") for _ in range(2)]
        assert [id.is_duplicate for id in ids] == [False, True]
        await (await queue.areceive()).aabort()
        with pytest.raises(InjectedError):
            async with await queue.areceive():
                raise_injected_error()
        with pytest.raises(InjectedError):
            async with await queue.areceive() as message:
                message.on_commit(raise_injected_error)
        async with await queue.areceive(TEST_TIMEOUT) as message:
            message.send(output, message.attempt)
            message.on_commit(lambda db: db.execute("INSERT INTO seen VALUES (4)"))
        with pytest.raises(RuntimeError, match="already"):
            await message.acommit()

    run_coroutine(process_message)
    assert (consume(output), execute_sql(queue, "SELECT * FROM seen")) == ([4], [(4,)])
    assert_counts(queue)


def test_coroutines_use_batches_feeds_and_closing(open_queue, run_coroutine):
    queue, port = open_queue(), ccr.Port()

    async def process_batches():
        async with queue:
            await queue.asend_many(range(5))
            bodies = []
            while len(bodies) < 5:
                async with await queue.areceive_many(3) as batch:
                    bodies += [message.body for message in batch]
            await queue.asend(5)
            async with queue.feed(port), await port as message:
                bodies.append(message.body)
        with pytest.raises(ccr.Closed):
            await queue.areceive()
        return bodies

    assert run_coroutine(process_batches) == list(range(6))
    assert_counts(open_queue())


@pytest.mark.parametrize("timeout", [0, SHORT_TIMEOUT, 0.3])
def test_areceive_gets_a_ready_message_and_then_times_out(open_queue, run_coroutine, timeout):
    queue = open_queue()
    queue.send("ready")
    assert_counts(queue, ready=1)

    async def receive_twice():
        await (await queue.areceive(timeout)).acommit()
        with pytest.raises(TimeoutError, match="timed out"):
            await queue.areceive(timeout)

    run_coroutine(receive_twice)


def test_areceive_raises_poison_message(open_queue, run_coroutine):
    queue = open_queue(retry=make_retry_policy(1, "fault"))
    queue.send("bad")
    queue.receive(TEST_TIMEOUT).abort()
    with pytest.raises(PoisonMessage):
        run_coroutine(queue.areceive)


def test_thousands_of_waiters_share_one_thread_and_are_served_in_order(open_queue):
    queue = open_queue(fsync=False)

    async def receive_body():
        async with await queue.areceive() as message:
            return message.body

    async def serve_waiters():
        thread_count = threading.active_count()
        tasks = [asyncio.create_task(receive_body()) for _ in range(2000)]
        await asyncio.sleep(0)
        assert threading.active_count() < thread_count + 5
        await queue.asend_many(range(50))
        assert await asyncio.gather(*tasks[:50]) == list(range(50))
        await queue.aclose()
        errors = await asyncio.gather(*tasks[50:], return_exceptions=True)
        assert {type(error) for error in errors} == {ccr.Closed}

    asyncio.run(asyncio.wait_for(serve_waiters(), TEST_TIMEOUT))


@pytest.mark.parametrize("step_count", range(3))
@pytest.mark.parametrize("is_claimed", [False, True])
def test_a_cancelled_areceive_leases_nothing(open_queue, step_count, is_claimed):
    queue = open_queue()

    async def cancel_receive():
        task = asyncio.create_task(queue.areceive())
        await asyncio.sleep(0)
        queue.send("job")
        if is_claimed:
            assert_counts(queue, leased=1)  # the loop is blocked, so the task has not resumed
        for _ in range(step_count):
            await asyncio.sleep(0)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task  # if it had finished, its result is dropped unread

    asyncio.run(cancel_receive())
    assert_first_attempt(queue, "job")


def test_an_abandoned_blocking_receive_hides_no_message(open_queue):
    queue = open_queue()

    async def abandon_receive():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(SHORT_TIMEOUT):
                await io.blocking(lambda: (queue.receive(), claimed.post(None))[0])

    claimed = ccr.Port()
    asyncio.run(abandon_receive())
    queue.send("job")
    claimed.take(TEST_TIMEOUT)
    assert_first_attempt(queue, "job")


def test_an_abandoned_blocking_receive_hides_no_message_while_its_loop_sleeps(open_queue):
    """Without a GIL, an object that the loop's thread owns is not freed until that thread runs."""
    queue, claimed = open_queue(), ccr.Port()

    def send_and_receive(loop_thread):
        wait_until_blocked(loop_thread)
        queue.send("job")
        claimed.take(TEST_TIMEOUT)
        assert_first_attempt(queue, "job")

    async def abandon_receive():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(SHORT_TIMEOUT):
                await io.blocking(lambda: (queue.receive(), claimed.post(None))[0])
        await io.blocking(send_and_receive, threading.current_thread())

    asyncio.run(abandon_receive())


def test_a_receive_in_a_cancelled_task_leases_nothing_but_its_cleanup_can(open_queue, dispatcher):
    queue = open_queue()
    queue.send("job")

    def receive_after_cancellation():
        ccr.current_task().cancel()
        with pytest.raises(ccr.Cancelled):
            queue.receive(TEST_TIMEOUT)
        assert_first_attempt(queue, "job")

    dispatcher.spawn(receive_after_cancellation).result(TEST_TIMEOUT)


@pytest.mark.parametrize("target", ["task", "dispatcher"])
def test_cancelling_a_dispatchers_coroutine_releases_its_message(open_queue, dispatcher, target):
    queue, started = open_queue(), ccr.Port()
    queue.send("job")

    async def handle_slowly():
        async with await queue.areceive():
            started.post(None)
            await ccr.sleep(LONG_TIMEOUT)

    task = dispatcher.spawn(handle_slowly)
    started.take(TEST_TIMEOUT)
    task.cancel() if target == "task" else dispatcher.close(cancel=True)
    assert_first_attempt(queue, "job")


def test_a_blocked_commit_leaves_the_loop_running_and_outlives_cancellation(open_queue):
    queue = open_queue()
    queue.send("job")

    async def commit_message(gate):
        async with await queue.areceive() as message:
            message.on_commit(gate)

    async def cancel_commit(gate):
        task = asyncio.create_task(commit_message(gate))
        await asyncio.to_thread(gate.wait_for_callers)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with BlockingCallable() as gate:
        ThreadCall(asyncio.run, cancel_commit(gate)).result()
    assert_counts(queue)


def test_a_message_that_always_times_out_is_poisoned_after_its_refunds(open_queue):
    queue, attempts = open_queue(retry=make_retry_policy(2)), []
    queue.send("slow")

    async def time_out_handler():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit, await queue.areceive() as message:
                attempts.append(message.attempt)
                limit.reschedule(0)
                await asyncio.sleep(LONG_TIMEOUT)

    for _ in range(MAX_REFUNDS + 2):
        asyncio.run(time_out_handler())
    assert attempts == [1] * (MAX_REFUNDS + 1) + [2]
    wait_until(lambda: queue.counts().poison)
    assert queue.letters("poison")[0].reason == "CancelledError"


def test_repeated_timeouts_queue_no_jobs_behind_a_claim(open_queue, monkeypatch):
    queue, gate = open_queue(), BlockingCallable()
    monkeypatch.setattr(queue._backend, "claim", lambda *_: gate() or [])

    async def poll_queue():
        for _ in range(20):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(queue.areceive(), 0.001)

    with gate:
        asyncio.run(poll_queue())
        gate.wait_for_callers(1)
        assert queue._async_receiver._pool._jobs.qsize() == 0
