"""Time jobs for an idle worker, with and without 100,000 jobs queued for a blocked worker."""

from statistics import median
from threading import Event

from bench.harness.meter import Meter
from bench.harness.workload import Workload, sum_range

BACKLOG_SIZE = 100_000
JOBS_PER_SAMPLE = 500

workload = Workload(
    "Boss with a backlog of another kind, time as % of that with none",
    size=20_000,
    expected_result=sum_range,
    limit=120,
    unit="%",
)


@workload.add_implementation("ccrcore")
def run_with_bosses(size: int, meter: Meter) -> int:
    from ccrcore.workers import Boss, Worker

    class EchoWorker(Worker):
        def can_handle(self, job: object) -> bool:
            return isinstance(job, int)

        def handle(self, job: int) -> int:
            return job

    class BlockedWorker(Worker):
        def can_handle(self, job: object) -> bool:
            return isinstance(job, Event)

        def handle(self, job: Event) -> None:
            job.wait()

    release, total = Event(), 0
    with (
        Boss([EchoWorker(), BlockedWorker()]) as baseline,
        Boss([EchoWorker(), BlockedWorker()]) as backlogged,
    ):
        times: dict[Boss, list[float]] = {baseline: [], backlogged: []}
        try:
            for boss in [baseline] + [backlogged] * (1 + BACKLOG_SIZE):
                boss.submit(release)
            # Alternate the bosses, because thread placement by the OS dominates the difference.
            for first in range(0, size, JOBS_PER_SAMPLE):
                jobs = range(first, min(size, first + JOBS_PER_SAMPLE))
                for boss, samples in times.items():
                    with meter.measure_time(len(jobs)):
                        tasks = [boss.submit(job) for job in jobs]
                        subtotal = sum(task.result() for task in tasks)
                    samples.append(meter.measurement or 0)
                total += subtotal
        finally:
            release.set()
    meter.measurement = 100 * median(times[backlogged]) / median(times[baseline])
    return total
