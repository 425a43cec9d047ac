"""Fails each native allocation in sequence. A caller that retries must lose no item."""

import asyncio
import ctypes
import functools
import itertools
import queue
import subprocess
import sysconfig
import tempfile

import debug_alloc
import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    TESTS,
    do_nothing,
    drain,
    run_ready_jobs,
    take,
    wait_until,
)

import ccrcore as ccr
import ccrcore.futures
import ccrcore.native
import ccrcore.queue

ITEMS = list(range(80))  # Enough to fill several blocks.
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def call_with_retry(function, *args, **options):
    while True:
        try:
            return function(*args, **options)
        except MemoryError:
            pass


def post_items(port, items=ITEMS):
    for item in items:
        call_with_retry(port.post, item)
    return port


def is_even(number):
    return number % 2 == 0


@scenario
def posts_and_filters(dispatcher):
    port = post_items(ccr.Port())
    evens = [
        call_with_retry(ccr.receive(port, when=is_even).wait, TEST_TIMEOUT) for _ in ITEMS[::2]
    ]
    assert (evens, drain(port)) == (ITEMS[::2], ITEMS[1::2])


@scenario
def batches(dispatcher):
    port = post_items(ccr.Port())
    taken = call_with_retry(port.take_many, 20) + call_with_retry(
        ccr.batch(port, 30).wait, TEST_TIMEOUT
    )
    assert taken + call_with_retry(ccr.batch(port, 99, within=0).wait, TEST_TIMEOUT) == ITEMS


@scenario
def joins_gathers_and_alignments(dispatcher):
    ports = [post_items(ccr.Port(), ITEMS[:4]) for _ in range(3)]
    assert call_with_retry(call_with_retry(ccr.join, ports).wait, TEST_TIMEOUT) == (0, 0, 0)
    assert call_with_retry(call_with_retry(ccr.align, ports, key=int).wait, TEST_TIMEOUT) == (
        1,
        1,
        1,
    )
    assert (
        call_with_retry(call_with_retry(ccr.gather, ports, 6).wait, TEST_TIMEOUT) == ([2, 3],) * 3
    )


@scenario
def fair_choices(dispatcher):
    ports = [post_items(ccr.Port(), [index]) for index in range(3)]
    arbiter = ccr.choice(*ports, ccr.after(LONG_TIMEOUT), fair=True)
    assert sorted(call_with_retry(arbiter.wait) for _ in ports) == [(0, 0), (1, 1), (2, 2)]


async def await_with_retry(waitable):
    while True:
        try:
            return await waitable
        except MemoryError:
            pass


@scenario
def suspended_sender_and_taker(dispatcher):
    port = ccr.Port(4)

    async def send():
        for item in ITEMS:
            await await_with_retry(port.send(item))

    async def collect():
        arbiter = ccr.choice(ccr.batch(port, 4), ccr.after(LONG_TIMEOUT))
        return [item for _ in ITEMS[::4] for item in (await await_with_retry(arbiter))[1]]

    taker, sender = dispatcher.spawn(collect), dispatcher.spawn(send)
    assert (taker.result(TEST_TIMEOUT), sender.result(TEST_TIMEOUT)) == (ITEMS, None)


@scenario
def asyncio_taker(dispatcher):
    ports = [ccr.Port(), ccr.Port()]

    async def main():
        for port in ports:
            asyncio.get_running_loop().call_soon(post_items, port, [1])
        return await await_with_retry(call_with_retry(ccr.join, ports))

    assert asyncio.run(main()) == (1, 1)


@scenario
def one_shot_activation(dispatcher):
    ports = [ccr.Port(), ccr.Port()]
    arbiter = call_with_retry(ccr.join, ports)
    task = call_with_retry(dispatcher.activate, arbiter)
    for port in ports:
        post_items(port, [1])
    while isinstance(task.exception(TEST_TIMEOUT), MemoryError):
        task = call_with_retry(dispatcher.activate, arbiter)
    assert task.result() == (1, 1)


