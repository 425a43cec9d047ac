"""What `ccrcore.threading` keeps of the standard classes, beyond CPython's own tests."""

import gc
import inspect
import math
import os
import signal
import sys
import threading as standard
import weakref
from unittest import mock

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    raise_injected_error,
    run_script,
    start_blocked_call,
    wait_until,
    wait_until_blocked,
)

from ccrcore import threading

METHODS = {
    "Event": "__init__ is_set set clear wait _at_fork_reinit",
    "Semaphore": "__init__ acquire release __enter__ __exit__",
    "BoundedSemaphore": "__init__ acquire release __enter__ __exit__",
    "Condition": "__init__ wait wait_for notify notify_all __enter__ __exit__",
}
for_all_classes = pytest.mark.parametrize("name", METHODS)
for_both_modules = pytest.mark.parametrize("module", [standard, threading], ids=["std", "ccrcore"])
for_all_locks = pytest.mark.parametrize(
    "create_lock", [standard.Lock, standard.RLock, standard._PyRLock]
)


@for_all_classes
def test_methods_behave_as_python_functions(name):
    cls, standard_class = getattr(threading, name), getattr(standard, name)
    instance = cls()
    assert isinstance(instance, standard_class)
    assert inspect.signature(cls) == inspect.signature(standard_class)
    for method in METHODS[name].split():
        expected = inspect.signature(getattr(standard_class, method))
        assert inspect.signature(getattr(cls, method)) == expected
        assert weakref.WeakMethod(getattr(instance, method))() == getattr(instance, method)
        if not method.startswith("_"):
            with pytest.raises(TypeError):
                getattr(mock.create_autospec(cls, instance=True), method)(1, 2, 3)
            with mock.patch.object(instance, method, return_value="patched"):
                assert getattr(instance, method)() == "patched"


@for_all_classes
def test_an_instance_in_a_cycle_is_freed(name):
    instance = type("Subclass", (getattr(threading, name),), {})()
    instance.cycle = instance
    reference = weakref.ref(instance)
    del instance
    gc.collect()
    assert reference() is None


def test_ordinary_use_runs_no_standard_method():
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        event, condition = threading.Event(), threading.Condition(standard.Lock())
        with threading.Semaphore(), threading.BoundedSemaphore(), condition:
            results = [event.wait(0), event.set(), event.wait(), condition.wait(0)]
            condition.notify_all()
    finally:
        sys.setprofile(None)
    assert (calls, results) == ([], [False, None, True, False])


def acquire_and_wait(condition, timeout=None):
    with condition:
        return condition.wait(timeout)


def acquire_and_notify(condition):
    with condition:
        condition.notify()


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("Event", "__init__"),
        ("Event", "wait"),
        ("Event", "set"),
        ("Semaphore", "__init__"),
        ("Semaphore", "acquire"),
        ("Semaphore", "release"),
        ("BoundedSemaphore", "__init__"),
        ("BoundedSemaphore", "release"),
        ("Condition", "__init__"),
        ("Condition", "wait"),
        ("Condition", "notify"),
    ],
)
def test_a_patched_standard_method_works_with_the_native_ones(name, method):
    cls, standard_class = getattr(threading, name), getattr(standard, name)
    original, instances = getattr(standard_class, method), []

    def record_call(self, *args, **kwargs):
        instances.append(self)
        return original(self, *args, **kwargs)

    with mock.patch.object(standard_class, method, record_call):
        instance = cls()
        if name == "Condition":
            wait, wake = acquire_and_wait, acquire_and_notify
        elif name == "Event":
            wait, wake = cls.wait, cls.set
        else:
            wait, wake = cls.acquire, cls.release
            instance.acquire()
        call = start_blocked_call(wait, instance)
        wake(instance)
        assert call.result() is True
    assert instance in instances


@for_both_modules
def test_the_private_attributes_of_an_event_are_live(module):
    event = module.Event()
    call = start_blocked_call(event.wait)
    with event._cond:
        event._flag = True
        event._cond.notify_all()
        clearing = start_blocked_call(event.clear)
        assert event.is_set()
    clearing.result()
    assert call.result() is True
    assert event._flag is False


