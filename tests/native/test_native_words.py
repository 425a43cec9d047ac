"""Word ports, from Python and from C, and native handlers."""

import asyncio
import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    assert_freed,
    block_workers,
    drain,
    make_port,
    run_ready_jobs,
    start_blocked_call,
    take,
    wait_until,
)
from support.kernels import (
    CLOSED,
    FOREVER,
    NOT_IN_TASK,
    OK,
    TIMEOUT,
    get_cell_address,
    make_cell_array,
)

import ccrcore as ccr

MAX_WORD = 2**64 - 1


def make_word_port(*items, **options):
    port = ccr.native.WordPort(**options)
    for item in items:
        port.post(item)
    return port


@pytest.fixture
def open_port(kernels):
    handles = []
    yield lambda port: handles.append(kernels.with_gil.open_port(port)) or handles[-1]
    for handle in handles:
        kernels.release(handle)


def activate_handler(queue, port, function, data, **options):
    handler = ccr.native.handler(function, data)
    return queue.activate(ccr.receive(port, handler, persist=True, **options))


def wait_until_blocked_in_c(dispatcher, workers=1):
    wait_until(lambda: dispatcher.stats()["blocked"] == workers)


def test_every_word_passes_both_ways_between_c_and_python(kernels, open_port):
    port, taken = make_word_port(0, MAX_WORD), make_cell_array(7, 7)
    handle = open_port(port)
    assert [kernels.take(handle, get_cell_address(taken, index), 0) for index in (0, 1)] == [OK, OK]
    assert list(taken) == [0, -1]
    assert [kernels.post(handle, word, 0) for word in (MAX_WORD, 0)] == [OK, OK]
    assert drain(port) == [MAX_WORD, 0]


@pytest.mark.parametrize(
    ("item", "error"), [(-1, ValueError), (2**64, ValueError), (1.0, TypeError), (None, TypeError)]
)
def test_only_words_can_be_posted(item, error):
    port = make_word_port()
    for post in (port.post, port.try_post, port.send):
        with pytest.raises(error, match="a word must be"):
            post(item)
    assert len(port) == 0


def test_a_word_port_carries_no_ask_and_c_opens_no_other_port(kernels):
    with pytest.raises(TypeError, match="ask"):
        make_word_port().ask(1)
    with pytest.raises(TypeError, match=r"port must be a ccrcore\.native\.WordPort"):
        kernels.with_gil.open_port(ccr.Port())


@pytest.mark.parametrize("capacity", [None, 1, 64])
def test_a_python_handler_receives_each_c_threads_words_in_order(kernels, pool, capacity):
    port, received, words_per_thread = make_word_port(capacity=capacity), [], 2000
    task = pool.activate(ccr.receive(port, received.append, persist=True))
    producers = [
        kernels.start_producer(port, index * words_per_thread, (index + 1) * words_per_thread)
        for index in range(4)
    ]
    assert [join() for join in producers] == [OK] * 4
    port.close()
    task.result(TEST_TIMEOUT)
    assert sorted(received, key=lambda word: word // words_per_thread) == list(
        range(4 * words_per_thread)
    )


ARBITERS = {
    "receive": (ccr.receive, 1),
    "filter": (lambda port: ccr.receive(port, when=lambda word: word == 2), 2),
    "batch": (lambda port: ccr.batch(port, 2), [1, 2]),
    "choice": (lambda port: ccr.choice(ccr.Port(), port), (1, 1)),
    "join": (
        lambda port: ccr.join([port, make_port("x"), port, make_word_port(0)]),
        (1, "x", 2, 0),
    ),
    "gather": (lambda port: ccr.gather([make_port("x"), port], 3), (["x"], [1, 2])),
    "align": (lambda port: ccr.align([port, make_port("2")], key=int), (2, "2")),
}


