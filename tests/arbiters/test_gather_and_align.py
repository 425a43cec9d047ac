"""`gather`, which combines ports by count, and `align`, which combines them by key."""

import datetime
import random

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    take,
)

import ccrcore as ccr


def test_a_gather_takes_nothing_until_the_ports_hold_its_total(wait_mode):
    ports = [make_port(1), ccr.Port(), make_port(2)]
    wait = wait_mode.start_pending(ccr.gather(ports, 3))
    assert [len(port) for port in ports] == [1, 0, 1]
    ports[0].post(3)
    assert wait.result() == ([1, 3], [], [2])


def test_a_gathers_handler_gets_a_list_for_each_port_and_the_surplus_stays(wait_mode):
    ports = [make_port(1, 2, 3), make_port(4, 5, 6)]
    lists = wait_mode.run(ccr.gather(ports, 4, lambda first, second: [first, second]))
    assert sum(map(len, lists)) == 4
    assert [received + drain(port) for received, port in zip(lists, ports, strict=True)] == [
        [1, 2, 3],
        [4, 5, 6],
    ]


def test_a_gather_survives_one_closed_port_but_not_all(wait_mode):
    ports = [make_closed_port(1), ccr.Port()]
    wait = wait_mode.start_pending(ccr.gather(ports, 2))
    ports[1].close()
    with pytest.raises(ccr.Closed):
        wait.result()
    assert drain(ports[0]) == [1]


def test_a_gather_that_can_never_fire_is_rejected():
    with pytest.raises(ValueError, match="capacity"):
        ccr.gather([ccr.Port(1), ccr.Port(2)], 4)
    with pytest.raises(ValueError, match="total"):
        ccr.gather([ccr.Port()], 0)
    with pytest.raises(ValueError, match="port"):
        ccr.gather([], 1)


