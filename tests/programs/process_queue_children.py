"""Uses queues across processes, under `python -m ccrcore --processes`. Usage: START_METHOD."""

import asyncio
import concurrent.futures
import inspect
import multiprocessing
import multiprocessing.queues
import operator
import sys
import warnings
from multiprocessing import Queue as EarlyBoundQueue

from support import TEST_TIMEOUT, await_value

import ccrcore as ccr
from ccrcore._process_queue import InstalledJoinableQueue, InstalledQueue
from ccrcore.futures import InstalledProcessPoolExecutor
from ccrcore.multiprocessing import JoinableQueue, Queue

ITEMS = [1, ("a", [2.5, None]), {3}, b"x" * 1_000_000]


class LabelledQueue(Queue):
    def __getstate__(self):
        return super().__getstate__(), self.label

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.label = state[1]


class PipeQueue(multiprocessing.queues.Queue):
    pass


def echo_items(requests, replies):
    replies.put((replies.label, type(requests).__name__))
    while (item := ccr.choice(requests, ccr.after(TEST_TIMEOUT)).wait()[1]) is not None:
        replies.put(item)
        requests.task_done()


def use_connection(queue):
    with queue.get(timeout=TEST_TIMEOUT) as connection:
        connection.send("through the pipe")


def report_classes(reports, depth):
    context = multiprocessing.get_context()
    for factory in (multiprocessing.Queue, EarlyBoundQueue, context.Queue):
        assert type(factory()) is InstalledQueue
    assert type(context.JoinableQueue(1)) is InstalledJoinableQueue
    assert concurrent.futures.ProcessPoolExecutor is InstalledProcessPoolExecutor
    reports.put(depth)
    if depth < 2:
        run_child(report_classes, reports, depth + 1)


def start_child(target, *args):
    child = multiprocessing.Process(target=target, args=args)
    child.start()
    return child


def join_child(child):
    child.join(TEST_TIMEOUT)
    assert child.exitcode == 0, child


def run_child(target, *args):
    join_child(start_child(target, *args))


def check_echo():
    requests, replies = JoinableQueue(2), LabelledQueue()
    replies.label = "replies"
    child = start_child(echo_items, requests, replies)
    assert asyncio.run(await_value(replies)) == ("replies", "JoinableQueue")
    for item in ITEMS:
        requests.put(item)
    requests.join()
    requests.put(None)
    join_child(child)
    assert [replies.get_nowait() for _ in ITEMS] == ITEMS  # they outlive their producer


def check_connection():
    queue, (parent_end, child_end) = Queue(), multiprocessing.Pipe()
    with parent_end, child_end:
        queue.put(child_end)
        run_child(use_connection, queue)
        assert parent_end.recv() == "through the pipe"


def check_installation():
    reports = multiprocessing.Queue()
    assert not inspect.isawaitable(reports)
    report_classes(reports, 0)
    assert [reports.get_nowait() for _ in range(3)] == [0, 1, 2]


def check_standard_classes():
    queue = PipeQueue(ctx=multiprocessing.get_context())
    queue.put(1)
    assert queue._reader.poll(TEST_TIMEOUT)
    queue.close()
    queue.join_thread()
    with multiprocessing.Pool(1) as pool:
        assert pool.map(operator.neg, [1, 2]) == [-1, -2]
    for executor_class in (InstalledProcessPoolExecutor.__base__, InstalledProcessPoolExecutor):
        with executor_class(1) as executor:
            assert executor.submit(operator.neg, 1).result(TEST_TIMEOUT) == -1


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    multiprocessing.set_start_method(sys.argv[1])
    check_echo()
    check_connection()
    check_installation()
    check_standard_classes()
