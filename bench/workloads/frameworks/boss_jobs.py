"""One thread submits small jobs to two workers, and collects every result.

The pool with a result queue has weaker guarantees: jobs have no futures, and an exception
terminates the worker.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range

WORKER_COUNT = 2

workload = Workload(
    "Boss and workers, per job",
    size=50_000,
    expected_result=sum_range,
    speedup=Speedup(5, 5),
    has_tenfold_row=True,
    uses_workers=False,
    busy_size=20_000,
)


@workload.add_implementation("ccrcore")
def run_with_boss(size: int, meter: Meter) -> int:
    from ccrcore.workers import Boss, Worker

    class Echo(Worker):
        def handle(self, job: int) -> int:
            return job

    with Boss([Echo() for _ in range(WORKER_COUNT)]) as boss, meter.measure_time(size):
        tasks = [boss.submit(job) for job in range(size)]
        return sum(task.result() for task in tasks)


def echo(job: int) -> int:
    return job


@contextmanager
def run_worker_threads(
    run_worker: Callable[[], None], put: Callable[[None], None]
) -> Iterator[None]:
    threads = [Thread(target=run_worker) for _ in range(WORKER_COUNT)]
    for thread in threads:
        thread.start()
    yield
    for _ in threads:
        put(None)
    for thread in threads:
        thread.join()


@workload.add_implementation("threading", idiom="Queue+Future", like_for_like=True)
def run_with_futures(size: int, meter: Meter) -> int:
    from concurrent.futures import Future
    from queue import Queue

    jobs: Queue[tuple[int, Future[int]] | None] = Queue()

    def run_worker() -> None:
        while (entry := jobs.get()) is not None:
            entry[1].set_result(echo(entry[0]))

    def submit(job: int) -> Future[int]:
        future: Future[int] = Future()
        jobs.put((job, future))
        return future

    with run_worker_threads(run_worker, jobs.put), meter.measure_time(size):
        futures = [submit(job) for job in range(size)]
        return sum(future.result() for future in futures)


@workload.add_implementation("threading", idiom="Queue+Queue")
def run_with_result_queue(size: int, meter: Meter) -> int:
    from queue import Queue

    jobs: Queue[int | None] = Queue()
    results: Queue[int] = Queue()

    def run_worker() -> None:
        while (job := jobs.get()) is not None:
            results.put(echo(job))

    with run_worker_threads(run_worker, jobs.put), meter.measure_time(size):
        for job in range(size):
            jobs.put(job)
        return sum(results.get() for _ in range(size))
