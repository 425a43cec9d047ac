"""A plain thread posts 100 messages a second to a handler. The thread's CPU time is included."""

import time

from bench.harness.meter import Meter
from bench.harness.workload import Workload

workload = Workload(
    "CPU at 100 messages a second",
    size=50,
    expected_result=lambda size: list(range(size)),
    limit=2,
    unit="%",
)


@workload.add_implementation("ccrcore")
def run_with_receiver(size: int, meter: Meter) -> list[int]:
    import ccrcore as ccr

    port: ccr.Port[int] = ccr.Port()
    received: list[int] = []
    receiver = ccr.activate(ccr.receive(port, received.append, persist=True))
    time.sleep(0.05)  # Excludes the workers' start-up from the measurement.
    with meter.measure_cpu():
        for item in range(size):
            port.post(item)
            time.sleep(0.01)
    port.close()
    receiver.result()
    return received
