"""The drop-in queues: compatibility with the standard classes, and their extensions."""

import collections
import copy
import gc
import pickle
import queue as standard
import threading
import weakref

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    WeakrefTarget,
    assert_freed,
    run_script,
    start_blocked_call,
)

import ccrcore as ccr
from ccrcore import queue

CLASS_NAMES = ("Queue", "LifoQueue", "PriorityQueue")
OBJECT_ATTRIBUTES = ("queue", "mutex", "not_empty", "not_full", "all_tasks_done")
EXPECTED_ORDERS = {"Queue": [2, 1, 3], "LifoQueue": [3, 1, 2], "PriorityQueue": [1, 2, 3]}


@pytest.fixture(params=CLASS_NAMES)
def cls(request):
    return getattr(queue, request.param)


@pytest.fixture(params=[*CLASS_NAMES, "SimpleQueue"])
def any_cls(request):
    return getattr(queue, request.param)


@pytest.fixture(params=["native", "migrated"])
def make_queue(request, cls):
    def make_queue(*items, maxsize=0):
        instance = cls(maxsize)
        for item in items:
            instance.put(item)
        if request.param == "migrated":
            assert not instance.mutex.locked()
        return instance

    return make_queue


def test_a_queue_subclasses_the_standard_class_and_adds_no_protocols(any_cls):
    reference = getattr(standard, any_cls.__name__)
    q = any_cls[int]()
    assert isinstance(q, reference) and q and weakref.ref(q)() is q
    for name in ("__len__", "__iter__", "__aiter__", "__await__", "__enter__", "__bool__"):
        assert not hasattr(q, name)
    assert (queue.Empty, queue.Full) == (standard.Empty, standard.Full)
    assert queue.ShutDown is getattr(standard, "ShutDown", queue.ShutDown)


def test_a_queue_accepts_new_attributes(cls):
    q = cls()
    q.label = "jobs"
    assert vars(q)["label"] == "jobs" and isinstance(q, queue.Queue)


def test_clearing_the_container_under_the_mutex_empties_the_queue(make_queue):
    q = make_queue(1, 2)
    with q.mutex:
        q.queue.clear()
    assert q.empty() and q.unfinished_tasks == 2


def test_the_container_can_be_replaced():
    q = queue.Queue()
    q.queue = collections.deque(maxlen=2)
    for item in range(5):
        q.put(item)
    assert q.get_many(9) == [3, 4]


def test_hooks_are_called_under_the_lock(cls):
    calls = []

    class Spy(cls):
        def _put(self, item):
            calls.append(("put", self.mutex.locked()))
            super()._put(item)

        def _get(self):
            calls.append(("get", self.mutex.locked()))
            return cls._get(self)

    q = Spy()
    q.put(1)
    assert q.get() == 1 and calls == [("put", True), ("get", True)]


def test_a_hook_set_on_an_instance_is_called_until_it_is_deleted(cls):
    q = cls()
    original = q._put
    q._put = lambda item: original(-item)
    q.put(1)
    assert q.get() == -1
    del q._put
    q.put(1)
    assert q.get() == 1


def test_a_base_derived_from_the_standard_class_keeps_its_overrides():
    class Doubling(standard.Queue):
        def put(self, item, block=True, timeout=None):
            super().put(2 * item, block, timeout)

    class Combined(queue.LifoQueue, Doubling):
        pass

    q = Combined()
    q.put(1)
    q.put(2)
    assert q.get_many(2) == [4, 2]


def test_nowait_methods_and_get_many_call_an_overridden_put_and_get(cls):
    class Boxing(cls):
        def put(self, item, **options):
            super().put([item], **options)

        def get(self, **options):
            return super().get(**options)[0]

    q = Boxing()
    for _ in range(3):
        q.put_nowait(7)
    assert (q.get_nowait(), q.get_many(5)) == (7, [7, 7])


def test_a_shallow_copy_shares_the_items_and_pickling_raises(make_queue):
    q = make_queue(1)
    assert copy.copy(q).get_nowait() == 1 and q.empty()
    with pytest.raises(TypeError, match="lock"):
        pickle.dumps(q)


