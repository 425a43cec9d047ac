"""The drop-in classes' methods under `weakref`, `inspect` and `mock`, and patched bases."""

import concurrent.futures as standard_futures
import copy
import functools
import inspect
import pickle
import queue as standard_queue
import sys
import weakref
from unittest import mock

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    do_nothing,
    raise_injected_error,
    run_script,
    start_blocked_call,
)

import ccrcore as ccr
from ccrcore import futures, queue

STANDARD_CLASSES = {
    queue.Queue: standard_queue.Queue,
    queue.LifoQueue: standard_queue.LifoQueue,
    queue.PriorityQueue: standard_queue.PriorityQueue,
    futures.Future: standard_futures.Future,
    futures.ThreadPoolExecutor: standard_futures.ThreadPoolExecutor,
}


def list_methods(classes):
    return [
        pytest.param(cls, name, id=f"{cls.__name__}.{name}")
        for cls, standard_class in classes.items()
        for name in dir(standard_class)
        if name[0] != "_" and name != "prepare_context" and name != "BROKEN"
    ]


METHODS = list_methods(STANDARD_CLASSES)
SIMPLE_METHODS = list_methods({queue.SimpleQueue: standard_queue.SimpleQueue})


def get_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]


def create_arguments(method):
    required = [default for _, kind, default in get_parameters(method) if "VAR" not in kind.name]
    return [do_nothing] * required.count(inspect.Parameter.empty)


def record_calls(function, calls):
    @functools.wraps(function)
    def wrapper(self, *args, **kwargs):
        calls.append(self)
        return function(self, *args, **kwargs)

    return wrapper


@pytest.mark.parametrize(("cls", "name"), METHODS)
def test_a_weak_method_lives_as_long_as_its_instance(cls, name):
    instance = cls()
    reference = weakref.WeakMethod(getattr(instance, name))
    assert reference() == getattr(instance, name) and inspect.ismethod(reference())
    del instance
    assert reference() is None


@pytest.mark.parametrize(("cls", "name"), METHODS)
def test_a_method_inspects_as_a_function_with_the_standard_parameters(cls, name):
    function = getattr(cls, name)
    expected = get_parameters(getattr(STANDARD_CLASSES[cls], name))
    if name == "join":
        expected.append(("timeout", inspect.Parameter.POSITIONAL_OR_KEYWORD, None))
    assert get_parameters(function) == expected
    assert get_parameters(getattr(cls(), name)) == expected[1:]
    assert inspect.isfunction(function) and function.__name__ == name and function.__doc__
    assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function


@pytest.mark.parametrize(("cls", "name"), SIMPLE_METHODS)
def test_a_simple_queue_has_built_in_methods_as_the_standard_one_does(cls, name):
    method, standard_method = getattr(cls(), name), getattr(standard_queue.SimpleQueue(), name)
    assert inspect.isbuiltin(method) and inspect.isbuiltin(standard_method)
    assert get_parameters(method) == get_parameters(standard_method)


@pytest.mark.parametrize(("cls", "name"), METHODS)
def test_autospec_passes_self_and_checks_the_arguments(cls, name):
    instance = cls()
    arguments = create_arguments(getattr(instance, name))
    with mock.patch.object(cls, name, autospec=True) as method_mock:
        getattr(instance, name)(*arguments)
    method_mock.assert_called_once_with(instance, *arguments)
    method_mock = getattr(mock.create_autospec(cls, instance=True), name)
    method_mock(*arguments)
    with pytest.raises(TypeError):
        method_mock(**({} if arguments else {"unknown": 1}))


@pytest.mark.parametrize(("cls", "name"), METHODS)
@pytest.mark.parametrize("target", ["instance", "class", "standard class"])
def test_a_patch_applies_to_an_existing_instance(cls, name, target):
    instance = cls()
    method = getattr(instance, name)
    arguments = create_arguments(method)
    owner = {"instance": instance, "class": cls}.get(target, STANDARD_CLASSES[cls])
    with mock.patch.object(owner, name, return_value="patched") as method_mock:
        assert getattr(instance, name)(*arguments) == "patched"
    method_mock.assert_called_once_with(*arguments)
    assert getattr(instance, name) == method


