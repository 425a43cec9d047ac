"""`receive(..., when=...)`."""

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    take,
)

import ccrcore as ccr


def is_even(number):
    return number % 2 == 0


def test_a_filter_takes_the_oldest_accepted_item_and_leaves_the_rest_in_order(wait_mode):
    port = make_port(1, 3, 4, 5, 6)
    assert wait_mode.run(ccr.receive(port, when=is_even)) == 4
    assert len(port) == 4
    assert drain(port) == [1, 3, 5, 6]


def test_a_filter_skips_rejected_items(wait_mode):
    port = make_port(1)
    wait = wait_mode.start_pending(ccr.receive(port, when=is_even))
    port.post(3)
    assert wait.is_pending()
    port.post(4)
    assert wait.result() == 4
    assert drain(port) == [1, 3]


def test_a_rejected_item_goes_to_a_later_waiter(wait_mode):
    port = ccr.Port()
    filtered_wait = wait_mode.start_pending(ccr.receive(port, when=is_even))
    plain_wait = wait_mode.start_pending(ccr.receive(port))
    port.post(1)
    assert plain_wait.result() == 1
    port.post(2)
    assert filtered_wait.result() == 2


def test_an_accepted_item_goes_to_the_filter_if_it_is_the_oldest_waiter(wait_mode):
    port = ccr.Port()
    filtered_wait = wait_mode.start_pending(ccr.receive(port, when=is_even))
    plain_wait = wait_mode.start_pending(ccr.receive(port))
    port.post(2)
    assert filtered_wait.result() == 2
    port.post(1)
    assert plain_wait.result() == 1


def test_a_filter_misses_nothing_when_others_take_the_items_it_rejected(wait_mode):
    port = make_port(1, 3, 5)
    wait = wait_mode.start_pending(ccr.receive(port, when=is_even))
    assert take(port, 2) == [1, 3]
    port.post(6)
    assert wait.result() == 6
    assert drain(port) == [5]


def test_rejected_items_count_towards_the_capacity(wait_mode):
    port = make_port(1, 2, 3, capacity=3)
    wait_mode.run(ccr.receive(port, when=is_even))
    assert [port.try_post(5), port.try_post(7)] == [True, False]


def test_a_backlog_of_rejected_items_is_not_scanned_again_on_each_post(wait_mode):
    port, examined = make_port(*range(100)), []

    def is_accepted(item):
        examined.append(item)
        return item == "accepted"

    wait = wait_mode.start_pending(ccr.receive(port, when=is_accepted))
    for number in range(100, 110):
        port.post(number)
        assert wait.is_pending()
    port.post("accepted")
    assert wait.result() == "accepted"
    assert len(examined) <= 2 * 111


def test_a_persistent_filter_does_not_scan_its_backlog_again_after_firing(dispatcher):
    port, accepted, examined = make_port(*[1] * 100), ccr.Port(), []

    def is_accepted(item):
        examined.append(item)
        return is_even(item)

    dispatcher.activate(ccr.receive(port, accepted.post, when=is_accepted, persist=True))
    for _ in range(20):
        port.post(2)
        assert accepted.take(TEST_TIMEOUT) == 2
    assert len(port) == 100
    assert len(examined) <= 2 * 120


def test_a_filter_runs_with_no_lock_held(wait_mode):
    port = ccr.Port()

    def post_and_receive():
        port.post("inner")
        return ccr.receive(port, when=lambda item: item == "inner").wait(TEST_TIMEOUT)

    def is_accepted(item):
        return item == "outer" and ThreadCall(post_and_receive).result() == "inner"

    wait = wait_mode.start_pending(ccr.receive(port, when=is_accepted))
    port.post("outer")
    assert wait.result() == "outer"


def test_an_item_taken_while_the_filter_examines_it_is_not_delivered_twice(wait_mode):
    port, stolen = make_port("first", "second"), []

    def is_accepted(item):
        if item == "first":
            stolen.append(port.try_take())
        return True

    assert wait_mode.run(ccr.receive(port, when=is_accepted)) == "second"
    assert stolen == ["first"]


def test_a_filters_failure_goes_to_its_waiter_not_the_poster_and_the_item_stays(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.receive(port, when=raise_injected_error))
    port.post("item")
    with pytest.raises(InjectedError):
        wait.result()
    assert drain(port) == ["item"]


def test_a_filter_that_rejects_every_item_of_a_closed_port_raises_closed(wait_mode):
    port = make_closed_port(1, 3)
    with pytest.raises(ccr.Closed):
        wait_mode.run(ccr.receive(port, when=is_even))
    assert drain(port) == [1, 3]


def test_two_persistent_filters_partition_a_port(dispatcher):
    port, evens, odds = ccr.Port(), ccr.Port(), ccr.Port()
    dispatcher.activate(ccr.receive(port, evens.post, when=is_even, persist=True))
    dispatcher.activate(ccr.receive(port, odds.post, when=lambda n: n % 2, persist=True))
    for number in range(200):
        port.post(number)
    assert take(evens, 100) == list(range(0, 200, 2))
    assert take(odds, 100) == list(range(1, 200, 2))
    run_ready_jobs(dispatcher)
    assert len(port) == len(evens) == len(odds) == 0
