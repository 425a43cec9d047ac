"""A Boss, a ServiceHost and a durable queue inside the block of a dispatcher without threads."""

import asyncio
import contextlib
import threading

import pytest
from support import SHORT_TIMEOUT, TEST_TIMEOUT, InjectedError, ThreadCall

import ccrcore as ccr
from ccrcore.durable import DurableQueue
from ccrcore.service import ServiceHost, operation, service
from ccrcore.workers import Boss, Worker


class SpawningWorker(Worker):
    def handle(self, job):
        return ccr.spawn(job).result()


@service
class Echo:
    @operation
    def call(self, function):
        return function()

    @operation
    async def sleep(self, value):
        return await asyncio.sleep(0.001, value)


def run_in_loop_dispatcher(body):
    async def main():
        async with ccr.LoopDispatcher():
            return await body()

    return ThreadCall(lambda: asyncio.run(main())).result()


def create_loop_round_trip():
    """Return a blocking function that returns True only if the loop is not blocked."""
    loop = asyncio.get_running_loop()
    return lambda: asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, True), loop).result(
        TEST_TIMEOUT
    )


def test_a_workers_tasks_run_on_threads():
    async def body():
        with Boss([SpawningWorker()]) as boss:
            task = boss.submit(threading.current_thread)
        assert await task is not threading.current_thread()

    run_in_loop_dispatcher(body)


def test_async_with_stops_a_boss_without_blocking_the_loop():
    async def body():
        async with Boss([SpawningWorker()]) as boss:
            task = boss.submit(create_loop_round_trip())
        return task.result(0)

    assert run_in_loop_dispatcher(body)


def test_astop_raises_the_failure_of_a_teardown():
    class FailingWorker(Worker):
        def teardown(self):
            raise InjectedError

    with pytest.raises(InjectedError):
        run_in_loop_dispatcher(lambda: Boss([FailingWorker()]).astop())


def test_a_hosts_operations_run_on_threads_by_default():
    with ccr.ManualDispatcher(), ServiceHost(Echo) as host:
        thread = host.client().call(threading.current_thread).result()
    assert thread is not threading.current_thread()


def test_async_with_closes_a_host_without_blocking_the_loop():
    async def body():
        async with ServiceHost(Echo) as host:
            task = host.client().call(create_loop_round_trip())
        return task.result(0), host.state

    assert run_in_loop_dispatcher(body) == (True, "closed")


def test_a_host_on_a_loop_dispatcher_runs_asyncio_code_and_rejects_a_blocking_close():
    async def body():
        async with ServiceHost(Echo, dispatcher=ccr.current_dispatcher()) as host:
            session = host.session()
            task = session.client.sleep("slept")
            for close in session.close, host.close:
                with pytest.raises(ccr.Deadlock, match="async with"):
                    close()
        return task.result(0)

    assert run_in_loop_dispatcher(body) == "slept"


def test_an_asyncio_timeout_resumes_a_reentrant_operation_only_with_its_instance_lock():
    events, waits, is_held, may_release = [], ccr.Port(), ccr.Port(), ccr.Port()

    @service(instancing="single", concurrency="reentrant")
    class Reentrant:
        @operation
        async def call_out(self, client):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    outgoing = client.call(lambda: is_held.take(TEST_TIMEOUT))
                    waits.post((timeout, outgoing))
                    await outgoing
            events.append("resumed")

        @operation
        async def hold(self):
            is_held.post(None)
            await may_release
            events.append("released")

    async def body():
        async with (
            ServiceHost(Echo) as other,
            ServiceHost(Reentrant, dispatcher=ccr.current_dispatcher()) as host,
        ):
            host.client().call_out(other.client())
            host.client().hold()
            timeout, outgoing = await waits
            await outgoing.ended()
            await ccr.spawn(bool)  # by now, `call_out` waits for the instance lock
            timeout.reschedule(0)
            await asyncio.sleep(SHORT_TIMEOUT)
            may_release.post(None)

    run_in_loop_dispatcher(body)
    assert events == ["released", "resumed"]


def test_a_cancelled_areceive_leaves_the_message_for_the_next(tmp_path):
    async def receive_body(queue):
        async with await queue.areceive() as message:
            return message.body

    async def body():
        with DurableQueue(tmp_path / "queue.db", "queue") as queue:
            cancelled = ccr.spawn(receive_body, queue)
            await ccr.spawn(bool)
            cancelled.cancel()
            await cancelled.ended()
            task = ccr.spawn(receive_body, queue)
            await queue.asend("body")
            return await task

    assert run_in_loop_dispatcher(body) == "body"
