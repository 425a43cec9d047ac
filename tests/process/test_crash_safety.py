"""No Python program can crash the process."""

import pytest
from support import run_program, run_script

SHARD_COUNT = 3  # of the functions: each is called with every pair of the library's types


@pytest.mark.parametrize(
    "subjects",
    ["blank", "live", *(f"functions {shard} {SHARD_COUNT}" for shard in range(SHARD_COUNT))],
)
def test_no_call_with_invalid_arguments_crashes(subjects):
    calls = int(run_program("sweep", *subjects.split()).stdout.split()[-1])
    assert calls > 1000


@pytest.mark.parametrize("caller", ["thread", "worker"])
def test_abusing_the_iterator_of_an_await_does_not_crash(caller):
    run_program("await_abuse", caller)


def test_deeply_nested_choices_work_or_raise():
    run_script("""
        import warnings
        from support import make_port

        warnings.simplefilter("ignore", RuntimeWarning)
        arbiter = make_port(1)
        try:
            for _ in range(100_000):
                arbiter = ccr.choice(arbiter)
            arbiter.wait()
        except (RecursionError, ValueError):
            pass
    """)


def test_endless_recursion_through_tasks_is_an_error():
    lines = run_script("""
        import sys

        failed = False

        def recurse():
            global failed
            if not failed:  # Otherwise the child of the failed task would continue.
                try:
                    ccr.spawn(recurse).result()
                except Exception:
                    failed = True
                    raise

        sys.setrecursionlimit(200)
        with ccr.Dispatcher(1, on_error=id):
            print(isinstance(ccr.spawn(recurse).exception(), (RecursionError, ccr.Deadlock)))
    """)
    assert lines == ["True"]


def test_a_long_chain_of_done_callbacks_does_not_overflow_the_stack():
    run_script("""
        errors = []
        with ccr.Dispatcher(1, on_error=errors.append):
            promises = [ccr.Promise() for _ in range(20_000)]
            for promise, successor in zip(promises, promises[1:]):
                promise.task.add_done_callback(successor.set_result)
            promises[0].set_result(None)

        # The chain may stop early, but only with a reported error.
        assert promises[-1].task.done() or errors, "the chain stopped and no error was reported"
        for promise in reversed(promises):
            promise.task.cancel()
    """)


def test_a_filter_may_mutate_its_own_port():
    run_script("""
        import gc
        from support import make_port

        for mutate in (
            lambda port: port.clear(),
            lambda port: port.close(),
            lambda port: port.take_many(100, 0),
            lambda port: port.__init__(1),
            lambda port: gc.collect(0),
        ):
            for is_accepted in (True, False):
                port = make_port(*([n] for n in range(100)))
                try:
                    ccr.receive(port, when=lambda item: (mutate(port), is_accepted)[1]).wait(0.001)
                except (TimeoutError, RuntimeError, ccr.Closed):
                    pass
    """)


def test_a_port_resurrected_by_a_finalizer_still_works():
    lines = run_script("""
        import gc

        class Resurrector:
            def __del__(self):
                global saved
                saved = self.port

        item = Resurrector()
        item.port = ccr.Port()
        item.port.post(item)
        del item
        gc.collect()
        saved.post("alive")
        print(saved.take_many(2)[1])
    """)
    assert lines == ["alive"]


def test_the_collector_can_traverse_ports_and_tasks_that_are_in_use():
    run_script("""
        import gc

        gc.freeze()  # Keeps each collection short.
        left, right = ccr.Port(capacity=100), ccr.Port(capacity=100)

        async def produce(port):
            while True:
                await port.send([port])

        async def consume():
            while True:
                await ccr.choice(ccr.join([left, right]), ccr.batch(left, 70), ccr.after(1))

        dispatcher = ccr.Dispatcher(3)
        tasks = [dispatcher.spawn(produce, port) for port in (left, right)]
        tasks += [dispatcher.spawn(consume) for _ in range(2)]
        for _ in range(40):
            gc.collect()
            gc.get_referents(left, right, *tasks)
            right.take()
        dispatcher.close(cancel=True)
    """)