@scenario
def persistent_arbiters(dispatcher):
    port, seen = ccr.Port(), []
    task = call_with_retry(dispatcher.activate, ccr.batch(port, 8, seen.extend, persist=True))
    post_items(port).close()
    assert (task.result(TEST_TIMEOUT), seen) == (None, ITEMS)


@scenario
def extended_interleave(dispatcher):
    first, second, seen = post_items(ccr.Port(), [0]), post_items(ccr.Port(), [1, 2]), []
    arbiter = ccr.interleave(exclusive=ccr.receive(first, seen.append))
    task = call_with_retry(dispatcher.activate, arbiter)
    task.extend(exclusive=ccr.batch(second, 2, seen.extend))
    wait_until(lambda: len(seen) == 3)
    assert seen == [0, 1, 2]


@scenario
def extended_wide_interleave(dispatcher):
    ports, seen = [ccr.Port() for _ in range(20)], []
    branches = [ccr.receive(port, seen.append) for port in ports]
    task = call_with_retry(dispatcher.activate, ccr.interleave(exclusive=branches[:18]))
    task.extend(exclusive=branches[18:])
    for index, port in enumerate(ports):
        post_items(port, [index])
    wait_until(lambda: len(seen) == len(ports))
    assert sorted(seen) == list(range(len(ports)))


@scenario
def teardown_with_pending_requests(dispatcher):
    port, stop = ccr.Port(), post_items(ccr.Port(), ["stop"])
    replies = [call_with_retry(port.ask, item) for item in range(3)]
    arbiter = ccr.interleave(exclusive=ccr.receive(port, do_nothing), teardown=stop)
    assert call_with_retry(dispatcher.activate, arbiter).result(TEST_TIMEOUT) == "stop"
    assert [type(reply.exception(TEST_TIMEOUT)) for reply in replies] == [ccr.Dropped] * 3


@scenario
def one_shot_timer(dispatcher):
    port = ccr.Port()
    call_with_retry(ccr.post_after, port, 0, "once")
    assert port.take(TEST_TIMEOUT) == "once"


@scenario
def periodic_timer(dispatcher):
    port = ccr.Port()
    timer = call_with_retry(ccr.post_every, port, SHORT_TIMEOUT / 10, "tick")
    wait_until(lambda: len(port) > 1)
    assert timer.cancel()


@scenario
def timers_on_a_full_port(dispatcher):
    port = post_items(ccr.Port(1), ITEMS[:1])
    for item in ITEMS[1:]:
        call_with_retry(ccr.post_after, port, 0, item)
    assert sorted(take(port, len(ITEMS))) == ITEMS


@scenario
def many_timed_waits(dispatcher):
    port = ccr.Port()
    tasks = [
        dispatcher.spawn(await_with_retry, ccr.choice(port, ccr.after(LONG_TIMEOUT)))
        for _ in range(3)
    ]
    run_ready_jobs(dispatcher)
    post_items(port, [1] * len(tasks))
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [(0, 1)] * len(tasks)


@scenario
def deque_overflow(dispatcher):
    children = dispatcher.spawn(lambda: [ccr.spawn(int, n) for n in range(300)]).result(
        TEST_TIMEOUT
    )
    assert [child.result(TEST_TIMEOUT) for child in children] == list(range(300))


@scenario
def blocked_worker(dispatcher):
    port = ccr.Port()
    task = dispatcher.spawn(call_with_retry, port.take, TEST_TIMEOUT)
    dispatcher.spawn(post_items, port, ["item"])
    assert task.result(TEST_TIMEOUT) == "item"


@scenario
def suspended_queue(dispatcher):
    work_queue, port, seen = ccr.DispatcherQueue("queue", dispatcher), ccr.Port(), []
    task = work_queue.activate(ccr.receive(port, seen.append, persist=True))
    call_with_retry(work_queue.suspend)
    post_items(port, [1, 2]).close()
    call_with_retry(work_queue.resume)
    assert (task.result(TEST_TIMEOUT), seen) == (None, [1, 2])


