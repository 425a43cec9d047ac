"""Closing and exit end although timers or daemon threads still post, and drop no ready item."""

import asyncio
import gc
import threading
import time

import pytest
from support import TEST_TIMEOUT, build_script, drain, make_port, run_python, run_script, wait_until

import ccrcore as ccr

PRELUDE = """
import threading, time

ticks, first_tick = ccr.Port(1, overflow="drop_oldest"), ccr.Port()

def post_forever():
    while True:
        ticks.post(None)
        time.sleep(0.001)

def work(_):
    first_tick.try_post(None)
    time.sleep(0.01)

async def sleep(_):
    first_tick.try_post(None)
    await ccr.sleep(0.01)

def activate_again(tick):
    ccr.activate(ccr.receive(ticks, lambda tick: activate_again(work(tick))))

def forward(port):
    return ccr.receive(ticks, port.try_post, persist=True)

def listen(port, handler):
    ccr.activate(ccr.receive(port, handler, persist=True))
    return port
"""
SOURCES = {
    "timer": "ccr.post_every(ticks, 0.001)",
    "timer on another dispatcher": "ccr.Dispatcher(1).spawn(ccr.post_every, ticks, 0.001)",
    "daemon thread": "threading.Thread(target=post_forever, daemon=True).start()",
}
CONSUMERS = {
    "slow handler": "listen(ticks, work)",
    "sleeping handler": "listen(ticks, sleep)",
    "task for each item": "listen(ticks, lambda tick: ccr.spawn(sleep, tick))",
    "slow next stage": "listen(ticks, listen(ccr.Port(4), work).send)",
    "one-shot chain": "activate_again(None)",
    "other dispatcher": "ccr.Dispatcher(1).activate(forward(listen(ccr.Port(4), work)))",
    "interleave": "ccr.activate(ccr.interleave(concurrent=ccr.receive(ticks, sleep)))",
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("last_statement", ["ccr.default_dispatcher().close()", "pass"])
def test_the_program_ends(source, consumer, last_statement):
    run_script(
        "\n".join(
            [PRELUDE, CONSUMERS[consumer], SOURCES[source], "first_tick.take()", last_statement]
        )
    )


def test_exit_cancels_a_task_that_a_daemon_thread_keeps_busy():
    consumer = "ccr.spawn(lambda: [work(tick) for tick in ticks])"
    run_script("\n".join([PRELUDE, consumer, SOURCES["daemon thread"], "first_tick.take()"]))


def test_closing_handles_every_earlier_item_of_a_port_that_a_timer_feeds():
    port, handled = make_port(*range(30)), []
    with ccr.Dispatcher(2):
        ccr.post_every(port, 0.001, "tick")
        ccr.activate(
            ccr.receive(port, lambda n: (time.sleep(0.003), handled.append(n)), persist=True)
        )
    assert handled[:30] == list(range(30))


def post_from_thread(post_all):
    thread = threading.Thread(target=post_all, daemon=True)
    thread.start()
    thread.join()


async def post_from_loop(post_all):
    await asyncio.sleep(0.02)
    post_all()


FINITE_PRODUCERS = {
    "joined thread": lambda post: ccr.spawn(lambda: (time.sleep(0.02), post_from_thread(post))),
    "I/O loop": lambda post: ccr.io.submit(post_from_loop(post)),
}


@pytest.mark.parametrize("producer", FINITE_PRODUCERS)
def test_closing_handles_what_a_daemon_thread_posts_for_a_task(producer):
    port, handled = ccr.Port(), []
    with ccr.Dispatcher(2):
        handler = lambda number: (time.sleep(0.002), handled.append(number))  # noqa: E731
        ccr.activate(ccr.receive(port, handler, persist=True))
        FINITE_PRODUCERS[producer](lambda: list(map(port.post, range(50))))
    assert handled == list(range(50))


def test_closing_ends_although_a_tick_handler_asks_a_server_that_a_timer_overloads():
    run_script(f"""{PRELUDE}
server = listen(ccr.Port(20), work)
ccr.post_every(server, 0.001)
listen(ticks, lambda tick: server.ask(tick).result())
ccr.post_every(ticks, 0.001)
first_tick.take()
ccr.default_dispatcher().close()
""")


@pytest.mark.parametrize("style", ["waiting", "running"])
def test_a_timers_handler_keeps_running_while_a_task_needs_it(style):
    ticks, handled = ccr.Port(1), ccr.Port()
    with ccr.Dispatcher(2):
        ccr.post_every(ticks, 0.001)
        ccr.activate(ccr.receive(ticks, lambda _: handled.post(time.sleep(0.003)), persist=True))
        if style == "waiting":
            task = ccr.spawn(ccr.batch(handled, 40).wait)
        else:
            task = ccr.spawn(wait_until, lambda: len(handled) >= 40)
    assert task.exception(0) is None


def test_a_simulation_closes_although_a_timer_is_faster_than_its_handler():
    ticks = ccr.Port(1)
    with ccr.testing.Simulation() as simulation:
        ccr.post_every(ticks, 1)
        ccr.activate(ccr.receive(ticks, lambda _: ccr.sleep(3), persist=True))
        ccr.sleep(10).wait()
    assert simulation.now < 30


READY_ITEMS = {
    "within": "ccr.activate(ccr.batch(port, 99, print_each, within=99, persist=True))",
    "max_rate": "limited_queue.activate(ccr.receive(port, print, persist=True))",
    "sleeping handler": "listen(port, print_later)",
    "I/O in the handler": "listen(port, lambda n: ccr.io.blocking(print, n).result())",
    "two stages": "listen(port, listen(ccr.Port(), print_later).send)",
}
PRINTERS = """
port, limited_queue = ccr.Port(), ccr.DispatcherQueue("limited", max_rate=50)

def print_each(numbers):
    print(*numbers, sep="\\n")

async def print_later(number):
    await ccr.sleep(0.005)
    print(number)
"""


@pytest.mark.parametrize("consumer", READY_ITEMS)
@pytest.mark.parametrize("last_statement", ["ccr.default_dispatcher().close()", "pass"])
def test_closing_and_exit_handle_the_same_ready_items(consumer, last_statement):
    lines = [PRELUDE, PRINTERS, READY_ITEMS[consumer], "list(map(port.post, range(20)))"]
    assert run_script("\n".join([*lines, last_statement])) == [str(number) for number in range(20)]


def test_exit_abandons_a_handler_that_posts_to_itself_and_logs_it():
    source = f"""{PRELUDE}
ccr.dispatcher._exit.HANDLER_STALL_SECONDS = 0.1
listen(ticks, lambda _: ccr.after(0.001, lambda: ticks.post(None))).post(None)
"""
    assert "made no progress" in run_python("-c", build_script(source)).stderr


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_ready_work_finishes_in_a_multiprocessing_child(method, tmp_path):
    program = tmp_path / "program.py"
    source = f"""
        import multiprocessing, time

        def spawn_task():
            ccr.spawn(lambda: (time.sleep(0.05), print("finished", flush=True)))

        if __name__ == "__main__":
            process = multiprocessing.get_context({method!r}).Process(target=spawn_task)
            process.start()
            process.join()
    """
    program.write_text(build_script(source))
    assert run_python(program).stdout == "finished\n"


def test_dispatchers_and_io_work_in_a_thread_that_outlives_the_main_thread():
    lines = run_script("""
        import asyncio, threading

        def run_late():
            threading.main_thread().join()
            with ccr.Dispatcher(2):
                print(ccr.run(abs, -1), ccr.io.blocking(abs, -2).result())
                print(ccr.io.submit(asyncio.sleep(0, 3)).result())
                print(ccr.io.submit(asyncio.to_thread(abs, -4)).result())

        threading.Thread(target=run_late).start()
    """)
    assert lines == ["1 2", "3", "4"]


@pytest.mark.parametrize("priority", [None, 19])
def test_an_unreferenced_dispatcher_finishes_its_work_and_ends_its_threads(priority):
    port, results = ccr.Port(), ccr.Port()
    ccr.Dispatcher(2, "dropped", priority=priority).activate(ccr.receive(port, results.post))
    gc.collect()
    port.post("item")
    assert results.take(TEST_TIMEOUT) == "item"
    wait_until(lambda: not any(each.name.startswith("dropped") for each in threading.enumerate()))


@pytest.mark.parametrize("is_closed_first", [False, True])
def test_an_ask_in_a_closed_port_fails_once_its_last_arbiter_has_stopped(
    dispatcher, is_closed_first
):
    port = ccr.Port()
    stages = [dispatcher.activate(ccr.receive(port, when=callable, persist=True))]
    stages.append(dispatcher.activate(ccr.interleave(exclusive=ccr.join([port, ccr.Port()]))))
    stages.append(dispatcher.activate(ccr.join([port, ccr.Port()], persist=True)))
    reply = port.ask("request")
    steps = [lambda stage=stage: (stage.stop(), stage.wait(TEST_TIMEOUT)) for stage in stages]
    for step in [port.close, *steps] if is_closed_first else [*steps, port.close]:
        assert not reply.done()
        step()
    assert isinstance(reply.exception(TEST_TIMEOUT), ccr.Dropped)
    assert drain(port) == ["request"]


def test_an_ask_is_not_dropped_if_a_task_has_read_its_port_since_the_arbiter_stopped(dispatcher):
    port = ccr.Port()
    stage = dispatcher.activate(ccr.receive(port, persist=True))
    stage.stop()
    stage.wait(TEST_TIMEOUT)
    replies = [port.ask(-1), port.ask(-2)]
    ccr.receive(port, abs).wait()
    port.close()
    ccr.receive(port, abs).wait()
    assert [reply.result(0) for reply in replies] == [1, 2]


def test_an_ask_is_dropped_after_a_one_shot_has_stopped(dispatcher):
    port = ccr.Port()
    activation = dispatcher.activate(ccr.receive(port))
    activation.stop()
    activation.wait(TEST_TIMEOUT)
    reply = port.ask("request")
    port.close()
    assert isinstance(reply.exception(0), ccr.Dropped)
