"""Under contention, every item is delivered exactly once or stays in its port, in order."""

import contextlib
import itertools
import random
import sys
import threading

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    WAIT_MODES,
    ThreadCall,
    await_value,
    drain,
    make_port,
    take,
    yield_value,
)

import ccrcore as ccr

POSTER_COUNT = 4
ITEMS_PER_POSTER = 1500


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def make_random_arbiter(rng, left, right, record):
    """Returns an arbiter whose handler passes each received item to `record`."""

    def record_all(*items):
        for item in items:
            record(item)

    port, other = rng.sample([left, right], 2)
    factories = [
        lambda: ccr.receive(port, record),
        lambda: ccr.batch(port, 3, lambda items: record_all(*items)),
        lambda: ccr.batch(port, 4, lambda items: record_all(*items), within=1e-4),
        lambda: ccr.join([port, other], record_all),
        lambda: ccr.join([port, port], record_all),
    ]
    branches = [make_arbiter() for make_arbiter in rng.sample(factories, rng.randint(1, 3))]
    if rng.random() < 0.3:
        branches.append(ccr.after(rng.choice([0, 1e-5, 1e-3, LONG_TIMEOUT])))
    if len(branches) == 1:
        return branches[0]
    return ccr.choice(*branches, fair=rng.random() < 0.5)


def wait_with_timeout(wait_mode, pool, arbiter, timeout):
    """Wait for `arbiter`, and abandon the wait after `timeout`."""
    if wait_mode == "thread":
        with contextlib.suppress(TimeoutError):
            arbiter.wait(timeout)
        return
    if wait_mode == "callback":
        task = pool.activate(arbiter)
    else:
        task = pool.spawn(await_value if wait_mode == "coroutine" else yield_value, arbiter)
    if not task.wait(timeout):
        task.cancel()
    with contextlib.suppress(ccr.Cancelled):
        task.result(TEST_TIMEOUT)


def assert_per_poster_order(items):
    latest = {}
    for port, poster, number in items:
        assert number > latest.get((port, poster), -1)
        latest[port, poster] = number


# A task that is cancelled before it starts never uses its arbiter.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("capacity", [None, 4])
@pytest.mark.parametrize(
    "wait_modes",
    [*([wait_mode] * 4 for wait_mode in WAIT_MODES), WAIT_MODES],
    ids=[*WAIT_MODES, "mixed"],
)
def test_items_are_delivered_once_under_racing_waits_timeouts_and_cancellations(
    pool, wait_modes, capacity
):
    ports, posted = [ccr.Port(capacity), ccr.Port(capacity)], threading.Event()

    def post(poster):
        for number in range(ITEMS_PER_POSTER):
            ports[number % 2].post((number % 2, poster, number))

    def consume(seed, wait_mode):
        rng, received = random.Random(seed), []
        while not posted.is_set():
            arbiter = make_random_arbiter(rng, *ports, received.append)
            wait_with_timeout(wait_mode, pool, arbiter, rng.choice([0, 1e-5, 1e-4, 1e-3]))
        return received

    def take_directly():
        received = []
        for port in itertools.cycle(ports):
            if posted.is_set():
                return received
            try:
                received += port.take_many(2, timeout=1e-4)
                received.append(port.take(timeout=1e-5))
            except TimeoutError:
                pass

    consumers = [ThreadCall(consume, *pair) for pair in enumerate(wait_modes)]
    consumers.append(ThreadCall(take_directly))
    try:
        for poster in [ThreadCall(post, poster) for poster in range(POSTER_COUNT)]:
            poster.result()
    finally:
        posted.set()
    item_lists = [consumer.result() for consumer in consumers] + [drain(port) for port in ports]

    expected = [
        (n % 2, poster, n) for poster in range(POSTER_COUNT) for n in range(ITEMS_PER_POSTER)
    ]
    assert sorted(itertools.chain(*item_lists)) == sorted(expected)
    for items in item_lists:
        assert_per_poster_order(items)


