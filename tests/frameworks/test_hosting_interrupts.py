"""Ctrl-C while a boss or a service host is in use."""

import ast
import dis
import types
from pathlib import Path

import pytest
from support import TEST_TIMEOUT, build_script, run_python, run_script, wait_until

import ccrcore as ccr
from ccrcore.service import ServiceHost, operation, service

# Interrupts `use(subject)` at a random time, 300 times. Each time `end(subject)` must return.
INTERRUPT_SOURCE = """
    import faulthandler, random, signal

    def interrupt_repeatedly(create_subject, use, end):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(300):
            faulthandler.dump_traceback_later(%d, exit=True)
            subject = create_subject()
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
                while True:
                    use(subject)
            except KeyboardInterrupt:
                end(subject)
        print("ended")
""".replace("%d", str(TEST_TIMEOUT))


@pytest.mark.parametrize("options", ["", "priority=abs", "capacity=1"])
def test_a_boss_still_works_and_drains_after_an_interrupted_submit(options):
    program = f"""
    from ccrcore.workers import Boss, Worker

    class Echo(Worker):
        def handle(self, job):
            return job

    def end(boss):
        last = boss.submit(2)
        boss.stop()
        assert last.result(0) == 2

    interrupt_repeatedly(lambda: Boss([Echo(), Echo()], {options}), lambda x: x.submit(1), end)
    """
    process = run_python("-c", build_script(INTERRUPT_SOURCE + program))
    assert process.stdout == "ended\n"
    # An interrupt just as the job's promise is created drops that promise, which is reported.
    assert all(
        "unhandled failure" in x or "BrokenPromise" in x for x in process.stderr.splitlines()
    )


@pytest.mark.parametrize("instancing", ["per_call", "single"])
def test_a_host_still_closes_after_an_interrupted_call(instancing):
    program = f"""
    from ccrcore.service import ServiceHost, operation, service

    @service(instancing={instancing!r})
    class Echo:
        @operation
        def echo(self):
            pass

    def open_host():
        host = ServiceHost(Echo)
        host.open()
        return host

    interrupt_repeatedly(open_host, lambda host: host.client().echo(), ServiceHost.close)
    """
    assert run_script(INTERRUPT_SOURCE + program) == ["ended"]


def test_interrupting_the_close_of_one_instance_still_closes_the_others(pool):
    closed = []

    @service
    class InterruptedService:
        @operation
        def begin(self):
            pass

        def close(self):
            closed.append(self)
            if len(closed) == 1:
                raise KeyboardInterrupt

    host = ServiceHost(InterruptedService, dispatcher=pool)
    host.open()
    sessions = [host.session() for _ in range(3)]
    for session in sessions:
        session.client.begin().result(TEST_TIMEOUT)
    wait_until(lambda: host.stats()["calls"] == 0)
    with pytest.raises(KeyboardInterrupt):
        host.close()
    host.close(TEST_TIMEOUT)
    assert len(closed) == 3


def find_unguarded_loops(code, blocks):
    """Yields each function with a loop in `blocks` whose backward jump alone has no handler."""
    bytecode = dis.Bytecode(code)

    def is_guarded(offset):
        return any(entry.start <= offset < entry.end for entry in bytecode.exception_entries)

    inner_blocks = [block for block in blocks if block.lineno > code.co_firstlineno]
    for jump in bytecode:
        if (
            jump.opname == "JUMP_BACKWARD"
            and is_guarded(jump.argval)
            and not is_guarded(jump.offset)
        ):
            line = jump.positions.lineno or 0
            if any(block.lineno < line <= block.body[-1].end_lineno for block in inner_blocks):
                yield code.co_qualname
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from find_unguarded_loops(constant, blocks)


# These never run on the main thread, where signal handlers run.
BACKGROUND_FUNCTIONS = {"Consumer.run", "Schedule._run_spare_thread"}
# Skipping their cleanup leaves futures registered or uncancelled, but blocks no thread.
LOCK_FREE_FUNCTIONS = {"Future._wait_as_worker", "_results", "as_completed", "wait"}


@pytest.mark.parametrize(
    "pattern",
    [
        "*queue.py",
        "durable/**/*.py",
        "futures/*.py",
        "service/*.py",
        "testing/*.py",
        "workers/*.py",
    ],
)
def test_no_loop_lets_ctrl_c_skip_the_with_or_try_around_it(pattern):
    paths = list(Path(ccr.__file__).parent.glob(pattern))
    assert paths
    for path in paths:
        tree = ast.parse(path.read_text())
        blocks = [node for node in ast.walk(tree) if isinstance(node, ast.With | ast.Try)]
        function_names = set(find_unguarded_loops(compile(tree, path, "exec"), blocks))
        assert function_names <= BACKGROUND_FUNCTIONS | LOCK_FREE_FUNCTIONS, path
