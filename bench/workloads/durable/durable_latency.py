"""The maximum delay from a send in another process to its delivery to an idle consumer."""

import subprocess
import sys
import tempfile
import time

from bench.harness.meter import Meter
from bench.harness.workload import Workload

workload = Workload(
    "Durable, worst delay across processes",
    size=30,
    expected_result=lambda size: size,
    limit=20,
    unit="ms",
)

SENDER_PROGRAM = """
import random, sys, time
from ccrcore.durable import DurableQueue
with DurableQueue(sys.argv[1], "q") as queue:
    for _ in range(int(sys.argv[2])):
        time.sleep(random.uniform(0.02, 0.04))
        queue.send(time.time())
"""


@workload.add_implementation("ccrcore")
def run_with_queue(size: int, meter: Meter) -> int:
    from ccrcore.durable import DurableQueue

    delays = []
    with (
        tempfile.TemporaryDirectory() as directory,
        DurableQueue(f"{directory}/q.db", "q", type=float) as queue,
        subprocess.Popen([sys.executable, "-c", SENDER_PROGRAM, f"{directory}/q.db", str(size)]),
    ):
        for _ in range(size):
            with queue.receive(10) as message:
                delays.append(time.time() - message.body)
    meter.measurement = 1000 * max(delays)
    return len(delays)
