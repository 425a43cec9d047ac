"""`ccrcore.debug`: dumps of waiting tasks, and traces of steps and messages."""

import json
import shutil
import subprocess
import threading
import weakref
from xml.etree import ElementTree

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    WeakrefTarget,
    assert_freed,
    await_value,
    block_workers,
    do_nothing,
    make_closed_port,
    make_port,
    run_script,
    wait_until,
)
from support.kernels import make_cell_array

import ccrcore as ccr
from ccrcore.debug import dump, trace
from ccrcore.testing import Simulation

NAME_WITH_METACHARACTERS = 'a"]; x -> y [label="<b>&amp;\\N\\'


def format_location(function, offset):
    return f"({__file__}:{function.__code__.co_firstlineno + offset})"


def dump_simulation(*starters, **options):
    with Simulation() as simulation:
        for start in starters:
            start()
        ccr.sleep(1).wait()
        text = dump(simulation, **options)
        simulation.close(cancel=True)
    return text


def test_a_dump_gives_the_innermost_line_the_ports_and_their_depths():
    full, empty = make_port(1, 2, capacity=5, name="full"), ccr.Port(name="empty")

    async def inner():
        await ccr.join([full, empty])

    async def outer():
        await inner()

    assert dump_simulation(lambda: ccr.spawn(outer)).splitlines()[1:] == [
        f"  #1 {outer.__qualname__} {format_location(inner, 1)} waits on join({full!r}, {empty!r})",
        "    <Port 'full'>: 2 of 5 item(s)",
        "    <Port 'empty'>: 0 item(s)",
    ]


def test_a_dump_follows_generators_and_long_running_tasks():
    def inner():
        yield ccr.Port()

    def outer():
        yield inner()

    def take_blocking():
        ccr.Port().take()

    for long_running in (False, True):
        text = dump_simulation(lambda: ccr.spawn(outer, long_running=long_running))  # noqa: B023
        assert f"{outer.__qualname__} {format_location(inner, 1)}" in text
    text = dump_simulation(lambda: ccr.spawn(take_blocking, long_running=True))
    assert f"{take_blocking.__qualname__} {format_location(take_blocking, 1)}" in text


def test_a_dump_finds_a_blocked_worker_and_leaves_it_working(dispatcher):
    port = ccr.Port()

    def take_blocking():
        return port.take()

    task = dispatcher.spawn(take_blocking)
    wait_until(
        lambda: (
            f"{take_blocking.__qualname__} {format_location(take_blocking, 1)} waits on {port!r}"
            in dump()
        )
    )
    port.post(3)
    assert task.result() == 3


def test_a_dump_shows_queues_interleaves_and_which_task_is_awaited():
    def start():
        suspended_queue = ccr.DispatcherQueue("paused")
        suspended_queue.suspend()
        suspended_queue.spawn(do_nothing)
        reader = ccr.activate(ccr.interleave(exclusive=ccr.receive(ccr.Port(name="w"), do_nothing)))
        ccr.spawn(await_value, reader)

    text = dump_simulation(start)
    assert "<DispatcherQueue 'paused'> of 'simulation': 1 queued, suspended" in text
    assert (
        "#1 an activation waits on interleave(...) [listening]\n    <Port 'w'>: 0 item(s)" in text
    )
    assert "WAITING_FOR_ACTIVATION> (#1)" in text


def test_a_dump_shows_which_children_a_parent_waits_for():
    def parent():
        ccr.spawn(await_value, ccr.Port(), attached=True)

    assert "a parent waits on its attached children (#" in dump_simulation(
        lambda: ccr.spawn(parent)
    )


@pytest.mark.parametrize("use_interleave", [False, True])
def test_a_dump_lists_an_activation_that_is_running_its_handler(dispatcher, use_interleave):
    port = make_port(1, 2, 3, capacity=3, name="pages")
    with BlockingCallable() as blocker:
        arbiter = ccr.receive(port, blocker, persist=True)
        arbiter = ccr.interleave(exclusive=arbiter) if use_interleave else arbiter
        dispatcher.activate(arbiter)
        blocker.wait_for_callers()
        heading, *lines = dump(dispatcher).splitlines()
    assert " 0 waiting" in heading
    assert lines == [
        f"  #1 an activation of {arbiter!r} [saturated, running 1 handler(s)]",
        "    <Port 'pages'>: 2 of 3 item(s)",
    ]


def test_a_dump_lists_a_one_shot_activation_that_is_running_its_handler(dispatcher):
    with BlockingCallable() as blocker:
        dispatcher.activate(ccr.receive(make_port(1, name="once"), blocker))
        blocker.wait_for_callers()
        assert "of receive(<Port 'once'>) [running 1 handler(s)]\n    <Port 'once'>" in dump()


