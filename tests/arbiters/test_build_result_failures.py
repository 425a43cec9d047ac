"""Failures after an arbiter has taken its items, while it builds the handler's arguments."""

import pytest
from support import TEST_TIMEOUT, run_script

import ccrcore as ccr
import ccrcore.queue


@pytest.mark.parametrize(
    "arbiter",
    [
        "ccr.batch(port, 30, lambda items: handle(items[0]), persist=True)",
        "ccr.join([port] * 30, handle_30, persist=True)",
    ],
    ids=["batch", "join"],
)
@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_persistent_arbiter_keeps_its_items_until_allocation_succeeds(arbiter, concurrency):
    pytest.importorskip("_testcapi")
    arbiter = arbiter.replace("persist", f"concurrency={concurrency}, persist")
    run_script(f"""
        import _testcapi, threading, traceback
        from support import wait_until_blocked

        # Injected failures are process-wide, so handlers do not allocate and this thread blocks.
        def handle(first):
            first_items[first // 30] = first
            if first == 0:
                inject_failure(success_count, success_count + 1)
            elif first == 30:
                _testcapi.remove_mem_hooks()

        parameters = ", ".join(f"item{{index}}" for index in range(30))
        handle_30 = eval(f"lambda {{parameters}}: handle(item0)")
        inject_failure = _testcapi.set_nomemory
        for success_count in range(4):
            port, first_items, ended = ccr.Port(), [None] * 3, threading.Event()
            errors = []
            with ccr.Dispatcher(1, on_error=errors.append):
                task = ccr.activate({arbiter})
                task.add_done_callback(lambda _: ended.set())
                def post_items():
                    wait_until_blocked(threading.main_thread())
                    for item in range(90):
                        port.post(item)
                    port.close()
                ccr.spawn(post_items)
                assert ended.wait({TEST_TIMEOUT})
            # Without a GIL, a call with many arguments allocates, so the handler itself can fail.
            frame_names = [traceback.extract_tb(error.__traceback__)[-1].name for error in errors]
            assert all(name.endswith("call_handler") for name in frame_names), frame_names
            assert first_items == [0, None if errors else 30, 60], (success_count, first_items)
    """)


@pytest.mark.parametrize("failing_batch_index", [0, 1])
def test_a_persistent_arbiter_survives_items_that_cannot_be_compared(
    dispatcher, errors, failing_batch_index
):
    class Item(int):
        pending_failures = 0

        def __lt__(self, other):
            if Item.pending_failures:
                Item.pending_failures -= 1
                raise TypeError("injected comparison failure")
            return int(self) < int(other)

    def handle(items):
        seen.append(items)
        Item.pending_failures = int(len(seen) == failing_batch_index)

    items, seen = ccr.queue.PriorityQueue(), []
    for number in range(8):
        items.put(Item(number))
    items.shutdown()
    Item.pending_failures = int(failing_batch_index == 0)
    task = dispatcher.activate(ccr.batch(items, 2, handle, persist=True))
    assert task.result(TEST_TIMEOUT) is None
    assert isinstance(errors.take(TEST_TIMEOUT), TypeError)
    assert len(seen) == 3


@pytest.mark.parametrize("wait_mode", ["persistent", "callback", "thread"])
def test_an_ask_fails_with_the_join_that_took_it(dispatcher, errors, wait_mode):
    class Item(int):
        should_fail = False

        def __lt__(self, other):
            if Item.should_fail:
                Item.should_fail = False
                raise TypeError("injected comparison failure")
            return int(self) < int(other)

    requests, items, others = ccr.Port(), ccr.queue.PriorityQueue(), ccr.Port()
    for number in range(5):
        items.put(Item(number))
    sources = [requests, items, others]  # one ask is unwrapped before the failure, one is not
    arbiter = ccr.join(sources, lambda request, *_: request, persist=wait_mode == "persistent")
    Item.should_fail = True
    reply, other_reply = requests.ask("first"), others.ask(None)
    if wait_mode == "thread":
        with pytest.raises(TypeError):
            arbiter.wait(TEST_TIMEOUT)
    else:
        task = dispatcher.activate(arbiter)
    assert isinstance(reply.exception(TEST_TIMEOUT), TypeError)
    assert other_reply.exception(TEST_TIMEOUT) is reply.exception()
    if wait_mode == "persistent":
        others.post(None)
        assert errors.take(TEST_TIMEOUT) is reply.exception()
        assert requests.ask("second").result(TEST_TIMEOUT) == "second"
    elif wait_mode == "callback":
        assert task.exception(TEST_TIMEOUT) is reply.exception()
