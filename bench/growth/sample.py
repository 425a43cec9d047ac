"""Measure one operation of the growth group in this process, and print its samples as JSON."""

import argparse
import faulthandler
import gc
import json

import ccrcore as ccr
from bench.growth.registry import Variant
from bench.growth.rows import OPERATIONS, SCALE_FACTOR

SAMPLE_COUNT = 3
# Sampling stops once the samples add up to this many seconds.
MAX_SECONDS = 0.3


def measure_samples(variant: Variant, count: int) -> list[float]:
    """Return samples of CPU time in nanoseconds, divided by `count`."""
    samples: list[float] = []
    while len(samples) < SAMPLE_COUNT and sum(samples) < MAX_SECONDS:
        gc.collect()
        with ccr.Dispatcher(1):
            samples.append(variant.measure_seconds(count))
    return [seconds * 1e9 / count for seconds in samples]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth.sample", description=__doc__)
    parser.add_argument("operation", choices=OPERATIONS)
    parser.add_argument("--dump-after", type=float, metavar="SECONDS", help="print all stacks")
    arguments = parser.parse_args()
    if arguments.dump_after:
        faulthandler.dump_traceback_later(arguments.dump_after)
    gc.disable()  # the cost of a collection grows with the heap
    gc.freeze()
    measurements = {
        name: [
            measure_samples(variant, factor * variant.base_count) for factor in (1, SCALE_FACTOR)
        ]
        for name, variant in OPERATIONS[arguments.operation].variants.items()
    }
    print(json.dumps(measurements))


if __name__ == "__main__":
    main()
