"""Each of CPython's allocations fails in turn while taken items are being delivered."""

import subprocess
import sys

import pytest
from support import run_script

pytest.importorskip("_testcapi")

# Values: (code that fills the ports, a wait for all the items). Sizes exceed CPython's caches.
WAITS = {
    "take": ("a.post(large_int)", "a"),
    "batch": ("fill(a, 30)", "ccr.batch(a, 30)"),
    "join": ("fill(a, 29); b.post(large_int)", "ccr.join([a] * 29 + [b])"),
    "gather": ("fill(a, 3); fill(b, 3)", "ccr.gather([a, b], 6)"),
    "choice": ("a.post(large_int)", "ccr.choice(*[b] * 300, a)"),
    "nested choice": ("fill(a, 2)", "ccr.choice(b, ccr.choice(ccr.batch(a, 2), ccr.after(99)))"),
    "ask": ("replies.append(a.ask(large_int))", "a"),
    "asks": ("replies += [a.ask(large_int), b.ask(large_int)]", "ccr.join([a, b])"),
    "causality": ("with ccr.causality(ccr.Port()): a.post(large_int)", "ccr.receive(a, abs)"),
    "word": ("words.post(large_int)", "words"),
    "words": ("fill(words, 30)", "ccr.batch(words, 30)"),
    "filtered word": ("words.post(large_int)", "ccr.receive(words, when=bool)"),
}

# Allocation failures are process-wide, so the program has only one thread.
PROGRAM = """
    import _testcapi, gc, itertools
    import ccrcore.native

    large_int, a, b, words, replies = 10**9, ccr.Port(), ccr.Port(), ccr.native.WordPort(), []

    def fill(port, count):
        for _ in range(count):
            port.post(large_int)

    def refill():
        global replies
        {fill}

    def count_items():
        return len(a) + len(b) + len(words)

    def wait_blocking(waitable):
        wait = waitable.take if isinstance(waitable, ccr.Port) else waitable.wait
        fail_allocations(success_count, success_count + failure_count)
        received[0] = wait()

    def await_value(waitable):
        async def take():
            fail_allocations(success_count, success_count + failure_count)
            received[0] = await waitable
            restore_allocator()

        for _ in take().__await__():  # the await may yield once, for fairness
            pass

    fail_allocations, restore_allocator = _testcapi.set_nomemory, _testcapi.remove_mem_hooks
    for wait_mode, failure_count in itertools.product([wait_blocking, await_value], [1, 3]):
        refill()
        posted, expected = count_items(), ccr.choice({wait}).wait()[1]
        for success_count in range(30):
            if not count_items():
                refill()
            waitable, received = {wait}, [None]
            gc.collect()  # which empties the free lists
            try:
                wait_mode(waitable)
            except MemoryError:
                pass
            finally:
                restore_allocator()
            outcome = (received[0], count_items())
            assert outcome in [(expected, 0), (None, posted)], (wait_mode, success_count, outcome)
        assert received[0] == expected, "the wait makes more than 30 allocations"
    assert all(reply.done() for reply in replies)
"""


# CPython 3.14t crashes without ccrcore if the allocation of a list fails.
LIST_ALLOCATION = "'a'.split('b')"
REQUIRED_ALLOCATIONS = dict.fromkeys(["batch", "gather", "nested choice", "words"], LIST_ALLOCATION)


def skip_if_python_crashes(statement):
    source = f"""if True:
        import _testcapi, gc

        def run_statement():
            _testcapi.set_nomemory(success_count, success_count + 3)
            {statement}

        for success_count in range(9):
            # Leaves freed memory with nonzero contents.
            [(success_count,) * size for size in range(9) for _ in range(99)]
            gc.collect()
            try:
                run_statement()
            except MemoryError:
                pass
            _testcapi.remove_mem_hooks()
    """
    if subprocess.run([sys.executable, "-c", source], capture_output=True).returncode < 0:
        pytest.skip(f"this Python crashes without ccrcore, at {statement}")


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_delivers_its_items_or_leaves_them_in_the_ports(wait):
    if wait in REQUIRED_ALLOCATIONS:
        skip_if_python_crashes(REQUIRED_ALLOCATIONS[wait])
    run_script(PROGRAM.format(fill=WAITS[wait][0], wait=WAITS[wait][1]))


def test_take_many_delivers_its_items_or_leaves_them_in_the_port():
    skip_if_python_crashes(LIST_ALLOCATION)
    run_script("""
        import _testcapi, gc

        port, received = ccr.Port(), [None]
        for success_count in range(10):
            received[0] = None
            while len(port) < 30:
                port.post("item")
            gc.collect()
            _testcapi.set_nomemory(success_count, success_count + 2)
            try:
                received[0] = port.take_many(99)
            except MemoryError:
                pass
            _testcapi.remove_mem_hooks()
            assert (received[0], len(port)) in [(["item"] * 30, 0), (None, 30)], success_count
        assert received[0]
    """)


def test_a_failed_task_ends_and_runs_its_callbacks_whichever_allocation_fails():
    run_script("""
        import _testcapi, gc

        def record_call(task):
            called[0] = task  # which allocates nothing

        def fail(promise, error):
            _testcapi.set_nomemory(success_count, success_count + 1)
            try:
                promise.set_exception(error)
            except MemoryError:
                assert not promise.task.done()
                promise.set_exception(error)
            finally:
                _testcapi.remove_mem_hooks()

        for success_count in range(20):
            promise, error, called = ccr.Promise(), LookupError(), {}.fromkeys([0])
            promise.task.add_done_callback(record_call)
            gc.collect()
            fail(promise, error)
            assert promise.task.exception(0) is error, success_count
            assert called[0] is promise.task, success_count
    """)