@scenario
def drop_in_queues(dispatcher):
    for name in ("Queue", "LifoQueue", "PriorityQueue", "SimpleQueue"):
        drop_in, standard = getattr(ccr.queue, name)(), getattr(queue, name)()
        for item in reversed(ITEMS):  # so that each item sifts up to the heap's root
            call_with_retry(drop_in.put, item)
            standard.put(item)
        assert drop_in.qsize() == len(ITEMS)
        assert [drop_in.get_nowait() for _ in ITEMS] == [standard.get() for _ in ITEMS]


@scenario
def drop_in_queue_migration(dispatcher):
    for queue_class in (ccr.queue.Queue, ccr.queue.PriorityQueue):
        drop_in = queue_class()
        call_with_retry(drop_in.put, 1)
        assert list(call_with_retry(getattr, drop_in, "queue")) == [1]
        drop_in.put(2)
        assert (drop_in.get_nowait(), drop_in.get_nowait()) == (1, 2)


@scenario
def drop_in_thread_pool(dispatcher):
    seen = []
    with call_with_retry(ccr.futures.ThreadPoolExecutor, 2) as executor:
        futures = [call_with_retry(executor.submit, seen.append, item) for item in ITEMS[:5]]
        assert [future.result(TEST_TIMEOUT) for future in futures] == [None] * 5
    assert sorted(seen) == ITEMS[:5]


@functools.cache
def load_c_library():
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        include_flags = [
            f"-I{directory}" for directory in (ccr.get_include(), sysconfig.get_path("include"))
        ]
        source = TESTS / "debug" / "spawn_and_post.c"
        subprocess.run(
            ["cc", "-shared", "-fPIC", *include_flags, source, "-o", library.name], check=True
        )
        return ctypes.PyDLL(library.name), ctypes.CDLL(library.name)


@scenario
def c_api(dispatcher):
    with_gil, without_gil = load_c_library()
    port = ccr.native.WordPort()
    call_with_retry(with_gil.open_port, ctypes.py_object(port))
    ccr.native.spawn(without_gil.parent).result(TEST_TIMEOUT)
    assert drain(port) == [7]


def run_scenario(scenario):
    """Runs `scenario`, including the creation and closing of its dispatcher."""
    reported = []
    dispatcher = call_with_retry(ccr.Dispatcher, 1, on_error=reported.append)
    outer_scope = ccr._core.task.scope.swap_scope(dispatcher)
    try:
        scenario(dispatcher)
    finally:
        ccr._core.task.scope.swap_scope(outer_scope)
        call_with_retry(dispatcher.close, cancel=True)
    assert {type(error) for error in reported} <= {MemoryError}


@pytest.mark.parametrize("consecutive_failures", [1, 3])
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_a_failed_allocation_loses_no_item(scenario, consecutive_failures):
    for success_count in itertools.count():
        before = debug_alloc.count_injected_failures()
        with debug_alloc.inject_failures(success_count, consecutive_failures):
            run_scenario(scenario)
        if debug_alloc.count_injected_failures() == before:
            break
    assert success_count > 0


def test_the_scenarios_injected_a_failure_at_every_allocation_site():
    assert debug_alloc.SITES
    assert [str(site) for site in debug_alloc.SITES if not site.failure_count] == []


def test_a_leaked_object_and_its_memory_are_detected():
    detector = debug_alloc.LeakDetector()
    port = post_items(ccr.Port(), [1])
    assert detector.count_live() == {"Port": 1, "allocations": 1}
    del port
    assert detector.count_live() == {}


def test_address_sanitizer_poisons_freed_python_objects():
    is_poisoned = ctypes.CDLL(None)["__asan_address_is_poisoned"]
    port = ccr.Port()
    address = ctypes.c_void_p(id(port))
    assert not is_poisoned(address)
    del port
    assert is_poisoned(address)