@pytest.mark.parametrize("name", ARBITERS)
def test_a_post_from_c_fires_any_arbiter(kernels, wait_mode, name):
    make_arbiter, expected = ARBITERS[name]
    port = make_word_port()
    wait = wait_mode.start_pending(make_arbiter(port))
    assert kernels.start_producer(port, 1, 3)() == OK
    value = wait.result()
    assert value == expected or tuple(value) == expected


def test_a_post_from_c_fires_an_interleave(kernels, pool):
    port, stop, received = make_word_port(), make_word_port(), ccr.Port()
    branch = ccr.receive(port, received.post, persist=True)
    task = pool.activate(ccr.interleave(exclusive=[branch], teardown=[ccr.receive(stop, str)]))
    assert kernels.start_producer(port, 0, 100)() == OK
    assert take(received, 100) == list(range(100))
    assert kernels.start_producer(stop, 5, 6)() == OK
    assert task.result(TEST_TIMEOUT) == "5"


def test_asyncio_receives_words_from_a_c_thread(kernels):
    async def main(port):
        return [await port for _ in range(3000)]

    port = make_word_port(capacity=1)
    join = kernels.start_producer(port, 0, 3000)
    assert asyncio.run(main(port)) == list(range(3000))
    assert join() == OK


def test_c_and_python_wake_each_other_on_a_full_or_empty_port(kernels, open_port, wait_mode):
    port, taken = make_word_port(1, capacity=1), make_cell_array(0)
    handle = open_port(port)
    send = wait_mode.start_pending(port.send(2))
    assert (kernels.take(handle, taken, 0), taken[0], send.result()) == (OK, 1, None)
    post = start_blocked_call(kernels.post, handle, 3, FOREVER)
    assert (take(port, 2), post.result()) == ([2, 3], OK)
    waiting = start_blocked_call(kernels.take, handle, taken, FOREVER)
    port.post(4)
    assert (waiting.result(), taken[0]) == (OK, 4)


@pytest.mark.parametrize("timeout", [0, 1_000_000])
def test_a_c_call_that_times_out_changes_nothing(kernels, open_port, timeout):
    full, taken = make_word_port(1, capacity=1), make_cell_array(7)
    assert kernels.post(open_port(full), 2, timeout) == TIMEOUT
    assert kernels.take(open_port(make_word_port()), taken, timeout) == TIMEOUT
    assert (drain(full), taken[0]) == ([1], 7)


@pytest.mark.parametrize(("overflow", "kept"), [("drop_oldest", [3, 4]), ("drop_newest", [0, 1])])
def test_a_post_from_c_follows_the_overflow_policy(kernels, overflow, kept):
    port = make_word_port(capacity=2, overflow=overflow)
    assert kernels.start_producer(port, 0, 5)() == OK
    assert (drain(port), port.dropped) == (kept, 3)


def test_closing_wakes_c_threads_and_later_posts_return_a_code(kernels, open_port):
    full, empty, taken = make_word_port(1, capacity=1), make_word_port(), make_cell_array(0)
    post = start_blocked_call(kernels.post, open_port(full), 2, FOREVER)
    waiting = start_blocked_call(kernels.take, open_port(empty), taken, FOREVER)
    full.close()
    assert kernels.close_port(open_port(empty)) == OK
    assert (post.result(), waiting.result(), empty.closed) == (CLOSED, CLOSED, True)
    assert kernels.post(open_port(full), 3, 0) == CLOSED
    assert [kernels.take(open_port(full), taken, FOREVER) for _ in range(2)] == [OK, CLOSED]


@pytest.mark.parametrize("options", ["capacity=1", "capacity=9, overflow='drop_oldest'"])
def test_calls_after_finalization_return_a_code(kernels, options):
    source = f"kernels.with_gil.produce_past_exit(native.WordPort({options}))"
    assert kernels.run_script(source) == ["0 -4 -4 -4 -4"]


