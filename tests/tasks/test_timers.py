"""`sleep`, `after`, `post_after` and `post_every`."""

import os
import random
import signal
import subprocess
import time
from datetime import timedelta

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    ThreadCall,
    block_workers,
    build_child_environment,
    build_python_command,
    build_script,
    drain,
    make_port,
    run_script,
    take,
    wait_until,
)

import ccrcore as ccr


def wait_for_timers(seconds):
    """Return after every timer due within `seconds` has fired."""
    port = ccr.Port()
    ccr.post_after(port, seconds)
    port.take(TEST_TIMEOUT)


@pytest.mark.parametrize("timer", [ccr.sleep, ccr.after])
@pytest.mark.parametrize("seconds", [SHORT_TIMEOUT, timedelta(seconds=SHORT_TIMEOUT)])
def test_a_sleep_never_ends_early(wait_mode, timer, seconds):
    started = time.monotonic()
    assert wait_mode.run(timer(seconds)) is None
    assert time.monotonic() - started >= SHORT_TIMEOUT


def test_after_counts_from_the_start_of_each_wait(wait_mode):
    arbiter = ccr.after(SHORT_TIMEOUT, time.monotonic)
    time.sleep(SHORT_TIMEOUT)
    for _ in range(2):
        started = time.monotonic()
        assert wait_mode.run(arbiter) - started >= SHORT_TIMEOUT


def test_a_sleep_of_zero_ends(wait_mode):
    assert wait_mode.run(ccr.sleep(0)) is None


def test_a_timeout_interrupts_a_sleep():
    with pytest.raises(TimeoutError):
        ccr.sleep(LONG_TIMEOUT).wait(SHORT_TIMEOUT)


@pytest.mark.parametrize("item", ["item", None])
def test_post_after_posts_its_item_once(item):
    port = ccr.Port()
    timer = ccr.post_after(port, SHORT_TIMEOUT, item)
    assert isinstance(timer, ccr.Timer)
    assert port.take(TEST_TIMEOUT) is item
    wait_for_timers(2 * SHORT_TIMEOUT)
    assert len(port) == 0
    assert timer.cancel() is False


def test_the_default_item_is_the_time_of_firing():
    port, started = ccr.Port(), time.monotonic()
    ccr.post_after(port, timedelta(seconds=SHORT_TIMEOUT))
    assert started + SHORT_TIMEOUT <= port.take(TEST_TIMEOUT) <= time.monotonic()


def test_a_new_earlier_timer_wakes_the_timer_thread(dispatcher):
    port = ccr.Port()
    with dispatcher:
        ccr.post_after(port, LONG_TIMEOUT, "late")
        wait_for_timers(SHORT_TIMEOUT)
        ccr.post_after(port, SHORT_TIMEOUT, "early")
        assert port.take(TEST_TIMEOUT) == "early"


def test_timers_fire_in_deadline_order_never_early_and_never_after_cancel():
    rng, port, timers, deadline_bounds = random.Random(1), ccr.Port(), {}, {}
    for number in range(500):
        delay, before = rng.uniform(0.02, 0.06), time.monotonic()
        timers[number] = ccr.post_after(port, delay, number)
        deadline_bounds[number] = (before + delay, time.monotonic() + delay)
    stopped = {number for number in rng.sample(range(500), 200) if timers[number].cancel()}

    fired, latest = [], 0
    for _ in range(500 - len(stopped)):
        fired.append(port.take(TEST_TIMEOUT))
        min_deadline, max_deadline = deadline_bounds[fired[-1]]
        assert min_deadline <= time.monotonic()
        assert latest <= max_deadline
        latest = max(latest, min_deadline)
    assert sorted(fired) == sorted(set(range(500)) - stopped)


@pytest.mark.parametrize("start", [ccr.post_after, ccr.post_every])
def test_cancel_returns_whether_the_timer_was_active(start):
    timer = start(ccr.Port(), LONG_TIMEOUT)
    assert [timer.cancel(), timer.cancel()] == [True, False]


def test_post_every_ticks_until_it_is_cancelled():
    port, started = ccr.Port(), time.monotonic()
    timer = ccr.post_every(port, SHORT_TIMEOUT / 2, "tick")
    assert take(port, 4) == ["tick"] * 4
    assert time.monotonic() - started >= 2 * SHORT_TIMEOUT
    assert timer.cancel() is True
    wait_for_timers(SHORT_TIMEOUT)
    port.clear()
    wait_for_timers(2 * SHORT_TIMEOUT)
    assert len(port) == 0