def test_a_dump_does_not_report_a_queued_activation_as_running(dispatcher):
    with block_workers(dispatcher):
        dispatcher.activate(ccr.receive(make_port(1, name="late"), do_nothing, persist=True))
        assert "of receive(<Port 'late'>) [queued]" in dump(dispatcher)


def test_a_dump_does_not_count_a_resumed_task_as_waiting(dispatcher):
    async def resume_and_block(blocker):
        await ccr.sleep(1e-4)
        blocker()

    with BlockingCallable() as blocker:
        dispatcher.spawn(resume_and_block, blocker)
        blocker.wait_for_callers()
        assert " 0 waiting" in dump(dispatcher)


def test_a_dump_lists_a_native_handler_that_is_running(dispatcher, kernels):
    port, blocker = ccr.native.WordPort(name="words"), make_cell_array(0, 0)
    handler = ccr.native.handler(kernels.wait_for_release_handler, blocker)
    dispatcher.activate(ccr.receive(port, handler, persist=True))
    wait_until(lambda: "[listening]" in dump(dispatcher))
    port.post(1)
    try:
        wait_until(lambda: blocker[0] == 1)
        assert f"[saturated, running 1 handler(s)]\n    {port!r}" in dump(dispatcher)
    finally:
        blocker[1] = 1


@pytest.mark.parametrize(
    ("concurrency", "queue_options", "expected"),
    [
        (2, {}, "[saturated, running 2 handler(s)]"),
        (4, {}, "[listening, running 3 handler(s)]"),
        (4, {"max_rate": 0.01}, "[throttled, running 1 handler(s)]"),
    ],
)
def test_a_dump_gives_the_state_of_an_activation(concurrency, queue_options, expected):
    async def wait_indefinitely(_):
        await ccr.Port()

    def start():
        port = make_port(1, 2, 3, name="jobs")
        arbiter = ccr.receive(port, wait_indefinitely, persist=True, concurrency=concurrency)
        ccr.DispatcherQueue("stage", **queue_options).activate(arbiter)

    assert f"receive(<Port 'jobs'>) {expected}\n    <Port 'jobs'>" in dump_simulation(start)


def test_a_dump_shows_that_an_activation_is_suspended():
    def start():
        queue = ccr.DispatcherQueue("stage")
        queue.suspend()
        queue.activate(ccr.receive(make_port(1, name="jobs"), do_nothing, persist=True))

    assert "receive(<Port 'jobs'>) [suspended]" in dump_simulation(start)


def test_activations_may_start_change_and_end_during_a_dump(pool):
    def cycle_activations():
        for _ in range(300):
            port = make_port(1, 2)
            activation = pool.activate(ccr.interleave(exclusive=ccr.receive(port, do_nothing)))
            activation.extend(concurrent=ccr.receive(make_closed_port(3), do_nothing))
            port.close()
            activation.result(TEST_TIMEOUT)

    task = pool.spawn(cycle_activations)
    while not task.wait(0.001):
        assert "a promise" not in dump(pool)
    task.result()


def test_dumping_a_busy_dispatcher_loses_no_message(pool):
    async def echo(source, sink):
        async for item in source:
            await ccr.choice(ccr.Port(), ccr.after(1e-5))
            sink.post(item)
        sink.close()

    def relay(source, sink):
        for item in source:
            sink.post(item)
        sink.close()

    ports = [ccr.Port(1) for _ in range(4)]
    pool.spawn(relay, closed := make_port(*range(2000)), ports[0])
    closed.close()
    for function, source, sink in zip((echo, relay, echo), ports, ports[1:], strict=False):
        pool.spawn(function, source, sink)
    result = pool.spawn(list, ports[-1])
    while not result.done():
        dump(pool)
    assert result.result() == list(range(2000))


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_names_as_plain_text():
    port = ccr.Port(name=NAME_WITH_METACHARACTERS)

    async def task():
        await port

    task.__qualname__ = NAME_WITH_METACHARACTERS + "\n\0\ud800"
    graph = dump_simulation(lambda: ccr.spawn(task), format="dot")
    process = subprocess.run(
        ["dot", "-Tsvg"], input=graph.encode(), capture_output=True, check=True
    )
    assert process.stderr == b""
    svg = ElementTree.fromstring(process.stdout)
    texts = [element.text for element in svg.findall(".//{*}text")]
    assert len(texts) == 3
    assert f"{port!r}: 0 item(s)" in texts
    assert any(text.startswith(f"#1 {NAME_WITH_METACHARACTERS}\\n\\x00\\ud800 (") for text in texts)
    assert "task1->port1" in [element.text for element in svg.findall(".//{*}title")]


def test_a_dump_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="format"):
        dump(format="svg")
    with pytest.raises(TypeError, match="Dispatcher"):
        dump("dot")


