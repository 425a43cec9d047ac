"""A signal at each bytecode of `causality`, `PortSet` and `ccrcore.debug`."""

import contextlib
import os

import pytest
from support import TEST_TIMEOUT, await_value, do_nothing, drain
from support.signal_injection import inject_at_each_bytecode

import ccrcore as ccr
from ccrcore._core.common import causes
from ccrcore.debug import dump, trace

pytestmark = pytest.mark.parametrize("error_type", [KeyboardInterrupt, RuntimeError])


def test_an_interrupted_causality_is_exited_and_can_be_entered_again(error_type):
    def run_scenario():
        outer, inner = ccr.causality(ccr.Port()), ccr.causality(ccr.Port())

        def enter_both():
            with outer, inner:
                do_nothing()

        yield enter_both
        assert causes.current_cause.get() is None
        enter_both()

    inject_at_each_bytecode(run_scenario, error_type)


def test_looking_up_exit_does_not_close_a_causality(error_type):
    scope = ccr.causality(ccr.Port())
    with pytest.raises(error_type), contextlib.ExitStack() as stack:
        stack.enter_context(scope)
        assert callable(scope.__exit__)
        assert causes.current_cause.get() is not None
        raise error_type
    assert causes.current_cause.get() is None


def test_an_interrupted_close_of_a_port_set_closes_all_ports_or_none(error_type):
    def run_scenario():
        ports = ccr.PortSet(int, str, bytes)
        yield ports.close
        assert len({port.closed for port in ports}) == 1

    inject_at_each_bytecode(run_scenario, error_type)


@pytest.mark.filterwarnings("ignore:.*never:RuntimeWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda ports: ports.post(1),
        lambda ports: ports.try_post(1),
        lambda ports: ports.send(1).wait(),
        lambda ports: ports.ask(1),
        lambda ports: (ports[int].post(1), repr(ports), ccr.PortSet(int, str)),
        lambda ports: (ports.post(1), ports.choice(do_nothing, None), ports.choice()),
    ],
    ids=["post", "try_post", "send", "ask", "construct", "choice"],
)
def test_an_interrupted_port_set_call_adds_at_most_its_item(error_type, call):
    def run_scenario():
        ports = ccr.PortSet(int, str, capacity=1)
        yield lambda: call(ports)
        assert drain(ports[int]) in ([], [1])
        ports.post(2, 0)
        assert ports.choice().wait(0) == (0, 2)

    inject_at_each_bytecode(run_scenario, error_type)


@pytest.mark.parametrize("output_format", ["text", "dot"])
def test_an_interrupted_dump_leaves_every_waiter_working(error_type, output_format, pool):
    class NamedPort(ccr.Port):
        def __repr__(self):
            return "named"

    requests, resume = NamedPort(), ccr.Port(name="r")
    pool.activate(ccr.receive(requests, abs, persist=True))
    waiting_task = pool.spawn(await_value, resume)

    def run_scenario():
        yield lambda: dump(pool, format=output_format)
        assert requests.ask(-1).result(TEST_TIMEOUT) == 1

    inject_at_each_bytecode(run_scenario, error_type)
    resume.post(1)
    assert waiting_task.result(TEST_TIMEOUT) == 1


def test_an_interrupted_trace_stops_recording_and_closes_its_file(error_type):
    port = ccr.Port()

    def record_trace():
        with trace(os.devnull):
            port.post(1)

    def run_scenario():
        descriptor_count = len(os.listdir("/proc/self/fd"))
        yield record_trace
        assert len(os.listdir("/proc/self/fd")) == descriptor_count
        with trace(os.devnull):
            pass

    inject_at_each_bytecode(run_scenario, error_type)
