"""After handling one message, a dispatcher has only a waiting receiver and a one-hour timer."""

import time

from bench.harness.meter import Meter
from bench.harness.workload import Workload

# The size is in milliseconds. The limit allows for the wake-up of the measuring thread.
workload = Workload(
    "CPU when idle", size=500, expected_result=lambda size: [1, 2], limit=0.1, unit="%"
)


@workload.add_implementation("ccrcore")
def run_with_idle_dispatcher(size: int, meter: Meter) -> list[int]:
    import ccrcore as ccr

    port: ccr.Port[int] = ccr.Port()
    received: list[int] = []
    receiver = ccr.activate(ccr.receive(port, received.append, persist=True))
    timer = ccr.post_after(port, 3600, 0)
    port.post(1)
    time.sleep(0.1)  # Workers may spin briefly before they park.
    with meter.measure_cpu():
        time.sleep(size / 1000)
    timer.cancel()
    port.post(2)
    port.close()
    receiver.result()
    return received
