"""An abandoned wait consumes no item, and a wait that has consumed an item delivers it."""

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    block_workers,
    drain,
    make_port,
    run_ready_jobs,
)

import ccrcore as ccr

# Arbiters that are not ready while the port holds [1], and are ready when it holds [1, 2].
UNREADY_ARBITERS = {
    "filter": lambda port: ccr.receive(port, when=lambda item: item == 2),
    "batch": lambda port: ccr.batch(port, 2),
    "batch within": lambda port: ccr.batch(port, 2, within=LONG_TIMEOUT),
    "join": lambda port: ccr.join([port, port]),
    "choice": lambda port: ccr.choice(ccr.batch(port, 2), ccr.after(LONG_TIMEOUT)),
}


@pytest.mark.parametrize("name", UNREADY_ARBITERS)
def test_a_wait_that_times_out_has_taken_nothing(name):
    port = make_port(1)
    with pytest.raises(TimeoutError):
        UNREADY_ARBITERS[name](port).wait(SHORT_TIMEOUT)
    port.post(2)
    assert drain(port) == [1, 2]


@pytest.mark.parametrize("name", UNREADY_ARBITERS)
def test_a_cancelled_wait_has_taken_nothing(task_wait_mode, name):
    port = make_port(1)
    wait = task_wait_mode.start_pending(UNREADY_ARBITERS[name](port))
    assert wait.task.cancel() is True
    port.post(2)
    with pytest.raises(ccr.Cancelled):
        wait.result()
    assert drain(port) == [1, 2]


def test_a_send_that_times_out_has_delivered_nothing():
    port = make_port("old", capacity=1)
    with pytest.raises(TimeoutError):
        port.send("new").wait(SHORT_TIMEOUT)
    assert port.take() == "old"
    assert len(port) == 0


def test_a_cancelled_send_has_delivered_nothing(task_wait_mode):
    port = make_port("old", capacity=1)
    wait = task_wait_mode.start_pending(port.send("new"))
    wait.task.cancel()
    assert port.take() == "old"
    with pytest.raises(ccr.Cancelled):
        wait.result()
    assert len(port) == 0


def test_cancelling_a_waiter_passes_the_item_to_the_next_waiter(task_wait_mode):
    port = ccr.Port()
    first_wait, second_wait = task_wait_mode.start_pending(port), task_wait_mode.start_pending(port)
    first_wait.task.cancel()
    port.post("item")
    assert second_wait.result() == "item"


@pytest.mark.parametrize("persist", [False, True])
def test_an_item_taken_before_a_cancellation_reaches_its_handler(dispatcher, persist):
    port, seen = ccr.Port(), []
    task = dispatcher.activate(ccr.receive(port, seen.append, persist=persist))
    with block_workers(dispatcher):
        port.post("item")
        task.cancel()
    assert task.wait(TEST_TIMEOUT)
    assert seen + drain(port) == ["item"]


@pytest.mark.parametrize("style", ["coroutine", "generator"])
def test_a_cancellation_after_the_take_is_raised_at_the_next_wait(dispatcher, style):
    port, seen = ccr.Port(), []

    async def coroutine():
        seen.append(await port)
        await ccr.sleep(LONG_TIMEOUT)

    def generator():
        seen.append((yield port))
        yield ccr.sleep(LONG_TIMEOUT)

    task = dispatcher.spawn(coroutine if style == "coroutine" else generator)
    run_ready_jobs(dispatcher)
    with block_workers(dispatcher):
        port.post("item")
        task.cancel()
    with pytest.raises(ccr.Cancelled):
        task.result(TEST_TIMEOUT)
    assert seen + drain(port) == ["item"]