class Picklable(queue.Queue):
    def __getstate__(self):
        return list(self.__dict__["queue"])

    def __setstate__(self, items):
        self.__init__()
        self.queue.extend(items)


def test_a_subclass_that_pickles_its_dict_keeps_its_items():
    q = Picklable()
    q.put(1)
    assert pickle.loads(pickle.dumps(q)).get_nowait() == 1


def test_a_queue_whose_init_never_ran_raises(cls):
    for call in (lambda q: q.put(1), lambda q: q.get(), lambda q: q.qsize(), lambda q: q.join()):
        with pytest.raises(AttributeError):
            call(cls.__new__(cls))
    with pytest.raises(RuntimeError, match="never ran"):
        standard.SimpleQueue.__new__(queue.SimpleQueue).put(1)


def test_a_failed_comparison_keeps_the_item_and_the_queue():
    q = queue.PriorityQueue()
    q.put(1)
    with pytest.raises(TypeError):
        q.put("one")
    assert (q.qsize(), q.get_many(5)) == (2, [1, "one"])


@pytest.mark.parametrize("attribute", OBJECT_ATTRIBUTES)
@pytest.mark.parametrize("timeout", [None, LONG_TIMEOUT])
def test_blocked_calls_complete_after_migration(cls, attribute, timeout):
    empty, full = cls(), cls(1)
    full.put("first")
    getter = start_blocked_call(empty.get, True, timeout)
    putter = start_blocked_call(full.put, "second", True, timeout)
    joiner = start_blocked_call(full.join, timeout)
    getattr(empty, attribute), getattr(full, attribute)
    assert getter.is_pending() and putter.is_pending() and joiner.is_pending()
    empty.put("item")
    assert (getter.result(), full.get(), putter.result()) == ("item", "first", None)
    full.task_done()
    assert full.get() == "second" and joiner.is_pending()
    full.task_done()
    joiner.result()


def test_a_timeout_expires_after_migration(cls):
    q = cls()
    migration_timer = threading.Timer(SHORT_TIMEOUT, lambda: q.mutex)
    migration_timer.start()
    with pytest.raises(queue.Empty):
        q.get(timeout=10 * SHORT_TIMEOUT)
    migration_timer.join()


def test_all_tasks_done_gives_a_timed_join_while_a_worker_is_blocked(cls):
    q = cls()
    worker = start_blocked_call(lambda: (q.get(), q.task_done()))
    q.put(1)
    with q.all_tasks_done:
        assert q.all_tasks_done.wait_for(lambda: not q.unfinished_tasks, TEST_TIMEOUT)
    assert worker.result() == (1, None)


def test_get_returns_remaining_items_after_shutdown(make_queue):
    q = make_queue(1)
    q.shutdown()
    with pytest.raises(queue.ShutDown):
        q.put(2)
    assert q.is_shutdown and q.get() == 1 and q.unfinished_tasks == 1
    with pytest.raises(queue.ShutDown):
        q.get(timeout=-1)


def test_shutdown_wakes_every_blocked_caller(make_queue):
    empty, full = make_queue(), make_queue(1, maxsize=1)
    calls = [start_blocked_call(empty.get) for _ in range(2)]
    calls += [start_blocked_call(full.put, 2) for _ in range(2)]
    empty.shutdown()
    full.shutdown()
    for call in calls:
        with pytest.raises(queue.ShutDown):
            call.result()
    assert (full.qsize(), full.unfinished_tasks) == (1, 1)


def test_immediate_shutdown_drops_items_but_not_tasks_in_progress(make_queue):
    q = make_queue(1, 2, 3)
    q.get()
    joiner = start_blocked_call(q.join)
    q.shutdown(immediate=True)
    assert q.empty() and q.unfinished_tasks == 1 and joiner.is_pending()
    q.task_done()
    joiner.result()


def test_immediate_shutdown_unblocks_join(make_queue):
    q = make_queue(1, 2)
    joiner = start_blocked_call(q.join)
    q.shutdown(immediate=True)
    joiner.result()


