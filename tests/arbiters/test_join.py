"""`join`."""

import pytest
from support import TEST_TIMEOUT, drain, make_closed_port, make_port

import ccrcore as ccr


@pytest.mark.parametrize("width", [1, 2, 3, 100])
def test_a_join_returns_one_item_of_each_port_in_the_order_listed(wait_mode, width):
    ports = [ccr.Port() for _ in range(width)][::-1]
    wait = wait_mode.start_pending(ccr.join(ports))
    for number, port in enumerate(ports):
        port.post(number)
        port.post("surplus")
    assert wait.result() == tuple(range(width))
    assert [drain(port) for port in ports] == [["surplus"]] * width


def test_a_join_takes_nothing_until_every_port_has_an_item(wait_mode):
    left, right = make_port(1, 2), ccr.Port()
    wait = wait_mode.start_pending(ccr.join([left, right]))
    assert drain(left) == [1, 2]
    right.post("right")
    assert wait.is_pending()
    assert len(right) == 1
    left.post(3)
    assert wait.result() == (3, "right")


def test_a_port_may_appear_twice_in_a_join(wait_mode):
    twice, once = make_port(1), make_port("x")
    wait = wait_mode.start_pending(ccr.join([twice, once, twice]))
    twice.post(2)
    assert wait.result() == (1, "x", 2)


def test_of_two_joins_that_share_a_port_only_one_gets_its_item(wait_mode):
    shared, left, right = ccr.Port(), make_port("left"), make_port("right")
    first_wait = wait_mode.start_pending(ccr.join([left, shared]))
    second_wait = wait_mode.start_pending(ccr.join([shared, right]))
    shared.post(1)
    assert first_wait.result() == ("left", 1)
    assert second_wait.is_pending()
    assert len(right) == 1
    shared.post(2)
    assert second_wait.result() == (2, "right")


def test_a_join_copies_its_list_of_ports(wait_mode):
    ports = [make_port(1), make_port(2)]
    arbiter = ccr.join(ports)
    ports.clear()
    assert wait_mode.run(arbiter) == (1, 2)


def test_a_join_takes_the_remaining_items_in_closed_ports(wait_mode):
    assert wait_mode.run(ccr.join([make_closed_port(1), make_closed_port(2)])) == (1, 2)


def test_a_join_raises_closed_when_one_port_can_never_supply_it(wait_mode):
    left, right = make_port("stays"), ccr.Port()
    wait = wait_mode.start_pending(ccr.join([left, right]))
    right.close()
    with pytest.raises(ccr.Closed):
        wait.result()
    assert drain(left) == ["stays"]


def test_a_join_raises_closed_when_another_taker_drains_its_closed_port(wait_mode):
    left = make_closed_port("last")
    wait = wait_mode.start_pending(ccr.join([left, ccr.Port()]))
    left.take()
    with pytest.raises(ccr.Closed):
        wait.result()


def test_a_join_that_needs_two_items_of_a_closed_port_with_one_raises_closed(wait_mode):
    port = make_closed_port("stays")
    with pytest.raises(ccr.Closed):
        wait_mode.run(ccr.join([port, port]))
    assert drain(port) == ["stays"]


def test_a_persistent_join_pairs_items_in_order_until_a_port_is_closed_and_drained(pool):
    left, right, pairs = ccr.Port(), make_port(*"abcd"), []
    task = pool.activate(ccr.join([left, right], lambda *pair: pairs.append(pair), persist=True))
    for number in range(3):
        left.post(number)
    left.close()
    assert task.result(TEST_TIMEOUT) is None
    assert pairs == [(0, "a"), (1, "b"), (2, "c")]
    assert drain(right) == ["d"]
