"""The four kinds of waiter. Each driver starts a scenario's waits, triggers them and joins them."""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ccrcore as ccr


@dataclass
class Scenario:
    patterns: list[Any]  # one for each waiter
    # Completes every wait. Its argument lists the waiters' tasks, which run after it returns.
    trigger: Callable[[list[Any]], object]


def read_cpu_seconds() -> float:
    """Sleep so that the worker parks: Linux updates a thread's CPU time at a tick or a switch."""
    time.sleep(0.001)
    return time.process_time()


async def await_pattern(pattern: Any) -> None:
    await pattern


def _run_on_dispatcher(start: Callable[[Any], ccr.Task[Any]], scenario: Scenario) -> float:
    start_time = read_cpu_seconds()
    tasks = [start(pattern) for pattern in scenario.patterns]
    ccr.run(int)  # after this, the single worker has registered every wait
    ccr.run(scenario.trigger, tasks)
    for task in reversed(tasks):
        task.wait()
    seconds = read_cpu_seconds() - start_time
    for task in tasks:
        if task.status is ccr.TaskStatus.FAULTED:
            task.result()
    return seconds


def run_tasks(scenario: Scenario) -> float:
    return _run_on_dispatcher(lambda pattern: ccr.spawn(await_pattern, pattern), scenario)


def run_callbacks(scenario: Scenario) -> float:
    return _run_on_dispatcher(lambda pattern: ccr.activate(ccr.choice(pattern)), scenario)


def run_threads(scenario: Scenario) -> float:
    """Starting the threads is not timed."""
    started: ccr.Port[None] = ccr.Port()
    finished: ccr.Port[None] = ccr.Port()

    def wait_for_pattern(pattern: Any) -> None:
        arbiter = ccr.choice(pattern)
        started.post(None)
        arbiter.wait()
        finished.post(None)

    threads = [
        threading.Thread(target=wait_for_pattern, args=(pattern,), daemon=True)
        for pattern in scenario.patterns
    ]
    for thread in threads:
        thread.start()
        started.take()
    start_time = read_cpu_seconds()
    scenario.trigger([])
    ccr.batch(finished, len(threads)).wait()
    for thread in threads:
        thread.join()
    return read_cpu_seconds() - start_time


def run_asyncio_tasks(scenario: Scenario) -> float:
    async def run_scenario() -> float:
        start_time = read_cpu_seconds()
        tasks = [asyncio.create_task(await_pattern(pattern)) for pattern in scenario.patterns]
        await asyncio.sleep(0)
        scenario.trigger(tasks)
        await asyncio.wait(tasks)
        seconds = read_cpu_seconds() - start_time
        for task in tasks:
            if not task.cancelled():
                task.result()
        return seconds

    return asyncio.run(run_scenario())


DRIVERS = {
    "task": run_tasks,
    "callback": run_callbacks,
    "thread": run_threads,
    "asyncio": run_asyncio_tasks,
}