def test_a_handle_keeps_its_port_until_its_last_release(kernels):
    port = make_word_port()
    reference, handle = weakref.ref(port), kernels.with_gil.open_port(port)
    del port
    kernels.retain(handle)
    kernels.release(handle)
    assert kernels.post(handle, 5, 0) == OK
    assert reference().take(0) == 5
    kernels.release(handle)
    assert_freed(reference)


def test_a_handler_may_wait_on_its_own_full_port_if_c_code_could_drain_it(
    kernels, open_port, dispatcher
):
    port = make_word_port(0, capacity=1)
    handle = open_port(port)
    dispatcher.activate(
        ccr.receive(port, lambda word: word or [port.post(1), port.post(2)], persist=True)
    )
    wait_until(lambda: dispatcher.stats()["blocked"])
    assert kernels.take(handle, make_cell_array(0), 0) == OK


def test_the_child_of_a_fork_gets_an_empty_port_whatever_c_threads_were_doing(kernels):
    source = """
        import os, warnings
        warnings.simplefilter("ignore")
        port = native.WordPort(4, overflow="drop_oldest")
        producers = [kernels.start_producer(port, 0, 2**64 - 1) for _ in range(2)]
        for _ in range(10):
            port.take()
            if os.fork() == 0:
                port.post(7)
                port.close()
                os._exit(list(port) != [7])
            print(os.wait()[1])
    """
    assert kernels.run_script(source) == ["0"] * 10


# Native tasks that wait on ports.


def test_a_task_that_waits_on_a_port_lets_its_only_worker_run_the_poster(kernels, dispatcher):
    port = make_word_port()
    taker = ccr.native.spawn(kernels.take_one, port, dispatcher=dispatcher)
    ccr.native.spawn(kernels.post_one, port, dispatcher=dispatcher)
    assert taker.result(TEST_TIMEOUT) is None


def test_a_task_that_joins_a_blocked_fork_lets_its_only_worker_run_the_poster(kernels, dispatcher):
    port = make_word_port()
    taker = ccr.native.spawn(kernels.take_two_by_forking, port, dispatcher=dispatcher)
    wait_until_blocked_in_c(dispatcher, 2)
    for _ in range(2):
        dispatcher.spawn(port.post, 1).result(TEST_TIMEOUT)
        wait_until(lambda: taker.done() or dispatcher.stats()["blocked"] == 2)
    assert taker.result(TEST_TIMEOUT) is None


@pytest.mark.parametrize(("name", "items"), [("take_one", []), ("post_one", [5])])
def test_cancelling_wakes_a_task_that_waits_on_a_port(kernels, dispatcher, name, items):
    port = make_word_port(*items, capacity=1)
    task = ccr.native.spawn(kernels[name], port, dispatcher=dispatcher)
    wait_until_blocked_in_c(dispatcher)
    dispatcher.close(cancel=True)
    assert (task.status.name, drain(port)) == ("CANCELLED", items)


def test_the_failure_of_one_job_wakes_a_blocked_sibling(kernels, dispatcher):
    task = ccr.native.spawn(
        kernels.take_while_sibling_fails, make_word_port(), dispatcher=dispatcher
    )
    assert task.exception(TEST_TIMEOUT).code == 9


def test_exit_cancels_tasks_and_handlers_that_only_wait(kernels):
    source = """
        full, source = native.WordPort(1), native.WordPort()
        source.post(1), source.post(2)
        for task in (
            native.spawn(kernels.take_two_by_forking, native.WordPort()),
            ccr.activate(ccr.receive(source, native.handler(kernels.forward, full), persist=True)),
        ):
            task.add_done_callback(lambda task: print(end=task.status.name + "\\n"))
    """
    assert kernels.run_script(source) == ["CANCELLED"] * 2


# Native handlers.


