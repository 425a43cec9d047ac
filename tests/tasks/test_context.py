"""What a task inherits: its context variables, and the dispatcher that `ccr.spawn` uses."""

import contextvars

import pytest
from support import TEST_TIMEOUT, get_thread_name, make_port, run_script, take, wrap_as_kind

import ccrcore as ccr

variable = contextvars.ContextVar("variable", default="unset")


def call_with_value(value, function, *args):
    def call():
        variable.set(value)
        return function(*args)

    return contextvars.copy_context().run(call)


def swap_variable(*_):
    previous = variable.get()
    variable.set("changed")
    return previous


def test_a_task_runs_in_a_copy_of_its_spawners_context(dispatcher, kind):
    def spawner():
        task = dispatcher.spawn(wrap_as_kind(kind, swap_variable))
        variable.set("later")
        return task.result(TEST_TIMEOUT), variable.get()

    assert call_with_value("spawner", spawner) == ("spawner", "later")


def test_a_task_does_not_leak_variables_to_the_next_task(dispatcher):
    def spawn_twice():
        return [dispatcher.spawn(swap_variable).result(TEST_TIMEOUT) for _ in range(2)]

    assert contextvars.Context().run(spawn_twice) == ["unset", "unset"]


def test_a_coroutine_keeps_its_context_across_waits(pool):
    async def set_and_read(value):
        token = variable.set(value)
        for _ in range(5):
            await ccr.sleep(1e-4)
        seen = variable.get()
        variable.reset(token)  # Raises ValueError in any other context.
        return seen

    tasks = [pool.spawn(set_and_read, number) for number in range(20)]
    assert [task.result(TEST_TIMEOUT) for task in tasks] == list(range(20))


@pytest.mark.needs_threads
def test_a_task_run_inline_has_its_own_context(dispatcher):
    def parent():
        child = call_with_value("child", ccr.spawn, swap_variable)
        variable.set("parent")
        return child.result(), variable.get()

    assert dispatcher.spawn(parent).result(TEST_TIMEOUT) == ("child", "parent")


def test_a_handler_runs_in_a_copy_of_its_activators_context_not_the_posters(dispatcher, kind):
    port = ccr.Port()
    task = call_with_value(
        "activator", dispatcher.activate, ccr.receive(port, wrap_as_kind(kind, swap_variable))
    )
    call_with_value("poster", port.post, None)
    assert task.result(TEST_TIMEOUT) == "activator"


@pytest.mark.parametrize("concurrency", [1, 4])
def test_each_handler_call_gets_a_fresh_copy(pool, kind, concurrency):
    seen = ccr.Port()
    handler = wrap_as_kind(kind, lambda _: seen.post(swap_variable()))
    arbiter = ccr.receive(make_port(*range(20)), handler, persist=True, concurrency=concurrency)
    call_with_value("activator", pool.activate, arbiter)
    assert take(seen, 20) == ["activator"] * 20


def test_an_awaited_handler_shares_the_context_of_its_waiter(dispatcher, kind):
    async def wait():
        variable.set("waiter")
        return await ccr.receive(make_port(1), wrap_as_kind(kind, swap_variable)), variable.get()

    assert dispatcher.spawn(wait).result(TEST_TIMEOUT) == ("waiter", "changed")


@pytest.fixture(params=["spawn", "activate", "run"])
def get_dispatcher_name(request):
    """A function that returns the name of the dispatcher that a module-level call uses."""
    call = {
        "spawn": lambda: ccr.spawn(get_thread_name).result(TEST_TIMEOUT),
        "activate": lambda: ccr.activate(ccr.after(0, get_thread_name)).result(TEST_TIMEOUT),
        "run": lambda: ccr.run(get_thread_name),
    }[request.param]
    return lambda: call().partition("-")[0]


def test_the_innermost_with_block_selects_the_dispatcher(get_dispatcher_name):
    default = get_dispatcher_name()
    with ccr.Dispatcher(1, "outer"):
        assert get_dispatcher_name() == "outer"
        with ccr.Dispatcher(1, "inner"):
            assert get_dispatcher_name() == "inner"
        assert get_dispatcher_name() == "outer"
    assert get_dispatcher_name() == default


@pytest.mark.needs_threads
def test_a_tasks_own_dispatcher_overrides_its_spawners_with_block(dispatcher, get_dispatcher_name):
    with ccr.Dispatcher(1, "outer"):
        assert dispatcher.spawn(get_dispatcher_name).result(TEST_TIMEOUT) == "solo"


@pytest.mark.needs_threads
def test_a_with_block_inside_a_task_overrides_the_tasks_dispatcher(dispatcher, get_dispatcher_name):
    def task():
        with ccr.Dispatcher(1, "inner"):
            inside = get_dispatcher_name()
        return inside, get_dispatcher_name()

    assert dispatcher.spawn(task).result(TEST_TIMEOUT) == ("inner", "solo")


@pytest.mark.needs_threads
def test_a_with_block_in_a_waiting_coroutine_does_not_leak_to_other_tasks(
    dispatcher, get_dispatcher_name
):
    release = ccr.Port()

    async def wait_in_with_block():
        with ccr.Dispatcher(1, "inner"):
            await release
            return get_dispatcher_name()

    task = dispatcher.spawn(wait_in_with_block)
    assert dispatcher.spawn(get_dispatcher_name).result(TEST_TIMEOUT) == "solo"
    release.post(None)
    assert task.result(TEST_TIMEOUT) == "inner"


def test_a_task_spawns_onto_its_own_queue(dispatcher):
    reported = []
    queue = ccr.DispatcherQueue("mine", dispatcher, on_error=reported.append)
    queue.spawn(lambda: ccr.spawn(divmod, 1, 0))
    dispatcher.close()
    assert [type(error) for error in reported] == [ZeroDivisionError]


@pytest.mark.parametrize("use", ["ccr.spawn(int)", "ccr.io.submit(asyncio.sleep(0))"])
def test_shared_threads_do_not_retain_the_variables_of_their_first_user(use):
    run_script(f"""
        import asyncio, contextvars, weakref
        from support import WeakrefTarget, assert_freed

        def first_use():
            contextvars.ContextVar("request").set(target := WeakrefTarget())
            {use}.result()
            return weakref.ref(target)

        assert_freed(contextvars.Context().run(first_use))
    """)
