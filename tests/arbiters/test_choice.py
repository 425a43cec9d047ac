"""`choice`."""

import concurrent.futures
import weakref
from collections import Counter

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    assert_freed,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    wrap_as_kind,
)

import ccrcore as ccr


def test_the_first_listed_ready_branch_wins(wait_mode):
    second, third = make_port("second"), make_port("third")
    assert wait_mode.run(ccr.choice(ccr.Port(), second, third)) == (1, "second")
    assert drain(third) == ["third"]


@pytest.mark.parametrize("winner", [0, 1, 49])
def test_a_choice_waits_for_the_first_branch_to_become_ready(wait_mode, winner):
    ports = [ccr.Port() for _ in range(50)]
    wait = wait_mode.start_pending(ccr.choice(*ports))
    ports[winner].post("item")
    assert wait.result() == (winner, "item")


def test_only_the_winners_handler_runs_and_the_value_keeps_its_index(wait_mode, kind):
    loser, winner, calls = ccr.Port(), ccr.Port(), []
    wait = wait_mode.start_pending(
        ccr.choice(
            ccr.receive(loser, calls.append), ccr.receive(winner, wrap_as_kind(kind, str.upper))
        )
    )
    winner.post("won")
    assert wait.result() == (1, "WON")
    loser.post("late")
    assert drain(loser) == ["late"]
    assert calls == []


def test_a_losing_branchs_items_stay_in_their_ports(wait_mode):
    partial, left = make_port(1, 2), make_port(3, 4)
    filtered, winner = make_port(5, 6), ccr.Port()
    wait = wait_mode.start_pending(
        ccr.choice(
            ccr.batch(partial, 3),
            ccr.join([left, ccr.Port()]),
            ccr.receive(filtered, when=do_nothing),
            winner,
        )
    )
    winner.post("won")
    assert wait.result() == (3, "won")
    assert [drain(partial), drain(left), drain(filtered)] == [[1, 2], [3, 4], [5, 6]]