def test_migration_preserves_shutdown_and_item_order(cls):
    q = cls()
    for item in (2, 1, 3):
        q.put(item)
    q.shutdown()
    assert len(q.queue) == 3 and q.is_shutdown
    assert q.get_many(9) == EXPECTED_ORDERS[cls.__name__]


def test_join_times_out(make_queue):
    q = make_queue(1)
    for timeout in (0, SHORT_TIMEOUT):
        with pytest.raises(TimeoutError):
            q.join(timeout=timeout)
    with pytest.raises(ValueError, match="non-negative"):
        q.join(-1)
    q.task_done()
    q.join(timeout=0)


def test_get_many_waits_for_one_and_stops_at_the_limit(any_cls):
    q = any_cls()
    with pytest.raises(queue.Empty):
        q.get_many(2, timeout=SHORT_TIMEOUT)
    with pytest.raises(ValueError, match="limit"):
        q.get_many(0)
    call = start_blocked_call(q.get_many, 5)
    q.put(7)
    assert call.result() == [7]
    for _ in range(3):
        q.put(7)
    assert (q.get_many(2), q.get_many(2)) == ([7, 7], [7])


def test_a_blocked_get_does_not_starve_the_dispatcher(any_cls, dispatcher):
    q = any_cls()
    task = dispatcher.spawn(q.get)
    dispatcher.spawn(q.put, 1)
    assert task.result(TEST_TIMEOUT) == 1


def test_a_cycle_through_a_queue_is_collected(any_cls):
    q, target = any_cls(), WeakrefTarget()
    target.queue = q
    q.put(target)
    references = weakref.ref(q), weakref.ref(target)
    del q, target
    assert_freed(*references)


def test_a_put_that_fails_keeps_no_reference(make_queue):
    q, target = make_queue(1, maxsize=1), WeakrefTarget()
    reference = weakref.ref(target)
    with pytest.raises(queue.Full):
        q.put(target, timeout=SHORT_TIMEOUT)
    del target
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("name", [*CLASS_NAMES, "SimpleQueue"])
def test_a_signal_handlers_timeout_error_propagates_from_get(name):
    source = """
        import signal, sys
        from ccrcore import queue

        def raise_timeout(*_):
            raise TimeoutError("alarm")

        signal.signal(signal.SIGALRM, raise_timeout)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            getattr(queue, sys.argv[1])().get(timeout=3600)
        except TimeoutError as error:
            print(error)
    """
    assert run_script(source, name) == ["alarm"]


def test_a_signal_handler_can_put_in_the_simple_queue_that_its_thread_waits_on():
    source = """
        import signal
        from ccrcore.queue import SimpleQueue

        q = SimpleQueue()
        signal.signal(signal.SIGALRM, lambda *_: q.put("signalled"))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        print(q.get())
    """
    assert run_script(source) == ["signalled"]


def test_freeing_deeply_nested_queues_does_not_crash():
    source = """
        from ccrcore import queue

        for cls in (queue.Queue, queue.LifoQueue, queue.SimpleQueue):
            inner = None
            for _ in range(100_000):
                outer = cls()
                outer.put(inner)
                inner = outer
            del inner, outer
        print("freed")
    """
    assert run_script(source) == ["freed"]


def test_a_timer_cannot_post_to_a_queue(any_cls):
    with pytest.raises(TypeError, match="must be a Port"):
        ccr.post_after(any_cls(), LONG_TIMEOUT)


def test_the_native_base_cannot_be_instantiated_directly():
    assert run_script("""
        from ccrcore._core.stdlib.queues import NativeQueue

        try:
            NativeQueue.__new__(NativeQueue)
        except TypeError as error:
            print("does not derive" in str(error))
    """) == ["True"]


def test_a_migration_that_runs_out_of_memory_keeps_the_items():
    assert run_script("""
        import collections
        from ccrcore._core.stdlib import standard_queue

        class FailingOnce(collections.deque):
            def extend(self, items):
                standard_queue.deque = collections.deque
                raise MemoryError

        items = ccr.queue.Queue()
        for item in range(3):
            items.put(item)
        standard_queue.deque = FailingOnce
        try:
            items.mutex
        except MemoryError:
            print(items.get_many(5), items.unfinished_tasks)
    """) == ["[0, 1, 2] 3"]
