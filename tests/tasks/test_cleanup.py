"""One cancellation raises one `Cancelled` in each task, and cleanup runs to completion."""

import sys

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    await_value,
    drain,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    run_script,
    take,
    wait_until,
)

import ccrcore as ccr

Status = ccr.TaskStatus


class CleanupRecorder:
    """Runs waits whose cleanup suspends several times, and records each completed cleanup."""

    def __init__(self):
        self.started, self.cleaned = ccr.Port(), ccr.Port()

    async def wait(self, name, create_waitable=ccr.Port):
        try:
            waitable = create_waitable()
            self.started.post(name)
            await waitable
        finally:
            for _ in range(3):
                await ccr.sleep(1e-4)
            self.cleaned.post(name)

    def attach(self, name, create_waitable=ccr.Port):
        return ccr.spawn(self.wait, name, create_waitable, attached=True)

    def create_task_tree(self):
        """Returns a child that awaits its sibling, which awaits a grandchild."""
        sibling = self.attach("sibling", lambda: self.attach("grandchild"))
        return self.attach("child", lambda: sibling)


TASK_NAMES = ["child", "grandchild", "parent", "sibling"]


@pytest.mark.parametrize("canceller", ["task", "activation", "dispatcher"])
def test_each_task_of_a_tree_gets_one_cancelled(errors, canceller):
    for _ in range(30):
        recorder = CleanupRecorder()
        with ccr.Dispatcher(3, on_error=errors.post) as dispatcher:
            if canceller == "activation":

                def handler(name, recorder=recorder):
                    return recorder.wait(name, recorder.create_task_tree)

                root = ccr.activate(ccr.receive(make_port("parent"), handler, persist=True))
            else:
                root = ccr.spawn(recorder.wait, "parent", recorder.create_task_tree)
            take(recorder.started, 4)
            dispatcher.close(cancel=True) if canceller == "dispatcher" else root.cancel()
        assert sorted(drain(recorder.cleaned)) == TASK_NAMES
        assert root.status is Status.CANCELLED


def test_failures_in_cleanup_are_kept_and_interrupt_no_other_cleanup(pool):
    recorder = CleanupRecorder()

    async def fail_in_cleanup():
        try:
            recorder.started.post(None)
            await ccr.Port()
        finally:
            raise InjectedError

    async def run_parent():
        recorder.attach("sibling")
        ccr.spawn(fail_in_cleanup, attached=True)
        await recorder.started
        await recorder.started
        raise KeyError

    assert pytest.RaisesGroup(KeyError, InjectedError).matches(
        pool.spawn(run_parent).exception(TEST_TIMEOUT)
    )
    assert drain(recorder.cleaned) == ["sibling"]


def test_a_second_cancel_interrupts_a_childs_cleanup(dispatcher):
    stages = ccr.Port()

    async def run_child():
        try:
            stages.post("started")
            await ccr.Port()
        finally:
            stages.post("cleaning up")
            await ccr.Port()

    parent = dispatcher.spawn(lambda: ccr.spawn(run_child, attached=True))
    for _ in range(2):
        stages.take(TEST_TIMEOUT)
        assert not parent.done()
        parent.cancel()
    assert parent.wait(TEST_TIMEOUT)


def test_a_childs_failure_interrupts_a_parent_that_ignored_an_earlier_cancel(dispatcher):
    async def run_parent():
        with pytest.raises(ccr.Cancelled):
            await ccr.Port()
        ccr.spawn(raise_injected_error, attached=True)
        await ccr.Port()

    parent = dispatcher.spawn(run_parent)
    run_ready_jobs(dispatcher)
    parent.cancel()
    assert pytest.RaisesGroup(InjectedError).matches(parent.exception(TEST_TIMEOUT))