def test_a_port_may_appear_in_several_branches(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(
        ccr.choice(ccr.batch(port, 2), ccr.join([port, ccr.Port()]), port, port)
    )
    port.post("item")
    assert wait.result() == (2, "item")
    assert len(port) == 0


def test_a_ready_filter_has_priority_over_a_ready_branch_listed_after_it(wait_mode):
    arbiter = ccr.choice(ccr.receive(make_port(0, 1), when=bool), make_port(2))
    assert wait_mode.run(arbiter) == (0, 1)


def test_a_timer_of_zero_serves_as_a_default(wait_mode):
    port = make_port("item")
    assert wait_mode.run(ccr.choice(port, ccr.after(0))) == (0, "item")
    assert wait_mode.run(ccr.choice(port, ccr.after(0))) == (1, None)


def test_a_timer_of_zero_listed_first_wins(wait_mode):
    assert wait_mode.run(ccr.choice(ccr.after(0), make_port("item"))) == (0, None)


def test_the_earliest_timer_wins(wait_mode):
    assert wait_mode.run(
        ccr.choice(ccr.after(LONG_TIMEOUT), ccr.Port(), ccr.sleep(SHORT_TIMEOUT))
    ) == (2, None)


def test_a_fair_choice_selects_uniformly_among_the_ready_branches(wait_mode):
    # The unready branches detect a biased choice that only starts its scan at a random index.
    ports = [make_port(*range(600)) if ready else ccr.Port() for ready in (1, 1, 0, 0, 0, 0, 1)]
    arbiter = ccr.choice(*ports, fair=True)
    waits = [wait_mode.start(arbiter) for _ in range(600)]
    wins = Counter(wait.result()[0] for wait in waits)
    assert set(wins) == {0, 1, 6}
    assert all(130 <= count <= 270 for count in wins.values())  # Six standard deviations.


def test_a_send_can_win(wait_mode):
    full = make_port("old", capacity=1)
    wait = wait_mode.start_pending(ccr.choice(ccr.Port(), full.send("new")))
    assert full.take() == "old"
    assert wait.result() == (1, None)
    assert drain(full) == ["new"]


def test_a_losing_send_delivers_nothing(wait_mode):
    full, winner = make_port("old", capacity=1), ccr.Port()
    wait = wait_mode.start_pending(ccr.choice(full.send("new"), winner))
    winner.post("won")
    assert wait.result() == (1, "won")
    assert full.take() == "old"
    assert len(full) == 0


def test_only_one_of_two_ready_sends_delivers(wait_mode):
    first, second = ccr.Port(), ccr.Port()
    assert wait_mode.run(ccr.choice(first.send(1), second.send(2))) == (0, None)
    assert [drain(first), drain(second)] == [[1], []]


def test_a_task_can_win(wait_mode):
    promise = ccr.Promise()
    wait = wait_mode.start_pending(ccr.choice(ccr.Port(), promise.task))
    promise.set_result("done")
    assert wait.result() == (1, "done")


def test_a_winning_tasks_failure_is_raised(wait_mode, pool):
    with pytest.raises(InjectedError):
        wait_mode.run(ccr.choice(ccr.Port(), pool.spawn(raise_injected_error)))


def test_a_losing_task_is_not_cancelled(wait_mode, pool, waiter):
    port = ccr.Port()
    task = pool.spawn(waiter, port)
    assert wait_mode.run(ccr.choice(task, ccr.after(SHORT_TIMEOUT))) == (1, None)
    port.post("item")
    assert task.result(TEST_TIMEOUT) == "item"


def test_a_future_can_win(wait_mode):
    future = concurrent.futures.Future()
    wait = wait_mode.start_pending(ccr.choice(ccr.Port(), future))
    future.set_result("done")
    assert wait.result() == (1, "done")


def test_a_choice_can_be_a_branch(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.choice(ccr.Port(), ccr.choice(ccr.Port(), ccr.Port(), port)))
    port.post("item")
    assert wait.result() == (1, (2, "item"))


def test_a_batch_branch_honors_within(wait_mode):
    arbiter = ccr.choice(ccr.after(LONG_TIMEOUT), ccr.batch(make_port(1), 5, within=SHORT_TIMEOUT))
    assert wait_mode.run(arbiter) == (1, [1])


def test_when_closed_serves_as_a_stop_signal(wait_mode):
    stop, work = ccr.Port(), ccr.Port()
    waits = [wait_mode.start_pending(ccr.choice(work, ccr.when_closed(stop))) for _ in range(2)]
    stop.close()
    assert [wait.result() for wait in waits] == [(1, None)] * 2


def test_a_closed_and_drained_branch_is_skipped(wait_mode):
    closing, open_port = ccr.Port(), ccr.Port()
    wait = wait_mode.start_pending(ccr.choice(make_closed_port(), closing, open_port))
    closing.close()
    assert wait.is_pending()
    open_port.post("item")
    assert wait.result() == (2, "item")


def test_a_closed_branch_with_items_still_wins(wait_mode):
    assert wait_mode.run(ccr.choice(make_closed_port("last"), make_port("other"))) == (0, "last")


@pytest.mark.parametrize("timer_count", [0, 1, 2])
def test_a_choice_raises_closed_when_only_timers_remain(wait_mode, timer_count):
    port = ccr.Port()
    arbiter = ccr.choice(
        make_closed_port(), port, *(ccr.after(LONG_TIMEOUT) for _ in range(timer_count))
    )
    wait = wait_mode.start_pending(arbiter)
    port.close()
    with pytest.raises(ccr.Closed):
        wait.result()
    with pytest.raises(ccr.Closed):
        wait_mode.run(arbiter)


def test_losing_branches_and_timers_are_unlinked_immediately(wait_mode):
    def loser(*_):
        pass

    idle, winner, reference = ccr.Port(), ccr.Port(), weakref.ref(loser)
    wait = wait_mode.start_pending(
        ccr.choice(ccr.receive(idle, loser), ccr.after(LONG_TIMEOUT, loser), winner)
    )
    winner.post("won")
    assert wait.result() == (2, "won")
    del loser, wait
    assert_freed(reference)
