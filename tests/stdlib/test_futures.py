"""The drop-in Future, `wait` and `as_completed`, alone and beside the standard ones."""

import concurrent.futures as standard
import random
import threading
import weakref

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    assert_freed,
    drain,
    make_port,
    start_blocked_call,
)

import ccrcore as ccr
from ccrcore import futures
from ccrcore.futures import Future, ThreadPoolExecutor


def test_a_future_has_the_standard_base_and_accepts_attributes():
    future = Future[int]()
    future.note = "kept"
    assert isinstance(future, standard.Future)
    assert future.note == "kept"


def test_a_falsy_exception_is_raised():
    class Falsy(Exception):
        def __bool__(self):
            return False

    future = Future()
    future.set_exception(Falsy())
    with pytest.raises(Falsy):
        future.result()


def test_callbacks_run_in_order_and_outside_the_lock():
    def try_lock_on_other_thread(future):
        with ThreadPoolExecutor(1) as executor:
            seen.append(executor.submit(future._condition.acquire, False).result())

    future, seen = Future(), []
    assert future._waiters == []
    future.add_done_callback(lambda _: seen.append("first"))
    future.add_done_callback(try_lock_on_other_thread)
    future.set_result(None)
    assert seen == ["first", True]


def test_holding_the_condition_blocks_state_changes():
    future = Future()
    with future._condition, future._condition:
        call = start_blocked_call(future.set_result, 1)
        assert future._state == "PENDING"
    call.result()
    assert (future._state, future._result, future._exception) == ("FINISHED", 1, None)


@pytest.mark.parametrize("module", [futures, standard])
def test_waits_accept_a_mix_of_drop_in_and_standard_futures(module):
    mix = [Future(), standard.Future(), Future(), standard.Future()]
    waited = start_blocked_call(module.wait, mix)
    ordered = start_blocked_call(lambda: list(module.as_completed(mix)))
    for future in reversed(mix):
        future.set_result(None)
    assert waited.result() == (set(mix), set())
    assert ordered.result() == mix[::-1]
    assert [future._waiters for future in mix] == [[]] * 4


def test_a_finished_wait_unregisters_from_pending_futures():
    pending, completed = Future(), Future()
    call = start_blocked_call(futures.wait, [pending, completed], None, futures.FIRST_COMPLETED)
    completed.set_result(None)
    assert call.result().not_done == {pending}
    reference = weakref.ref(completed)
    del completed, call
    assert_freed(reference)


def test_a_future_is_a_branch_of_a_choice(wait_mode):
    future = Future()
    waiting = wait_mode.start_pending(ccr.choice(ccr.Port(), future))
    future.set_result("value")
    assert waiting.result() == (1, "value")


def test_a_future_is_a_source_of_any_number_of_joins(wait_mode):
    future, port = Future(), make_port(1, 2)
    waiting = wait_mode.start_pending(ccr.join([port, future]))
    assert len(port) == 2
    future.set_result("value")
    assert waiting.result() == (1, "value")
    assert wait_mode.run(ccr.join([port, future])) == (2, "value")


def test_a_join_raises_its_futures_failure_and_takes_nothing(wait_mode):
    future, port = Future(), make_port(1)
    waiting = wait_mode.start_pending(ccr.join([port, future]))
    future.set_exception(InjectedError())
    with pytest.raises(InjectedError):
        waiting.result()
    assert drain(port) == [1]


def test_joins_that_time_out_leave_one_callback():
    future = Future()
    for _ in range(5):
        with pytest.raises(TimeoutError):
            ccr.join([future]).wait(SHORT_TIMEOUT / 10)
    assert len(future._done_callbacks) == 1


def test_racing_cancels_callbacks_and_waits_agree_on_each_outcome():
    def cancel_batch(batch):
        for future in batch:
            future.add_done_callback(called.append)
            if future.cancel():
                cancelled.append(future)

    with ThreadPoolExecutor(3) as executor:
        for _ in range(60):
            executed, called, cancelled = [], [], []
            batch = [executor.submit(executed.append, index) for index in range(200)]
            canceller = threading.Thread(target=cancel_batch, args=(batch[::-1],))
            canceller.start()
            assert not standard.wait(batch[::2], TEST_TIMEOUT).not_done
            assert len(list(futures.as_completed(batch, TEST_TIMEOUT))) == 200
            canceller.join()
            cancelled_indexes = [batch.index(future) for future in cancelled]
            assert sorted(executed + cancelled_indexes) == list(range(200))
            barrier = threading.Barrier(3, timeout=TEST_TIMEOUT)  # Waits for the callbacks.
            list(executor.map(barrier.wait, [None] * 3))
            assert sorted(map(id, called)) == sorted(map(id, batch))


class RandomDriver:
    """Applies random calls to one implementation. Its only worker is blocked between steps."""

    def __init__(self, module):
        self.module, self.futures, self.log = module, [module.Future()], []
        self.executor = module.ThreadPoolExecutor(1)
        self.manual_futures = self.futures.copy()
        self.block_worker()

    def block_worker(self):
        reached, self.release = threading.Event(), threading.Event()
        release = self.release
        self.executor.submit(lambda: (reached.set(), release.wait(TEST_TIMEOUT)))
        return reached

    def get_indexes(self, subset):
        return sorted(map(self.futures.index, subset))

    def run_queued(self):
        release, reached = self.release, self.block_worker()
        release.set()
        assert reached.wait(TEST_TIMEOUT)

    def run_step(self, rng):
        future, manual_future = rng.choice(self.futures), rng.choice(self.manual_futures)
        sample = rng.choices(self.futures, k=rng.randrange(4))
        number, timeout = rng.randrange(3), rng.choice([0, -1, 1e-5])
        match rng.randrange(13):
            case 0:
                self.manual_futures.append(self.module.Future())
                self.futures.append(self.manual_futures[-1])
            case 1:
                self.futures.append(self.executor.submit(divmod, 6, number))
            case 2:
                self.futures.append(self.executor.submit(int, "11", base=number))
            case 3:
                self.run_queued()
            case 4:
                return future.cancel()
            case 5:
                return manual_future.set_running_or_notify_cancel()
            case 6:
                return manual_future.set_result(number)
            case 7:
                return manual_future.set_exception(InjectedError(number))
            case 8:
                return future.result(timeout)
            case 9:
                return repr(future.exception(timeout))
            case 10:
                future.add_done_callback(
                    lambda f: self.log.append((self.get_indexes([f]), 1 / number))
                )
            case 11:
                self.run_queued()  # The standard pool reports a cancellation only on dequeue.
                return_when = rng.choice(
                    ["ALL_COMPLETED", "FIRST_COMPLETED", "FIRST_EXCEPTION", "bad"]
                )
                return [
                    self.get_indexes(subset)
                    for subset in self.module.wait(sample, timeout, return_when)
                ]
            case 12:
                self.run_queued()
                return self.get_indexes(self.module.as_completed(sample, timeout))

    def generate_trace(self, seed):
        rng = random.Random(seed)
        try:
            for _ in range(150):
                try:
                    outcome = self.run_step(rng)
                except Exception as error:
                    outcome = type(error)
                states = [(f.done(), f.running(), f.cancelled()) for f in self.futures]
                yield outcome, states, self.log.copy()
        finally:
            self.release.set()
            self.executor.shutdown()


@pytest.mark.parametrize("seed", range(30))
def test_random_calls_match_the_standard_classes(seed):
    actual = list(RandomDriver(futures).generate_trace(seed))
    assert actual == list(RandomDriver(standard).generate_trace(seed))