@for_both_modules
def test_a_bounded_semaphore_can_be_resized_through_its_private_attributes(module):
    semaphore = module.BoundedSemaphore(1)
    semaphore.acquire()
    call = start_blocked_call(semaphore.acquire)
    with semaphore._cond:
        semaphore._initial_value += 2
        semaphore._value += 2
        semaphore._cond.notify(2)
    assert call.result() is True
    semaphore.release(2)
    assert semaphore._value == 3
    with pytest.raises(ValueError, match="too many times"):
        semaphore.release()


@pytest.mark.parametrize("name", ["Semaphore", "BoundedSemaphore"])
@pytest.mark.parametrize("value", [0, 2, True, 2.0, 0.5, math.inf, 2**61, sys.maxsize, 10**30])
def test_semaphore_values_and_errors_match_the_standard_class(name, value):
    def record_outcomes(semaphore):
        outcomes = []
        for method, *args in (
            *[("acquire", False)] * 3,
            ("acquire", True, -1),
            ("acquire", False, 1),
            *[("release", count) for count in (1, 0, -1, "1", 2, 2**61, 1.5)],
            ("acquire", True, 0),
        ):
            try:
                outcome = getattr(semaphore, method)(*args)
            except (TypeError, ValueError) as error:
                outcome = repr(error)
            outcomes.append((outcome, semaphore._value, repr(semaphore).partition(":")[2]))
        return outcomes

    expected = record_outcomes(getattr(standard, name)(value))
    assert record_outcomes(getattr(threading, name)(value)) == expected


def test_a_semaphore_never_exceeds_its_permits_even_when_cond_is_created_meanwhile():
    def use_permits(timeout):
        for index in range(400):
            if index == 200:
                assert semaphore._cond
            if semaphore.acquire(timeout=timeout):
                holders.append(None)
                os.sched_yield()
                assert len(holders) <= 2
                holders.pop()
                semaphore.release()

    semaphore, holders = threading.BoundedSemaphore(2), []
    for call in [ThreadCall(use_permits, timeout) for timeout in (None, None, None, 1e-5, 0)]:
        call.result()
    assert semaphore._value == 2


@for_both_modules
@pytest.mark.parametrize("create_lock", [standard.RLock, standard._PyRLock])
def test_wait_releases_and_restores_every_level_of_a_recursive_lock(module, create_lock):
    def wait_nested():
        with condition, condition, condition:
            return condition.wait(), condition._lock._recursion_count(), condition._is_owned()

    condition = module.Condition(create_lock())
    call = start_blocked_call(wait_nested)
    assert len(condition._waiters) == 1
    acquire_and_notify(condition)
    assert call.result() == (True, 3, True)


@for_all_locks
def test_a_waiter_that_times_out_consumes_no_later_notification(create_lock):
    condition = threading.Condition(create_lock())
    assert acquire_and_wait(condition, SHORT_TIMEOUT) is False
    call = start_blocked_call(acquire_and_wait, condition)
    acquire_and_notify(condition)
    assert call.result() is True
    assert not condition._waiters


@pytest.fixture
def set_signal_handler():
    previous = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, handler)
    signal.signal(signal.SIGUSR1, previous)


def signal_blocked_main_thread():
    wait_until_blocked(standard.main_thread())
    signal.pthread_kill(standard.main_thread().ident, signal.SIGUSR1)


@for_all_locks
def test_wait_holds_the_lock_when_a_signal_handler_raises(create_lock, set_signal_handler):
    def interrupt():
        with condition:
            pass
        signal_blocked_main_thread()

    condition = threading.Condition(create_lock())
    set_signal_handler(raise_injected_error)
    with condition:
        call = ThreadCall(interrupt)
        with pytest.raises(InjectedError):
            condition.wait()
        assert condition._is_owned() and not condition._waiters
    call.result()


def test_a_signal_while_wait_reacquires_a_plain_lock_is_deferred(set_signal_handler):
    def handle_signal(*_):
        events.append("handled")
        raise InjectedError

    def interrupt():
        with condition:
            condition.notify()
            signal_blocked_main_thread()
            wait_until(lambda: events)
            wait_until_blocked(standard.main_thread())
            events.append("released")

    condition, events = threading.Condition(standard.Lock()), []
    set_signal_handler(handle_signal)
    with condition:
        call = ThreadCall(interrupt)
        with pytest.raises(InjectedError):
            condition.wait()
        assert events == ["handled", "released"] and condition.locked()
    call.result()


