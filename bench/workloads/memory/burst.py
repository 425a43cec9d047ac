"""Fill a port, drain it, and measure the percentage of the memory growth that stays resident."""

from bench.harness.meter import Meter, get_resident_bytes
from bench.harness.workload import Workload

# Allocators retain some freed pages, so the limit is 25% rather than 0.
workload = Workload(
    "Memory kept after a burst",
    size=4_000_000,
    expected_result=lambda size: size,
    limit=25,
    unit="%",
)


@workload.add_implementation("ccrcore")
def run_with_backlog(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    port: ccr.Port[int] = ccr.Port()
    before = get_resident_bytes()
    for _ in range(size):
        port.post(1)  # One shared object, so that only the port allocates.
    peak = get_resident_bytes()
    taken_count = sum(port.take() for _ in range(size))
    meter.measurement = 100 * max(get_resident_bytes() - before, 0) / max(peak - before, 1)
    return taken_count
