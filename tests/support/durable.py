"""Fixtures for the tests of durable queues."""

import contextlib
import json
import subprocess
import textwrap
from typing import NamedTuple

import pytest

from ccrcore.durable import Counts, DurableQueue, RetryPolicy
from support import TEST_TIMEOUT, build_child_environment, build_python_command, wait_until


class Location(NamedTuple):
    """The address of a test's queues, and JSON-serializable options for each DurableQueue."""

    address: str
    options: dict


def make_file_location(tmp_path):
    return Location(str(tmp_path / "queues.db"), {})


@contextlib.contextmanager
def create_queue_opener(location):
    with contextlib.ExitStack() as stack:

        def open_queue(name="jobs", **settings):
            queue = DurableQueue(location.address, name, **location.options, **settings)
            return stack.enter_context(queue)

        yield open_queue


_PRELUDE = """
import functools, json, os, signal, sys
import ccrcore as ccr
from ccrcore.durable import *
def open_queue(name="jobs", **settings):
    return DurableQueue(sys.argv[1], name, **json.loads(sys.argv[2]), **settings)
def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)
print = functools.partial(print, flush=True)
"""


def build_child_command(location, source):
    """Returns a command that runs `source` with `open_queue` and `kill_self` defined."""
    program = _PRELUDE + textwrap.dedent(source)
    return build_python_command("-c", program, location.address, json.dumps(location.options))


@contextlib.contextmanager
def start_child(location, source):
    with subprocess.Popen(
        build_child_command(location, source),
        env=build_child_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_child(location, source, status=0):
    with start_child(location, source) as process:
        output, _ = process.communicate(timeout=2 * TEST_TIMEOUT)
        assert process.returncode == status
        return output.splitlines()


def make_retry_policy(count, on_poison="move"):
    return RetryPolicy(retries=count - 1, cycles=0, on_poison=on_poison, backoff=0)


def consume(queue, count=1):
    bodies = []
    for _ in range(count):
        with queue.receive(TEST_TIMEOUT) as message:
            bodies.append(message.body)
    return bodies


def fail_next(queue):
    with pytest.raises(ZeroDivisionError), queue.receive(TEST_TIMEOUT) as message:
        raise ZeroDivisionError("on purpose")
    return message


def assert_counts(queue, **expected):
    """Waits, because a broker's counts may lag."""
    try:
        wait_until(lambda: queue.counts() == Counts(**expected))
    except AssertionError:
        assert queue.counts() == Counts(**expected)


def execute_sql(queue, statement, *values):
    return queue.transact(lambda db: db.execute(statement, values).fetchall())