class Trace:
    def __init__(self, path):
        events = json.loads(path.read_text())["traceEvents"]
        self.thread_names = {
            each["tid"]: each["args"]["name"] for each in events if each["ph"] == "M"
        }
        self.slices = [each for each in events if each["ph"] == "X"]
        starts = {each["id"]: each for each in events if each["ph"] == "s"}
        ends = [each for each in events if each["ph"] == "f"]
        self.flows = [
            (self.find_enclosing_slice(starts[end["id"]]), self.find_enclosing_slice(end))
            for end in ends
        ]

    def find_enclosing_slice(self, point):
        """Returns the thread name and name of the innermost slice, to which a flow event binds."""
        enclosing = [
            each
            for each in self.slices
            if each["tid"] == point["tid"] and each["ts"] <= point["ts"] <= each["ts"] + each["dur"]
        ]
        return self.thread_names[point["tid"]], min(enclosing, key=lambda each: each["dur"])["name"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def test_each_worker_has_a_track_and_each_post_a_flow_event_to_its_handler(path):
    port, barrier = ccr.Port(name="jobs"), threading.Barrier(2)

    def wait_at_barrier(_):
        barrier.wait()

    with trace(path), ccr.Dispatcher(2, "two"):
        ccr.activate(ccr.receive(port, wait_at_barrier, persist=True, concurrency=2))
        port.post(1)
        port.post(2)
    assert sorted(Trace(path).flows) == [
        (("MainThread", "post to jobs"), (thread_name, wait_at_barrier.__qualname__))
        for thread_name in ("two-0", "two-1")
    ]


def test_every_kind_of_post_and_take_has_a_flow_event(path):
    with trace(path), Simulation():
        a, b, c, d = (ccr.Port(name=name) for name in "abcd")
        ccr.activate(ccr.join([a, b], do_nothing))
        ccr.spawn(await_value, c)
        a.try_post(1)
        b.ask(2)
        c.send(3).wait()
        ccr.post_after(d, 1, 4)
        assert d.take() == 4
    assert sorted((start[1], end[1]) for start, end in Trace(path).flows) == [
        ("post to a", "do_nothing"),
        ("post to b", "do_nothing"),
        ("post to c", "await_value"),
        ("post to d", "take from d"),
    ]


def test_names_stay_plain_text_in_a_trace(path):
    with trace(path):
        make_port(1, name=NAME_WITH_METACHARACTERS + "\ud800").take()
    assert Trace(path).flows[0][0][1] == f"post to {NAME_WITH_METACHARACTERS}\\ud800"


def test_items_cross_the_start_and_end_of_a_trace_unchanged_and_are_freed(path):
    port, item = make_port("before"), WeakrefTarget()
    reference = weakref.ref(item)
    with trace(path):
        port.post(item)
        port.post("during")
        assert port.take_many(2) == ["before", item]
        del item
        assert_freed(reference)
    with trace(path):
        assert port.take() == "during"
    assert Trace(path).slices == []


def test_a_trace_is_written_even_if_the_block_fails(path):
    with pytest.raises(InjectedError), trace(path):
        make_port(1)
        raise InjectedError
    assert len(Trace(path).slices) == 1


def test_a_trace_that_exceeds_max_events_warns(path):
    with pytest.warns(RuntimeWarning, match="last 7 event"), trace(path, max_events=3):
        make_port(*range(10))
    assert len(Trace(path).slices) == 3


def test_an_invalid_path_or_a_second_trace_is_rejected_at_the_start(path, tmp_path):
    with pytest.raises(FileNotFoundError), trace(tmp_path / "missing" / "trace.json"):
        pytest.fail("the block ran")
    with trace(path), pytest.raises(RuntimeError, match="already"), trace(tmp_path / "second"):
        pytest.fail("the block ran")
    assert not (tmp_path / "second").exists()


def test_traces_may_start_and_stop_while_workers_are_busy(path, pool):
    port, handled, posted = ccr.Port(), [], 0
    reader = pool.activate(ccr.receive(port, handled.append, persist=True, concurrency=4))
    for _ in range(100):
        with trace(path):
            for number in range(posted, posted := posted + 50):
                port.post(number)
        assert len(Trace(path).slices) >= 50
    reader.idle().wait()
    assert sorted(handled) == list(range(posted))


def test_a_step_that_is_recorded_late_stays_out_of_the_next_trace(path, dispatcher):
    class SlowToName:
        def __call__(self):
            pass

        def __getattr__(self, name):
            if name == "__qualname__":
                blocker()
            raise AttributeError(name)

    with BlockingCallable() as blocker:
        with trace(path):
            task = dispatcher.spawn(SlowToName())
            blocker.wait_for_callers()
        with trace(path):
            blocker.open()
            task.result()
            dispatcher.close()
    assert Trace(path).slices == []


def test_debug_and_testing_are_imported_on_first_use():
    lines = run_script("""
        import sys

        print([name for name in sys.modules if name.endswith((".debug", ".testing"))])
        print(ccr.debug.dump(), ccr.testing.Simulation(2))
    """)
    assert lines == ["[]", "no dispatcher is open <Simulation seed=2>"]
