"""Process queues with real child processes."""

import os

import pytest
from support import TESTS, run_program, run_python, run_script
from support.cpython_suite import require_cpython_module

START_METHODS = ("fork", "forkserver", "spawn")


@pytest.mark.parametrize("start_method", START_METHODS)
def test_queues_and_their_installation_reach_children(start_method):
    program = TESTS / "programs" / "process_queue_children.py"
    assert run_python("-m", "ccrcore", "--processes", program, start_method).stderr == ""


@pytest.mark.parametrize("start_method", START_METHODS)
def test_the_queue_tests_of_cpython_pass(start_method):
    require_cpython_module("test._test_multiprocessing")
    assert run_program("cpython_process_queues", start_method).stdout.count("passed") >= 9


def test_killed_processes_block_nobody_and_leave_no_shared_memory():
    """For the full test, run the program with `--kills 1000`."""
    names = set(os.listdir("/dev/shm"))
    assert run_program("process_queue_kills").stdout.count("puts") == 4
    # Programs that run beside this test may create POSIX semaphores.
    assert {name for name in os.listdir("/dev/shm") if not name.startswith("sem.")} <= names


def test_install_replaces_process_queues_only_on_request():
    lines = run_script("""
        import multiprocessing

        context = multiprocessing.get_context("spawn")
        ccr.install()
        earlier_queue = context.Queue()
        for _ in range(2):
            ccr.install(processes=True)
        print(type(earlier_queue).__module__, type(context.Queue()).__module__)
        child = context.Process(target=earlier_queue.put, args=["from the child"])
        child.start()
        print(earlier_queue.get(timeout=20))
        child.join()
    """)
    assert lines == ["multiprocessing.queues ccrcore._process_queue", "from the child"]


def test_a_forked_child_has_an_open_queue_and_its_own_watcher():
    run_script("""
        import os
        import warnings
        from support import TEST_TIMEOUT, start_blocked_call

        warnings.simplefilter("ignore", DeprecationWarning)
        queue = ccr.multiprocessing.Queue()
        parent_wait = start_blocked_call(ccr.choice(queue).wait)
        queue.close()
        if (pid := os.fork()) == 0:
            child_wait = start_blocked_call(ccr.choice(queue).wait)
            queue.put(1)
            queue.put(1)
            os._exit(child_wait.result() != (0, 1))
        assert parent_wait.result() == (0, 1)
        assert os.waitpid(pid, 0)[1] == 0
    """)


def test_ctrl_c_interrupts_every_wait():
    run_script("""
        import asyncio
        import os
        import signal
        import threading
        from support import LONG_TIMEOUT, ThreadCall, await_value, wait_until_blocked

        def send_interrupt():
            is_armed.wait()
            wait_until_blocked(threading.main_thread())
            os.kill(os.getpid(), signal.SIGINT)

        def get_in_scope():
            with ccr.timeout(LONG_TIMEOUT):
                empty.get()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        empty, full = ccr.multiprocessing.Queue(), ccr.multiprocessing.JoinableQueue(1)
        full.put(0)
        for call in (
            empty.get,
            lambda: empty.get(timeout=LONG_TIMEOUT),
            lambda: full.put(1),
            full.join,
            get_in_scope,
            lambda: ccr.choice(empty).wait(),
            lambda: asyncio.run(await_value(empty)),
        ):
            is_armed = threading.Event()
            sender = ThreadCall(send_interrupt)
            try:
                is_armed.set()
                call()
            except KeyboardInterrupt:
                sender.result()
            else:
                raise AssertionError(f"{call} returned")
        empty.put(2)
        assert (empty.get_nowait(), full.get_nowait(), full.qsize()) == (2, 0, 0)
    """)


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_FSIZE"])
def test_exhausted_memory_fails_only_that_call(limit):
    source = """
        import contextlib
        import resource
        import sys

        @contextlib.contextmanager
        def expect_exhaustion():
            limit = getattr(resource, sys.argv[1])
            previous = resource.getrlimit(limit)
            resource.setrlimit(limit, (1 << 20, previous[1]))
            try:
                yield
            except MemoryError, OSError:
                pass
            else:
                raise AssertionError("the call succeeded")
            finally:
                resource.setrlimit(limit, previous)

        queue, item = ccr.multiprocessing.Queue(), b"x" * 50_000_000
        queue.put("first")
        with expect_exhaustion():
            queue.put(item)
        queue.put(item)
        assert (queue.get(), queue.get(), queue.qsize()) == ("first", item, 0)
    """
    run_script(source, limit)


def test_exhausted_descriptors_raise_and_freed_queues_return_theirs():
    lines = run_script("""
        import errno
        import resource
        from ccrcore.multiprocessing import Queue

        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for _ in range(2):
            queues = []
            try:
                while True:
                    queues.append(Queue())
            except OSError as error:
                print(errno.errorcode[error.errno], len(queues) > 50)
    """)
    assert lines == ["EMFILE True"] * 2


def test_a_stopped_producer_does_not_make_an_unbounded_queue_full():
    run_script("""
        import os
        import signal
        import warnings
        from support import ThreadCall

        warnings.simplefilter("ignore", DeprecationWarning)
        queue, item = ccr.multiprocessing.Queue(), b"x" * 20_000_000
        if (pid := os.fork()) == 0:
            while True:  # nearly all of this loop runs under a lock
                queue.put(item)
                queue.get()
        try:
            for _ in range(5):
                os.kill(pid, signal.SIGSTOP)
                call = ThreadCall(queue.put_nowait, 1)
                call.thread.join(0.05)
                os.kill(pid, signal.SIGCONT)
                assert call.result() is None
        finally:
            os.kill(pid, signal.SIGKILL)
    """)
