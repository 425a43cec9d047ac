"""Run one feature in one wait mode, and its peer. Check the results and print samples as JSON."""

import argparse
import asyncio
import faulthandler
import json
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import ccrcore as ccr
from bench.harness.meter import Meter
from bench.harness.workload import sum_range
from bench.sample import check_result
from bench.wide import drivers, on_asyncio, on_ccrcore, on_threads
from bench.wide.cases import CASES, MULTIPLICITY, WAIT_MODES, WIDTHS, WORKERS, get_peer_name
from bench.wide.scenario import Calls, Scenario, Stream

SAMPLE_COUNT = 3
Outcome = tuple[Scenario, list[Any]]
Run = Callable[[drivers.Rounds, Meter], Outcome]


def _create_task(function: Any, *arguments: Any) -> asyncio.Task[Any]:
    return asyncio.create_task(function(*arguments))


def run_ccrcore(
    feature: str, wait_mode: str, workers: int | None, rounds: drivers.Rounds, meter: Meter
) -> Outcome:
    acks: ccr.Port[None] = ccr.Port()
    with ccr.Dispatcher(workers), asyncio.Runner() as runner:
        scenario = getattr(on_ccrcore, f"create_{feature}")()
        if wait_mode == "thread" and isinstance(scenario, Stream) and not scenario.block:
            take = scenario.take
            scenario = scenario._replace(block=lambda: take().wait())
        run_awaiting = partial(
            drivers.drive_coroutine, scenario, rounds, send_ack=acks.post, wait_for_ack=lambda: acks
        )
        runners: dict[str, Callable[[], Any]] = {
            "callback": lambda: ccr.run(drivers.drive_callbacks, scenario, rounds),
            "coroutine": lambda: ccr.run(run_awaiting, ccr.spawn),
            "generator": lambda: ccr.run(drivers.drive_generator, scenario, rounds),
            "thread": lambda: drivers.drive_thread(scenario, rounds, acks.post, acks.take),
            "asyncio": lambda: runner.get_loop().run_until_complete(run_awaiting(_create_task)),
        }
        with meter.measure_time(rounds[-1].stop):
            return scenario, runners[wait_mode]()


def run_peer(feature: str, wait_mode: str, rounds: drivers.Rounds, meter: Meter) -> Outcome:
    async def run_on_loop() -> Outcome:
        scenario, acks = getattr(on_asyncio, f"create_{feature}")(), asyncio.Queue[None]()
        with meter.measure_time(rounds[-1].stop):
            return scenario, await drivers.drive_coroutine(
                scenario, rounds, _create_task, acks.put_nowait, acks.get
            )

    if get_peer_name(wait_mode) == "asyncio":
        with asyncio.Runner() as runner:
            return runner.get_loop().run_until_complete(run_on_loop())
    scenario, acks = getattr(on_threads, f"create_{feature}")(), SimpleQueue[None]()
    with meter.measure_time(rounds[-1].stop):
        return scenario, drivers.drive_thread(scenario, rounds, acks.put, acks.get)


def sum_numbers(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(sum_numbers, value))
    return sum_numbers(value.args) if isinstance(value, Exception) else value or 0


def measure_sample(run: Run, multiplicity: int, width: int, operation_count: int) -> float:
    rounds = [range(first, first + width) for first in range(0, max(operation_count, 1), width)]
    meter, count = Meter(), rounds[-1].stop
    scenario, values = run(rounds, meter)
    numbers = (
        scenario.get_delivered()
        if isinstance(scenario, Calls) and scenario.get_delivered
        else values
    )
    check_result((len(values), sum_numbers(numbers)), (count, multiplicity * sum_range(count)))
    assert meter.measurement is not None
    return meter.measurement


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.wide.sample", description=__doc__)
    parser.add_argument("feature", choices=MULTIPLICITY)
    parser.add_argument("wait_mode", choices=WAIT_MODES)
    parser.add_argument(
        "--side",
        dest="implementation",
        choices=[*WORKERS, "peer"],
        help="run only this implementation, for a profiler",
    )
    parser.add_argument("--ms", type=float, default=12, help="length of a sample (default: 12)")
    parser.add_argument("--dump-after", type=float, metavar="SECONDS", help="print all stacks")
    arguments = parser.parse_args()
    feature, wait_mode = arguments.feature, arguments.wait_mode
    if (feature, wait_mode) not in CASES:
        parser.error(f"feature {feature!r} does not support wait_mode {wait_mode!r}")
    faulthandler.enable()
    if arguments.dump_after:
        faulthandler.dump_traceback_later(arguments.dump_after)

    runs: dict[str, Run] = {"peer": partial(run_peer, feature, wait_mode)}
    runs |= {
        name: partial(run_ccrcore, feature, wait_mode, count) for name, count in WORKERS.items()
    }
    measurements = {}
    for width in WIDTHS:
        names = [arguments.implementation] if arguments.implementation else runs
        samplers = {
            name: partial(measure_sample, runs[name], MULTIPLICITY[feature], width)
            for name in names
        }
        # Earlier samples determine each run's size. The first sample is a discarded warm-up.
        samples = {name: [sampler(200)] for name, sampler in samplers.items()}
        for _ in range(SAMPLE_COUNT):
            for name, sampler in samplers.items():
                samples[name].append(sampler(int(arguments.ms * 1e6 / min(samples[name]))))
        measurements[width] = {name: [round(ns, 1) for ns in samples[name][1:]] for name in names}
    print(json.dumps(measurements))


if __name__ == "__main__":
    main()