def test_a_signal_handler_can_end_the_wait_that_it_interrupts(set_signal_handler):
    event, semaphore = threading.Event(), threading.Semaphore(0)
    for wait, wake in ((event.wait, event.set), (semaphore.acquire, semaphore.release)):
        set_signal_handler(lambda *_, wake=wake: wake())
        call = ThreadCall(signal_blocked_main_thread)
        assert wait(timeout=TEST_TIMEOUT)
        call.result()


def test_the_parents_waiters_take_no_permit_in_a_forked_child():
    assert run_script("""
        import os, warnings
        from support import start_blocked_call

        warnings.simplefilter("ignore", DeprecationWarning)  # for a fork beside threads
        ccr.install()
        semaphore = ccr.threading.Semaphore(0)
        start_blocked_call(semaphore.acquire)
        if os.fork() == 0:
            call = start_blocked_call(semaphore.acquire)
            semaphore.release()
            print(call.result(), semaphore._value, flush=True)
            os._exit(0)
        print(os.wait()[1])
    """) == ["True 0", "0"]


def test_the_classes_work_during_finalization_beside_blocked_daemon_threads():
    assert run_script("""
        ccr.install()
        import os, threading
        from support import start_blocked_call

        class Finalizer:
            def __del__(self, Event=threading.Event, write=os.write):
                self.event.set()
                self.semaphore.release()
                write(1, b"%r" % Event().wait(0.001))

        finalizer = Finalizer()
        finalizer.event, finalizer.semaphore = threading.Event(), threading.Semaphore(0)
        start_blocked_call(finalizer.event.wait)
        start_blocked_call(finalizer.semaphore.acquire)
    """) == ["False"]


def test_an_untimed_wait_during_finalization_raises_instead_of_hanging():
    assert run_script("""
        ccr.install()
        import os, queue, sys, threading

        class Finalizer:
            def __del__(self, write=os.write, can_lock_raise=sys.version_info >= (3, 15)):
                self.condition.acquire()
                waits = [self.event.wait, self.semaphore.acquire, self.condition.wait]
                for wait in (*waits, self.empty_queue.get, lambda: self.full_queue.put(None)):
                    try:
                        wait()
                    except PythonFinalizationError:
                        write(1, b"raised ")
                self.condition._release_save = lambda: None  # as if a daemon thread took the lock
                try:
                    if can_lock_raise:
                        self.condition.wait(0)
                except PythonFinalizationError:
                    write(1, b"raised ")

        finalizer = Finalizer()
        finalizer.event, finalizer.semaphore = threading.Event(), threading.Semaphore(0)
        finalizer.condition = threading.Condition(threading.Lock())
        finalizer.empty_queue, finalizer.full_queue = queue.Queue(), queue.Queue(1)
        finalizer.full_queue.put(None)
    """) == ["raised " * (6 if sys.version_info >= (3, 15) else 5)]


def test_the_installed_classes_are_not_awaitable():
    assert (
        run_script("""
        ccr.install()
        import inspect, pickle, threading, types
        from unittest import mock

        for name in ("Event", "Semaphore", "BoundedSemaphore"):
            installed_class, explicit_class = getattr(threading, name), getattr(ccr.threading, name)
            holder = types.SimpleNamespace(member=installed_class())
            assert repr(holder.member).startswith(f"<threading.{name} at")
            assert repr(installed_class) == f"<class 'threading.{name}'>"
            assert issubclass(explicit_class, installed_class)
            for cls in (installed_class, explicit_class):
                assert pickle.loads(pickle.dumps(cls)) is cls
                print(inspect.isawaitable(cls()), end=" ")
            with mock.patch.object(holder, "member") as replacement:
                print(isinstance(replacement, mock.AsyncMock))
        assert issubclass(threading.BoundedSemaphore, threading.Semaphore)
        assert ccr.choice(threading.Event(), threading.Semaphore()).wait() == (1, True)
    """)
        == ["False True False"] * 3
    )
