"""Run one implementation of a workload, check its result and print the measurement as JSON."""

import argparse
import faulthandler
import json
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from bench.harness import conditions
from bench.harness.meter import Meter
from bench.harness.runtimes import RUNTIMES
from bench.harness.workload import Workload, list_workloads, load_workload

WRONG_RESULT_STATUS = 3
MIN_RUN_NS = 80_000_000


def check_result(result: object, expected: object) -> None:
    if result != expected:
        print(f"expected {expected!r}, got {result!r}", file=sys.stderr)
        sys.exit(WRONG_RESULT_STATUS)


def run_once(workload: Workload, implementation: str, workers: int | None, size: int) -> float:
    runtime, body, *_ = workload.implementations[implementation]
    meter = Meter()
    settings = {} if workers is None else {"workers": workers}
    result = RUNTIMES[runtime].run(partial(body, size, meter), **settings)
    check_result(result, workload.expected_result(size))
    if meter.measurement is None:
        raise RuntimeError(f"implementation {implementation!r} did not set meter.measurement")
    return meter.measurement


def run_for_min_duration(run: Callable[[int], float]) -> tuple[int, float]:
    """Increase the size until one run lasts `MIN_RUN_NS`. The shorter runs are the warm-up."""
    size = 16
    while (measurement := run(size)) * size < MIN_RUN_NS:
        # Overshoot by 30% so that the next run is the last. Short runs are noisy: cap the growth.
        size = min(size * 30, int(1.3 * MIN_RUN_NS / measurement))
        size += size % 2  # A round trip is two messages.
    return size, measurement


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.sample", description=__doc__)
    parser.add_argument("workload", choices=list_workloads())
    parser.add_argument("implementation", help="such as ccrcore or rloop; an invalid one lists all")
    parser.add_argument("size", type=int, nargs="?", help="default: as in the table")
    parser.add_argument("--workers", type=int, help="threads of ccrcore's dispatcher")
    parser.add_argument("--pinned", action="store_true", help="on one core")
    parser.add_argument("--busy", action="store_true", help="with a CPU-bound thread")
    parser.add_argument("--dump-after", type=float, metavar="SECONDS", help="print all stacks")
    arguments = parser.parse_args()

    implementations = load_workload(arguments.workload).implementations
    name = arguments.implementation
    if name not in implementations:
        parser.error(f"implementation must be one of {', '.join(implementations)}, got {name!r}")
    if arguments.size is not None and arguments.size < 1:
        parser.error(f"size must be at least 1, got {arguments.size}")
    if arguments.workers is not None and implementations[name].runtime != "ccrcore":
        parser.error(f"--workers applies only to ccrcore, got {name!r}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    faulthandler.enable()
    if arguments.dump_after:
        faulthandler.dump_traceback_later(arguments.dump_after)
    if arguments.pinned:
        conditions.pin_to_one_core()

    workload = load_workload(arguments.workload)
    run = partial(run_once, workload, arguments.implementation, arguments.workers)
    size = arguments.size or workload.size
    with conditions.run_busy_thread() if arguments.busy else nullcontext():
        size, measurement = (size, run(size)) if size else run_for_min_duration(run)
    print(json.dumps({"figure": round(measurement, 4), "unit": workload.unit, "size": size}))


if __name__ == "__main__":
    main()
