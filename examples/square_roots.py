"""A boss splits a list of numbers among workers, of which only one handles negative numbers."""

import cmath
import math

from ccrcore.workers import Boss, NoWorker, Worker


class RealRoots(Worker):
    def can_handle(self, job: object) -> bool:
        return isinstance(job, int | float) and job >= 0

    def handle(self, job: float) -> float:
        return math.sqrt(job)


class ComplexRoots(Worker):
    def can_handle(self, job: object) -> bool:
        return isinstance(job, int | float) and job < 0

    def handle(self, job: float) -> complex:
        return cmath.sqrt(job)


def split_job(job: object) -> list[float] | None:
    return job if isinstance(job, list) else None


def main() -> None:
    with Boss([RealRoots(), RealRoots()], split=split_job) as boss:
        print(boss.submit([1, 4, 9, 16]).result())
        try:
            boss.submit(-4).result()
        except NoWorker as error:
            print(error)
        boss.add(ComplexRoots())
        print(boss.submit([-4, 25]).result())


if __name__ == "__main__":
    main()