def test_post_every_does_not_drift():
    period = 0.01

    def is_phase_stable():
        port, started = ccr.Port(), time.monotonic()
        timer = ccr.post_every(port, period)
        lateness = [(tick - started) % period for tick in take(port, 80)]
        timer.cancel()
        return all(min(lateness[offset : offset + 20]) < period / 5 for offset in range(0, 80, 20))

    # CPU load delays single ticks. Drift accumulates, and delays a whole window of ticks.
    assert any(is_phase_stable() for _ in range(3))


def test_post_every_skips_ticks_while_the_port_is_full():
    port = make_port("old", capacity=1)
    timer = ccr.post_every(port, SHORT_TIMEOUT / 2)
    wait_for_timers(4 * SHORT_TIMEOUT)
    emptied = time.monotonic()
    assert port.take() == "old"
    ticks = take(port, 3)
    timer.cancel()
    assert ticks[1] >= emptied  # ticks[0] may have been in flight.


def test_post_every_skips_ticks_that_it_missed():
    source = build_script("""
        import os, signal

        port = ccr.Port()
        ccr.post_every(port, 0.02)
        port.take()
        os.kill(os.getpid(), signal.SIGSTOP)
        ticks = [port.take() for _ in range(6)]
        assert all(b - a > 0.015 for a, b in zip(ticks, ticks[2:])), ticks
    """)
    with subprocess.Popen(
        build_python_command("-c", source), env=build_child_environment()
    ) as child:
        assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
        time.sleep(0.2)
        child.send_signal(signal.SIGCONT)
        assert child.wait(TEST_TIMEOUT) == 0


def test_post_after_waits_for_capacity_without_blocking_other_timers():
    port = make_port("old", capacity=1)
    ccr.post_after(port, 0, "new")
    wait_for_timers(SHORT_TIMEOUT)
    assert len(port) == 1
    assert take(port, 2) == ["old", "new"]


def test_cancel_stops_a_post_after_that_is_waiting_for_capacity():
    port = make_port("old", capacity=1)
    timer = ccr.post_after(port, 0, "new")
    wait_for_timers(SHORT_TIMEOUT)
    assert timer.cancel() is True
    assert port.take() == "old"
    wait_for_timers(SHORT_TIMEOUT)
    assert len(port) == 0


def test_post_every_ends_without_error_when_its_port_closes(dispatcher):
    port = ccr.Port()
    with dispatcher:
        timer = ccr.post_every(port, SHORT_TIMEOUT / 2)
        port.close()
        wait_for_timers(2 * SHORT_TIMEOUT)
        assert timer.cancel() is False


@pytest.mark.needs_threads
def test_timers_fire_while_every_worker_is_busy(dispatcher):
    once, repeated = ccr.Port(), ccr.Port()
    with dispatcher, block_workers(dispatcher):
        ccr.post_after(once, SHORT_TIMEOUT, "fired")
        ccr.post_every(repeated, SHORT_TIMEOUT, "tick")
        assert once.take(TEST_TIMEOUT) == "fired"
        assert take(repeated, 2) == ["tick", "tick"]


@pytest.mark.needs_threads
def test_a_timer_decides_a_choice_while_every_worker_is_busy(dispatcher):
    port = ccr.Port()
    with dispatcher:
        with block_workers(dispatcher):
            task = ccr.activate(ccr.choice(port, ccr.after(SHORT_TIMEOUT)))
            wait_for_timers(2 * SHORT_TIMEOUT)
            port.post("too late")
        assert task.result(TEST_TIMEOUT) == (1, None)
    assert drain(port) == ["too late"]


def test_a_timer_fires_without_a_reference_to_it():
    port = ccr.Port()
    ccr.post_after(port, SHORT_TIMEOUT)
    wait_until(lambda: len(port) == 1)


@pytest.mark.parametrize("start", [ccr.post_after, ccr.post_every])
def test_closing_a_dispatcher_cancels_its_timers_and_no_others(dispatcher, start):
    port = ccr.Port()
    outside_timer = start(port, LONG_TIMEOUT)
    task_timer = dispatcher.spawn(start, port, LONG_TIMEOUT).result(TEST_TIMEOUT)
    with dispatcher:
        block_timer = start(port, LONG_TIMEOUT)
    assert [task_timer.cancel(), block_timer.cancel(), outside_timer.cancel()] == [
        False,
        False,
        True,
    ]