def test_filters_racing_plain_takers_deliver_each_item_once(pool):
    port, received = ccr.Port(capacity=16), ccr.Port()
    for divisor in (2, 3):
        pool.activate(
            ccr.receive(port, received.post, when=lambda n, d=divisor: n % d, persist=True)
        )
    taker = ThreadCall(lambda: [received.post(item) for item in port])

    def post(start):
        for number in range(start, 4000, 2):
            port.post(number)

    for poster in [ThreadCall(post, start) for start in (0, 1)]:
        poster.result()
    port.close()
    taker.result()
    pool.close()
    assert sorted(drain(received)) == list(range(4000))


def test_a_post_racing_close_is_either_delivered_or_rejected():
    def post(port, poster):
        for number in itertools.count():
            try:
                port.post((poster, number))
            except ccr.Closed:
                return [(poster, earlier) for earlier in range(number)]

    for _ in range(30):
        port = ccr.Port(capacity=8)
        posters = [ThreadCall(post, port, poster) for poster in range(3)]
        received = take(port, 30)
        port.close()
        received += [item for item in port]
        assert sorted(received) == [item for poster in posters for item in poster.result()]


def test_a_send_racing_its_timeout_is_delivered_if_and_only_if_it_wins():
    port = ccr.Port(capacity=1)

    def send(sender):
        return [
            (sender, number)
            for number in range(1000)
            if ccr.choice(port.send((sender, number)), ccr.after(1e-5)).wait()[0] == 0
        ]

    reader = ThreadCall(lambda: [item for item in port])
    senders = [ThreadCall(send, sender) for sender in range(3)]
    sent = [item for sender in senders for item in sender.result()]
    port.close()
    assert sorted(reader.result()) == sent


@pytest.mark.parametrize("overflow", ["drop_oldest", "drop_newest"])
def test_a_dropping_port_accounts_for_every_item(overflow):
    port = ccr.Port(capacity=4, overflow=overflow)

    def post(poster):
        for number in range(ITEMS_PER_POSTER):
            port.post((0, poster, number))

    reader = ThreadCall(lambda: [item for item in port])
    for poster in [ThreadCall(post, poster) for poster in range(POSTER_COUNT)]:
        poster.result()
    port.close()
    received = reader.result()
    assert len(received) + port.dropped == POSTER_COUNT * ITEMS_PER_POSTER
    assert_per_poster_order(received)


def test_joins_over_a_ring_of_ports_never_deadlock_or_duplicate_a_token(pool):
    ports = [make_port(token) for token in range(5)]

    async def cycle_tokens(left, right):
        for _ in range(2000):
            first, second = await ccr.join([left, right])
            left.post(first)
            right.post(second)

    for task in [pool.spawn(cycle_tokens, ports[index - 1], ports[index]) for index in range(5)]:
        task.result(TEST_TIMEOUT)
    assert [drain(port) for port in ports] == [[0], [1], [2], [3], [4]]


def test_no_wakeup_is_lost_between_a_thread_and_a_worker(pool):
    ping, pong = ccr.Port(), ccr.Port()
    pool.activate(ccr.receive(ping, pong.post, persist=True))
    for number in range(5000):
        ping.post(number)
        assert pong.take(TEST_TIMEOUT) == number


def test_a_task_racing_its_cancellation_runs_exactly_when_it_completes(pool):
    executed, tasks = [], []
    for number in range(5000):
        tasks.append(pool.spawn(executed.append, number))
        tasks[number // 2 * 2].cancel()
    pool.close()
    completed = [n for n, task in enumerate(tasks) if task.status is ccr.TaskStatus.COMPLETED]
    assert sorted(executed) == completed


def test_a_spawn_racing_close_is_either_run_or_rejected():
    def spawn(dispatcher, started):
        tasks = []
        try:
            while True:
                tasks.append(dispatcher.spawn(started.post, None))
                tasks[-1].result(TEST_TIMEOUT)
        except RuntimeError as error:
            assert "closed" in str(error)
            return tasks

    for _ in range(30):
        dispatcher, started = ccr.Dispatcher(2), ccr.Port()
        spawner = ThreadCall(spawn, dispatcher, started)
        take(started, 3)
        dispatcher.close()
        assert len(spawner.result()) == 3 + len(started)
