"""Build and free a chain of 100,000 objects that each reference the previous one. Usage: LINK."""

import gc
import sys
import warnings
import weakref

from support import WeakrefTarget, assert_freed, await_value, do_nothing, make_port

import ccrcore as ccr

LENGTH = 100_000


def make_completed_task(value):
    promise = ccr.Promise()
    promise.set_result(value)
    return promise.task


def build_chain(link, end):
    for _ in range(LENGTH):
        end = link(end)
    return end


def build_wait_chain(target):
    first = ccr.Promise()
    last = build_chain(lambda task: ccr.spawn(await_value, task), first.task)
    ccr.run(do_nothing)
    first.set_result(target)
    assert last.result() is target


def build_callback_chain(target):
    def link(previous):
        task = ccr.Task(do_nothing)
        task.add_done_callback([previous].append)
        return task

    build_chain(link, target)


def main(link):
    build = {
        "port": lambda target: build_chain(make_port, target),
        "promise": lambda target: build_chain(make_completed_task, target),
        "unstarted": lambda target: build_chain(
            lambda previous: ccr.Task(do_nothing, previous), target
        ),
        "send": lambda target: build_chain(ccr.Port().send, target),
        "waiting": build_wait_chain,
        "callback": build_callback_chain,
    }[link]
    target = WeakrefTarget()
    reference = weakref.ref(target)
    with ccr.Dispatcher(1):
        build(target)
    del target
    assert_freed(reference)


warnings.simplefilter("ignore", RuntimeWarning)  # The sends are never used.
gc.disable()  # Only to save time.
main(sys.argv[1])