def test_now_is_the_monotonic_clock():
    assert time.monotonic() <= ccr.now() <= time.monotonic()


def test_at_never_fires_early(wait_mode):
    deadline = ccr.now() + SHORT_TIMEOUT
    assert wait_mode.run(ccr.at(deadline, ccr.now)) >= deadline


def test_at_fires_for_an_activation(dispatcher):
    deadline = ccr.now() + SHORT_TIMEOUT
    assert dispatcher.activate(ccr.at(deadline, ccr.now)).result(TEST_TIMEOUT) >= deadline


@pytest.mark.parametrize("deadline", [0, 1e-9, -1, -(10**400), float("-inf")], ids=range(5))
def test_at_fires_at_once_for_a_past_deadline(wait_mode, deadline):
    assert wait_mode.run(ccr.choice(ccr.at(float("inf")), ccr.at(deadline))) == (1, None)


@pytest.mark.parametrize("deadline", ["1", None, timedelta(1), float("nan")])
def test_at_rejects_an_invalid_deadline(deadline):
    with pytest.raises((TypeError, ValueError), match="deadline must be"):
        ccr.at(deadline)


def test_now_and_at_follow_the_virtual_clock():
    arbiter = ccr.at(3600.1, ccr.now)
    with ccr.testing.Simulation() as simulation:
        assert ccr.now() == 0
        assert ccr.at(1.1, ccr.now).wait() == 1.1
        assert [arbiter.wait(), arbiter.wait(), simulation.now] == [3600.1] * 3


def test_reset_rearms_a_pending_fired_or_cancelled_timer():
    port = ccr.Port()
    with ccr.testing.Simulation():
        timer = ccr.post_after(port, 10)
        ccr.sleep(5).wait()
        assert (timer.reset(10), port.take()) == (True, 15)
        assert (timer.reset(100), timer.cancel()) == (False, True)
        assert (timer.reset(1), port.take()) == (False, 16)
        assert ccr.choice(port, ccr.after(1000)).wait() == (1, None)


def test_reset_changes_the_period_of_a_periodic_timer():
    port = ccr.Port()
    with ccr.testing.Simulation():
        timer = ccr.post_every(port, 10)
        assert port.take() == 10
        assert timer.reset(3)
        with pytest.raises(ValueError, match="more than zero"):
            timer.reset(0)
        assert take(port, 2) == [13, 16]
    with pytest.raises(RuntimeError, match="closed"):
        timer.reset(1)


def test_reset_withdraws_an_item_that_waits_for_a_free_slot():
    port = make_port("first", capacity=1)
    with ccr.testing.Simulation():
        timer = ccr.post_after(port, 1)
        ccr.sleep(2).wait()
        assert timer.reset(5)
        ccr.sleep(1).wait()
        assert take(port, 2) == ["first", 7]


@pytest.mark.parametrize("thread_count", [1, 3])
def test_each_arming_posts_once_when_reset_races_with_firing(pool, thread_count):
    def count_fired():
        return sum(not timer.reset(0) for _ in range(5000))

    port = ccr.Port()
    with pool:
        timer = ccr.post_after(port, 0)
        calls = [ThreadCall(count_fired) for _ in range(thread_count)]
        fired_count = sum(call.result() for call in calls) + (not timer.cancel())
    assert len(port) == fired_count


@pytest.mark.parametrize("start_timer", ["post_after", "post_every"])
def test_a_reset_during_the_timers_own_post_takes_effect(start_timer):
    assert run_script(f"""
        import sys

        class ResetWhenDropped:
            def __del__(self):
                timer.reset(100)

        port = ccr.Port(1, overflow="drop_oldest")
        port.post(ResetWhenDropped())
        with ccr.testing.Simulation():
            timer = ccr.{start_timer}(port, 1)
            armed_reference_count = sys.getrefcount(timer)
            ccr.sleep(2).wait()
            print(sys.getrefcount(timer) - armed_reference_count, port.take(), port.take())
            timer.cancel()
    """) == ["0 1.0 101.0"]
