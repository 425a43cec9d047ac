"""Log records pass through a `QueueHandler` to a `QueueListener`'s thread."""

import io

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload

workload = create_workload("logging, QueueListener")


@add_program(workload)
def run_program(size: int, meter: Meter) -> int:
    import logging
    import queue
    from logging.handlers import QueueHandler, QueueListener

    records: queue.Queue[logging.LogRecord] = queue.Queue()
    logger, stream = logging.Logger("benchmark"), io.StringIO()
    logger.addHandler(QueueHandler(records))
    with meter.measure_time(size), QueueListener(records, logging.StreamHandler(stream)):
        for item in range(size):
            logger.info("%d", item)
    return sum(map(int, stream.getvalue().split()))
