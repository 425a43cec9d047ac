"""Ports and arbiters match a sequential, list-based reference model."""

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from support import TEST_TIMEOUT, run_ready_jobs

import ccrcore as ccr

PORT_COUNT = 3
indexes = st.integers(0, PORT_COUNT - 1)
counts = st.integers(1, 3)
index_lists = st.lists(indexes, min_size=1, max_size=PORT_COUNT, unique=True)
port_configs = st.tuples(
    st.sampled_from([None, 3, 4]), st.sampled_from(["wait", "drop_oldest", "drop_newest"])
)
branches = st.one_of(
    st.tuples(st.just("join"), st.lists(indexes, min_size=1, max_size=3)),
    st.tuples(st.just("batch"), indexes, counts),
    st.tuples(st.just("receive"), indexes),
    st.tuples(st.just("filter"), indexes, counts),
    st.tuples(st.just("when_closed"), indexes),
    st.tuples(st.just("send"), indexes),
)

WAITING, CLOSED, SENT = "waiting", "closed", 0


class ModelPort:
    def __init__(self, capacity, overflow):
        self.capacity, self.overflow = capacity, overflow
        self.items, self.closed, self.dropped = [], False, 0

    def post(self, item):
        """Returns whether `item` was enqueued."""
        if len(self.items) == self.capacity:
            self.dropped += self.overflow != "wait"
            if self.overflow != "drop_oldest":
                return False
            del self.items[0]
        self.items.append(item)
        return True

    def take(self, count):
        taken, self.items = self.items[:count], self.items[count:]
        return taken

    def get_empty_outcome(self):
        return CLOSED if self.closed else WAITING


def fire_branch(models, kind, port_spec, number=None):
    """Consumes the items of one branch and returns its value, or returns WAITING or CLOSED."""
    if kind == "join":
        deficient = [
            models[index]
            for index in port_spec
            if len(models[index].items) < port_spec.count(index)
        ]
        if deficient:
            return CLOSED if any(model.closed for model in deficient) else WAITING
        return tuple(models[index].items.pop(0) for index in port_spec)
    model = models[port_spec]
    if kind == "when_closed":
        return None if model.closed and not model.items else WAITING
    if kind == "send":
        if model.closed:
            return CLOSED
        return None if model.post(SENT) or model.overflow != "wait" else WAITING
    if kind == "batch":
        ready = len(model.items) >= number or (model.closed and model.items)
        return model.take(number) if ready else model.get_empty_outcome()
    for item in model.items:
        if item % (number or 1) == 0:
            model.items.remove(item)
            return item
    return model.get_empty_outcome()


def fire_choice(models, specs):
    outcomes = []
    for index, spec in enumerate(specs):
        outcomes.append(fire_branch(models, *spec))
        if outcomes[-1] not in (WAITING, CLOSED):
            return index, outcomes[-1]
    return WAITING if WAITING in outcomes else CLOSED


def build_arbiter(ports, kind, port_spec, number=None):
    if kind == "join":
        return ccr.join([ports[index] for index in port_spec])
    port = ports[port_spec]
    return {
        "receive": lambda: ccr.receive(port),
        "filter": lambda: ccr.receive(port, when=lambda item: item % number == 0),
        "batch": lambda: ccr.batch(port, number),
        "when_closed": lambda: ccr.when_closed(port),
        "send": lambda: port.send(SENT),
    }[kind]()


def get_outcome(call, *args):
    try:
        return call(*args)
    except TimeoutError:
        return WAITING
    except ccr.Closed:
        return CLOSED


class PortStateMachine(RuleBasedStateMachine):
    """Polls random arbiters while at most one activated choice stays pending across steps."""

    def __init__(self, dispatcher):
        super().__init__()
        self.dispatcher, self.pending_choice, self.post_count = dispatcher, None, 0

    @initialize(port_configs=st.tuples(*[port_configs] * PORT_COUNT))
    def make_ports(self, port_configs):
        self.ports = [ccr.Port(capacity, overflow=overflow) for capacity, overflow in port_configs]
        self.models = [ModelPort(*config) for config in port_configs]

    @rule(destinations=st.lists(indexes, min_size=1, max_size=5))
    def post(self, destinations):
        for index in destinations:
            self.post_count += 1
            model = self.models[index]
            expected = CLOSED if model.closed else model.post(self.post_count)
            assert get_outcome(self.ports[index].try_post, self.post_count) == expected
            self.assert_matches_model()

    @rule(index=indexes, limit=counts)
    def take_many(self, index, limit):
        expected = self.models[index].take(limit) or self.models[index].get_empty_outcome()
        assert get_outcome(self.ports[index].take_many, limit, 0) == expected

    @rule(index=indexes)
    def clear(self, index):
        assert self.ports[index].clear() == len(self.models[index].take(self.post_count + 1000))

    @rule(index=indexes)
    def close_after_several_posts(self, index):
        if self.post_count > 8:
            self.ports[index].close()
            self.models[index].closed = True

    @rule(spec=branches)
    def poll(self, spec):
        assert get_outcome(build_arbiter(self.ports, *spec).wait, 0) == fire_branch(
            self.models, *spec
        )

    @rule(specs=st.lists(branches, min_size=1, max_size=4))
    def poll_choice(self, specs):
        choice = ccr.choice(*[build_arbiter(self.ports, *spec) for spec in specs])
        assert get_outcome(choice.wait, 0) == fire_choice(self.models, specs)

    @rule(port_spec=index_lists, total=counts)
    def poll_gather(self, port_spec, total):
        models = [self.models[index] for index in port_spec]
        actual = get_outcome(ccr.gather([self.ports[index] for index in port_spec], total).wait, 0)
        if sum(len(model.items) for model in models) < total:
            assert actual == (CLOSED if all(model.closed for model in models) else WAITING)
        else:
            assert sum(map(len, actual)) == total
            assert list(actual) == [
                model.take(len(items)) for model, items in zip(models, actual, strict=True)
            ]

    @rule(specs=st.lists(branches, min_size=1, max_size=3))
    def replace_pending_choice(self, specs):
        self.teardown()
        choice = ccr.choice(*[build_arbiter(self.ports, *spec) for spec in specs])
        self.pending_choice = self.dispatcher.activate(choice), specs

    @invariant()
    def assert_matches_model(self):
        if self.pending_choice is not None:
            task, specs = self.pending_choice
            expected = fire_choice(self.models, specs)
            if expected == WAITING:
                run_ready_jobs(self.dispatcher)
                assert not task.done()
            else:
                self.pending_choice = None
                assert get_outcome(task.result, TEST_TIMEOUT) == expected
        assert [(len(port), port.closed, port.dropped) for port in self.ports] == [
            (len(model.items), model.closed, model.dropped) for model in self.models
        ]

    def teardown(self):
        if self.pending_choice is not None:
            self.pending_choice[0].cancel()
            assert self.pending_choice[0].wait(TEST_TIMEOUT)
            self.pending_choice = None


@pytest.mark.needs_threads
def test_ports_and_arbiters_match_the_model(dispatcher):
    run_state_machine_as_test(
        seed(20)(lambda: PortStateMachine(dispatcher)),
        settings=settings(
            max_examples=80,
            stateful_step_count=40,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