def test_a_patch_applies_to_a_specialized_call_until_it_is_undone():
    def put_and_get():
        items.put(1)
        return items.get()

    items = queue.Queue()
    assert {put_and_get() for _ in range(1000)} == {1}
    with mock.patch.object(standard_queue.Queue, "get", return_value="patched"):
        assert put_and_get() == "patched"
    assert ccr.receive(items).wait(0) == put_and_get() == 1


@pytest.mark.parametrize("owner", [queue.Queue, standard_queue.Queue])
@pytest.mark.parametrize("name", ["put", "_put"])
def test_a_wrapper_on_a_queue_class_applies_to_an_existing_queue(owner, name):
    items, calls = queue.Queue(), []
    items.put(1)
    with mock.patch.object(owner, name, record_calls(getattr(owner, name), calls)):
        items.put(2)
    items.put(3)
    assert calls == [items] and items.get_many(5) == [1, 2, 3]


def test_a_wrapper_on_the_standard_queue_constructor_runs_once():
    calls = []
    wrapper = record_calls(standard_queue.Queue.__init__, calls)
    with mock.patch.object(standard_queue.Queue, "__init__", wrapper):
        items = queue.LifoQueue(3)
    assert calls == [items] and items.maxsize == 3


@pytest.mark.parametrize("owner", [futures.Future, standard_futures.Future])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("set_result", do_nothing),
        ("set_exception", raise_injected_error),
        ("set_running_or_notify_cancel", do_nothing),
    ],
)
def test_the_pool_completes_a_future_through_a_patched_setter(owner, name, function):
    calls = []
    with futures.ThreadPoolExecutor(1) as executor:
        executor.submit(do_nothing).result(TEST_TIMEOUT)
        with mock.patch.object(owner, name, record_calls(getattr(owner, name), calls)):
            future = executor.submit(function)
            assert (future.exception(TEST_TIMEOUT) is None) == (function is do_nothing)
    assert calls == [future]


def test_wait_counts_a_future_that_a_wrapper_of_the_standard_cancel_cancels():
    wrapper = record_calls(standard_futures.Future.cancel, [])
    with futures.ThreadPoolExecutor(1) as executor, BlockingCallable() as blocker:
        executor.submit(blocker)
        queued = executor.submit(do_nothing)
        with mock.patch.object(standard_futures.Future, "cancel", wrapper):
            assert queued.cancel()
        assert futures.wait([queued], 0).done == {queued}


def test_a_subclass_from_before_install_can_name_its_base_for_any_method():
    assert run_script("""
        import concurrent.futures, queue

        class Doubling(queue.Queue):
            def put(self, item):
                queue.Queue.put(self, 2 * item)

        class Negating(concurrent.futures.ThreadPoolExecutor):
            def __init__(self):
                concurrent.futures.ThreadPoolExecutor.__init__(self, 1)

            def submit(self, fn, number):
                return concurrent.futures.ThreadPoolExecutor.submit(self, fn, -number)

        ccr.install()
        items = Doubling()
        items.put(2)
        print(items.get(), Negating().submit(str, 3).result())
    """) == ["4 -3"]


@pytest.mark.skipif(not sys._is_gil_enabled(), reason="without a GIL, `get` resumes at once")
@pytest.mark.parametrize("cls", [queue.Queue, queue.LifoQueue, queue.PriorityQueue])
def test_qsize_counts_an_item_until_the_blocked_get_resumes(cls):
    items, interval = cls(), sys.getswitchinterval()
    call = start_blocked_call(items.get)
    sys.setswitchinterval(TEST_TIMEOUT)
    try:
        items.put("job")
        size = items.qsize()
    finally:
        sys.setswitchinterval(interval)
    assert (size, call.result(), items.qsize()) == (1, "job", 0)


@pytest.mark.parametrize(
    ("name", "error"), [("_shutdown", RuntimeError), ("_broken", futures.BrokenThreadPool)]
)
def test_assigning_a_private_flag_rejects_calls_until_it_is_reset(name, error):
    with futures.ThreadPoolExecutor(1) as executor:
        setattr(executor, name, True)
        with pytest.raises(error):
            executor.submit(do_nothing)
        setattr(executor, name, False)
        assert executor.submit(abs, -1).result(TEST_TIMEOUT) == 1