@pytest.mark.parametrize("wait", [ccr.Task.result, ccr.Task.wait, ccr.Task.exception])
@pytest.mark.parametrize("as_handler", [False, True])
@pytest.mark.needs_threads
def test_cancel_interrupts_a_wait_whose_task_runs_inline(dispatcher, wait, as_handler):
    port, cleaned = ccr.Port(), ccr.Port()

    def descend(depth):
        try:
            wait(ccr.spawn(descend, depth - 1)) if depth else port.take()
        finally:
            ccr.sleep(1e-4).wait()
            cleaned.post(depth)

    if as_handler:
        task = dispatcher.activate(ccr.receive(make_port(3), descend, persist=True))
    else:
        task = dispatcher.spawn(descend, 3)
    wait_until(lambda: dispatcher.stats()["blocked"] == 1)
    task.cancel()
    assert task.wait(TEST_TIMEOUT)
    assert task.status is Status.CANCELLED
    assert drain(cleaned) == [0, 1, 2, 3]


@pytest.mark.needs_threads
def test_an_inline_task_starts_with_no_current_exception(dispatcher):
    def run_parent():
        try:
            raise KeyError
        except KeyError:
            return ccr.spawn(raise_injected_error).exception().__context__, sys.exception()

    context, restored = dispatcher.spawn(run_parent).result(TEST_TIMEOUT)
    assert (context, type(restored)) == (None, KeyError)


@pytest.mark.needs_threads
def test_an_interrupted_run_returns_after_the_cleanup(dispatcher):
    recorder = CleanupRecorder()

    def run_outer():
        try:
            ccr.run(recorder.wait, "inner")
        finally:
            recorder.cleaned.post("outer")

    task = dispatcher.spawn(run_outer)
    recorder.started.take(TEST_TIMEOUT)
    task.cancel()
    assert take(recorder.cleaned, 2) == ["inner", "outer"]


async def generate_rows(cleaned, failure=None):
    try:
        yield 1
        yield 2
    finally:
        await ccr.sleep(1e-3)
        cleaned.post("closed")
        if failure:
            raise failure


@pytest.mark.parametrize("ending", ["break", "raise", "cancel"])
def test_a_task_ends_after_the_cleanup_of_its_async_generator(dispatcher, ending):
    cleaned = ccr.Port()

    async def read_row():
        async for _ in generate_rows(cleaned):
            if ending == "break":
                break
            if ending == "raise":
                raise InjectedError
            ccr.current_task().cancel()
            await ccr.Port()

    task = dispatcher.spawn(read_row)
    assert task.wait(TEST_TIMEOUT)
    assert drain(cleaned) == ["closed"]
    if ending == "raise":
        assert isinstance(task.exception(), InjectedError)


def test_a_failure_in_the_cleanup_of_an_async_generator_fails_its_task(dispatcher):
    async def read_row():
        await anext(generate_rows(ccr.Port(), InjectedError))

    assert pytest.RaisesGroup(InjectedError).matches(
        dispatcher.spawn(read_row).exception(TEST_TIMEOUT)
    )


@pytest.mark.parametrize("cancel", [False, True])
def test_closing_finalizes_an_async_generator_that_is_still_referenced(dispatcher, cancel):
    cleaned = ccr.Port()
    rows = generate_rows(cleaned)
    assert dispatcher.spawn(lambda: await_value(anext(rows))).result(TEST_TIMEOUT) == 1
    dispatcher.close(cancel)
    assert drain(cleaned) == ["closed"]


def test_cleanup_at_exit_may_wait_do_io_and_finalize_async_generators():
    lines = run_script("""
        import asyncio

        started = ccr.Port()

        async def generate():
            try:
                yield
            finally:
                await ccr.io.blocking(print, "generator")

        async def work():
            try:
                await anext(generator)
                started.post(None)
                await ccr.Port()
            finally:
                await ccr.sleep(1.2)
                await ccr.io.submit(asyncio.sleep(0.01))
                await ccr.io.blocking(print, "task")

        generator = generate()
        ccr.io.blocking(int).result()
        ccr.spawn(work)
        started.take()
    """)
    assert lines == ["task", "generator"]


def test_a_task_that_cleanup_spawns_on_another_dispatcher_is_cancelled_with_that_dispatcher(
    dispatcher, pool
):
    spawned = ccr.Port()

    async def spawn_in_cleanup():
        try:
            await ccr.Port()
        finally:
            spawned.post(pool.spawn(await_value, ccr.Port()))

    dispatcher.spawn(spawn_in_cleanup)
    run_ready_jobs(dispatcher)
    dispatcher.close(cancel=True)
    pool.close(cancel=True)
    assert spawned.take(0).status is Status.CANCELLED
