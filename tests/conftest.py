import contextlib

import pytest
from support import CALLABLE_KINDS, WAIT_MODES, WaitMode, await_value, drain, yield_value
from support.broker import Broker
from support.durable import Location, create_queue_opener, make_file_location
from support.kernels import Kernels, compile_kernels
from support.loops import run_loop_dispatcher

import ccrcore as ccr


@pytest.fixture
def errors():
    """The errors that the test's dispatchers pass to `on_error`. The test must take them all."""
    port = ccr.Port()
    yield port
    assert drain(port) == []


# Tests in these directories also run on a LoopDispatcher, unless they are marked `needs_threads`.
CORE_DIRECTORIES = ("ports", "arbiters", "tasks")


def pytest_generate_tests(metafunc):
    if (
        "dispatcher_kind" in metafunc.fixturenames
        and metafunc.definition.path.parent.name in CORE_DIRECTORIES
        and not metafunc.definition.get_closest_marker("needs_threads")
    ):
        metafunc.parametrize("dispatcher_kind", ["threads", "loop"])


@pytest.fixture
def dispatcher_kind():
    return "threads"


def open_dispatcher(dispatcher_kind, thread_count, name, errors):
    if dispatcher_kind == "loop":
        with run_loop_dispatcher(name, errors.post) as dispatcher:
            yield dispatcher
    else:
        dispatcher = ccr.Dispatcher(thread_count, name, on_error=errors.post)
        yield dispatcher
        dispatcher.close(cancel=True)


@pytest.fixture
def dispatcher(dispatcher_kind, errors):
    """A dispatcher with one worker, so the execution order is deterministic."""
    yield from open_dispatcher(dispatcher_kind, 1, "solo", errors)


@pytest.fixture
def pool(dispatcher_kind, errors):
    """A dispatcher with four workers."""
    yield from open_dispatcher(dispatcher_kind, 4, "pool", errors)


@pytest.fixture(params=WAIT_MODES)
def wait_mode(request, dispatcher):
    return WaitMode(request.param, dispatcher)


@pytest.fixture(params=[name for name in WAIT_MODES if name != "thread"])
def task_wait_mode(request, dispatcher):
    """The wait modes in which a task owns the wait, so the wait can be cancelled."""
    return WaitMode(request.param, dispatcher)


@pytest.fixture(params=[await_value, yield_value], ids=["coroutine", "generator"])
def waiter(request):
    """A task function that waits for its argument."""
    return request.param


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """The functions of programs/kernels.c."""
    return Kernels(compile_kernels(tmp_path_factory.mktemp("native") / "kernels.so"))


@pytest.fixture(params=CALLABLE_KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with contextlib.closing(Broker(tmp_path_factory.mktemp("broker"))) as broker:
        broker.start()
        yield broker


@pytest.fixture
def broker_url(broker, monkeypatch):
    # Every test declares new queues, so none waits for the broker to persist them.
    monkeypatch.setattr("ccrcore.durable._amqp.connection.QUEUE_SAVE_DELAY", 0)
    with broker.create_virtual_host() as url:
        yield url


@pytest.fixture(params=["sqlite", pytest.param("amqp", marks=pytest.mark.broker)])
def location(request, tmp_path):
    """A queue location for each durable backend."""
    file_location = make_file_location(tmp_path)
    if request.param == "sqlite":
        return file_location
    return Location(request.getfixturevalue("broker_url"), {"store": file_location.address})


@pytest.fixture
def open_queue(location):
    """Opens durable queues at `location`, and closes them after the test."""
    with create_queue_opener(location) as open_queue:
        yield open_queue