def test_a_native_handler_receives_from_a_c_thread_while_python_holds_the_gil(kernels, dispatcher):
    port, release_flag, calls = make_word_port(capacity=8), make_cell_array(0), make_cell_array(0)
    task = activate_handler(dispatcher, port, kernels.expect_next, calls)
    task.idle().wait(TEST_TIMEOUT)
    wait_until(lambda: dispatcher._pool.get_quiescence()[0])
    join = kernels.start_producer(port, 0, 5000, release_flag)
    assert kernels.with_gil.set_flag_and_wait(release_flag, calls, 5000) == 0
    port.close()
    assert (join(), task.result(TEST_TIMEOUT)) == (OK, None)


@pytest.mark.parametrize("options", [{}, {"concurrency": 3}, {"when": lambda word: True}])
def test_a_handler_continues_after_its_failure_is_reported(kernels, pool, errors, options):
    port, totals = make_word_port(*range(100)), make_cell_array(0, 0)
    port.close()
    assert (
        activate_handler(pool, port, kernels.add_word, totals, **options).result(TEST_TIMEOUT)
        is None
    )
    assert list(totals) == [100, 4950]
    assert errors.take(TEST_TIMEOUT).code == 13


def test_a_native_handler_works_once_and_on_a_port_of_objects(kernels, wait_mode):
    totals = make_cell_array(0, 0)
    handler = ccr.native.handler(kernels.add_word, totals)
    assert wait_mode.run(ccr.receive(make_word_port(5), handler)) is None
    assert wait_mode.run(ccr.receive(make_port(6), handler)) is None
    with pytest.raises(TypeError, match="a word must be"):
        wait_mode.run(ccr.receive(make_port("x"), handler))
    assert list(totals) == [2, 11]


def test_a_handler_cannot_spawn(kernels, dispatcher, errors):
    activate_handler(dispatcher, make_word_port(1), kernels.spawn_from_handler, make_cell_array(0))
    assert errors.take(TEST_TIMEOUT).code == NOT_IN_TASK


@pytest.mark.parametrize("action", ["stop", "cancel", "suspend"])
def test_a_stopped_cancelled_or_suspended_handler_takes_no_further_word(
    kernels, dispatcher, action
):
    queue, port, release_flag = (
        ccr.DispatcherQueue("q", dispatcher),
        make_word_port(1, 2, 3),
        make_cell_array(0, 0),
    )
    task = activate_handler(queue, port, kernels.wait_for_release_handler, release_flag)
    wait_until(lambda: release_flag[0])
    getattr(queue if action == "suspend" else task, action)()
    release_flag[1] = 1
    run_ready_jobs(dispatcher)
    assert (len(port), task.done()) == (2, action != "suspend")
    if action == "suspend":
        queue.resume()
        task.idle().wait(TEST_TIMEOUT)
        assert release_flag[0] == 3


def test_a_handler_that_is_suspended_once_woken_leaves_its_word_to_others(kernels, dispatcher):
    queue, port = ccr.DispatcherQueue("q", dispatcher), make_word_port()
    task = activate_handler(queue, port, kernels.add_word, make_cell_array(0, 0))
    run_ready_jobs(dispatcher)
    with block_workers(dispatcher):
        other = start_blocked_call(port.take)
        port.post(1)
        queue.suspend()
    assert other.result() == 1
    task.cancel()
    assert task.wait(TEST_TIMEOUT)


def test_closing_lets_a_handler_finish_what_is_ready_and_frees_its_data(kernels, dispatcher):
    calls = make_cell_array(0)
    task = activate_handler(dispatcher, make_word_port(*range(1000)), kernels.expect_next, calls)
    dispatcher.close()
    assert (task.result(0), calls[0]) == (None, 1000)
    reference = weakref.ref(calls)
    del calls, task
    assert_freed(reference)


def test_cancelling_wakes_a_handler_that_waits_on_a_port(kernels, dispatcher):
    task = activate_handler(
        dispatcher, make_word_port(1), kernels.forward, make_word_port(0, capacity=1)
    )
    wait_until_blocked_in_c(dispatcher)
    dispatcher.close(cancel=True)
    assert task.status.name == "CANCELLED"