def test_racing_gathers_deliver_each_item_once(pool):
    ports, received = [ccr.Port(4) for _ in range(3)], ccr.Port()
    for order in (ports, ports[::-1]):
        pool.activate(ccr.gather(order, 5, lambda a, b, c: received.post(a + b + c), persist=True))

    def post(index):
        for number in range(index, 3000, 3):
            ports[number // 3 % 3].post(number, TEST_TIMEOUT)

    posters = [ThreadCall(post, index) for index in range(3)]
    lists = take(received, 600)
    for poster in posters:
        poster.result()
    assert {len(items) for items in lists} == {5}
    assert sorted(item for items in lists for item in items) == list(range(3000))


def test_align_skips_and_reports_items_that_cannot_match(wait_mode):
    frames, poses, dropped = make_port(10, 30), make_port(19), ccr.Port()
    wait = wait_mode.start_pending(
        ccr.align([frames, poses], key=int, tolerance=2, on_drop=dropped.post)
    )
    poses.post(32)
    poses.post(33)
    assert wait.result() == (30, 32)
    assert (drain(dropped), drain(frames), drain(poses)) == ([10, 19], [], [33])


def test_align_accepts_datetimes_and_a_timedelta():
    start, second = datetime.datetime(2020, 1, 1), datetime.timedelta(seconds=1)
    ports = [make_port(0, 5), make_port(6)]
    arbiter = ccr.align(ports, max, key=lambda item: start + item * second, tolerance=second)
    assert arbiter.wait(TEST_TIMEOUT) == 6


def test_a_losing_align_keeps_its_matching_items(wait_mode):
    ports = [make_port(1), make_port(1)]
    assert wait_mode.run(ccr.choice(make_port("won"), ccr.align(ports, key=int))) == (0, "won")
    assert wait_mode.run(ccr.choice(ccr.Port(), ccr.align(ports, key=int))) == (1, (1, 1))


def test_align_raises_closed_when_a_port_is_closed_and_drained(wait_mode):
    with pytest.raises(ccr.Closed):
        wait_mode.run(ccr.align([make_closed_port(1), make_port(2)], key=int))


def test_an_ask_that_align_drops_fails():
    requests = ccr.Port()
    stale, matched = requests.ask(1), requests.ask(2)
    assert ccr.align([requests, make_port(2)], max, key=int).wait(TEST_TIMEOUT) == 2
    assert isinstance(stale.exception(TEST_TIMEOUT), ccr.Dropped)
    assert matched.result(TEST_TIMEOUT) == 2


def test_a_keys_failure_goes_to_the_waiter_and_the_items_stay(wait_mode):
    ports = [make_port(1), make_port(2)]
    with pytest.raises(InjectedError):
        wait_mode.run(ccr.align(ports, key=raise_injected_error))
    assert [drain(port) for port in ports] == [[1], [2]]


@pytest.mark.parametrize("invalid_item", ["text", "nan"])
def test_a_persistent_align_reports_an_invalid_key_and_continues(dispatcher, errors, invalid_item):
    ports, received = [make_closed_port(invalid_item, "1"), make_closed_port("1")], ccr.Port()
    arbiter = ccr.align(ports, lambda *items: received.post(items), key=float, persist=True)
    dispatcher.activate(arbiter).result(TEST_TIMEOUT)
    assert drain(received) == [("1", "1")]
    assert isinstance(errors.take(TEST_TIMEOUT), ValueError)


def test_a_key_runs_with_no_lock_held_and_may_take_its_own_item(wait_mode):
    ports = [make_port("stolen", 2), make_port(2)]

    def key(item):
        if item == "stolen":
            assert ThreadCall(ports[0].try_take).result() == "stolen"
        return 2

    assert wait_mode.run(ccr.align(ports, key=key)) == (2, 2)


@pytest.mark.parametrize(
    "options",
    [
        {"key": 1},
        {"on_drop": 1},
        {"tolerance": -1},
        {"tolerance": "1"},
        {"tolerance": float("nan")},
    ],
    ids=str,
)
def test_an_invalid_align_option_raises_an_error_that_names_it(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ccr.align([ccr.Port(), ccr.Port()], do_nothing, **{"key": int, **options})


@pytest.mark.parametrize("activation_count", [1, 2])
def test_racing_streams_with_gaps_are_matched_or_dropped_exactly_once(pool, activation_count):
    rng = random.Random(1)
    streams = [[tick for tick in range(2000) if rng.random() < 0.8] + [2000] for _ in range(3)]
    ports, received, dropped = [ccr.Port(8) for _ in streams], ccr.Port(), ccr.Port()
    arbiter = ccr.align(
        ports, lambda *items: received.post(items), key=int, on_drop=dropped.post, persist=True
    )
    tasks = [pool.activate(arbiter) for _ in range(activation_count)]

    def post_stream(port, stream):
        for tick in stream:
            port.post(tick, TEST_TIMEOUT)
        port.close()

    for poster in [ThreadCall(post_stream, *pair) for pair in zip(ports, streams, strict=True)]:
        poster.result()
    for task in tasks:
        task.result(TEST_TIMEOUT)
    common = set.intersection(*map(set, streams))
    assert sorted(drain(received)) == [(tick,) * 3 for tick in sorted(common)]
    assert sorted(drain(dropped)) == sorted(
        tick for stream in streams for tick in stream if tick not in common
    )


def run_align(dispatcher, streams, **options):
    """Aligns closed, prefilled `streams`, and returns the matches and the dropped items."""
    matches, dropped = [], []
    arbiter = ccr.align(
        [make_closed_port(*stream) for stream in streams],
        lambda *items: matches.append(items),
        key=int,
        on_drop=dropped.append,
        persist=True,
        **options,
    )
    dispatcher.activate(arbiter).wait(TEST_TIMEOUT)
    return matches, dropped


@pytest.mark.parametrize(
    ("first", "second", "expected_keys", "expected_dropped"),
    [
        ([0, 1, 2, 3, 0, 1, 2], [0, 1, 0, 1, 2], [0, 1, 0, 1, 2], [2, 3]),
        ([0, 1, 900, 901, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3], [900, 901]),
        ([900, 0, 1], [0, 1], [0, 1], [900]),
        ([5, 2, 6, 7], [5, 6, 7], [5, 6, 7], [2]),
        ([0, 2, 3, 0, 1], [0, 1, 2, 3, 0, 1], [0, 2, 3, 0, 1], [1]),
    ],
    ids=["restart", "outliers", "first-outlier", "late-item", "gap-before-restart"],
)
@pytest.mark.parametrize("step", [1, -1], ids=["in-order", "swapped"])
def test_align_reports_a_key_regression_once_and_resumes(
    dispatcher, errors, first, second, expected_keys, expected_dropped, step
):
    matches, dropped = run_align(dispatcher, [first, second][::step])
    assert matches == [(key, key) for key in expected_keys]
    assert dropped == expected_dropped
    (error,) = drain(errors)
    assert "key must rise" in str(error)


def test_a_restart_that_drops_nothing_is_not_a_failure(dispatcher):
    assert run_align(dispatcher, [[0, 1, 0, 1]] * 2) == ([(0, 0), (1, 1)] * 2, [])


def test_a_key_that_decreases_within_the_tolerance_is_not_a_regression(dispatcher):
    matches, dropped = run_align(dispatcher, [[10, 9, 20], [1, 10, 10, 20]], tolerance=1)
    assert (matches, dropped) == ([(10, 10), (9, 10), (20, 20)], [1])


def test_align_reports_a_port_that_restarts_without_the_others(dispatcher, errors):
    matches, dropped = run_align(dispatcher, [[50, 0, 1, 2], [50, 51]])
    assert (matches, dropped) == ([(50, 50)], [0, 1, 2])
    (error,) = drain(errors)
    assert "from 50 to 0" in str(error)


def test_a_one_shot_align_raises_on_a_key_regression_and_the_next_one_matches(wait_mode):
    arbiter = ccr.align([make_port(100, 0, 1), make_port(0, 1)], key=int)
    with pytest.raises(ValueError, match="from 100 to 0"):
        wait_mode.run(arbiter)
    assert wait_mode.run(arbiter) == (0, 0)
