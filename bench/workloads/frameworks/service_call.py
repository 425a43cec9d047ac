"""A plain thread calls a service, and waits for each reply before the next call."""

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.frameworks._echo_services import open_echo_actor, open_echo_service

workload = Workload(
    "Service call, one at a time",
    size=None,
    expected_result=sum_range,
    speedup=Speedup(5, 5),
    uses_workers=False,
)


@workload.add_implementation("ccrcore")
def run_with_host(size: int, meter: Meter) -> int:
    with open_echo_service() as client, meter.measure_time(size):
        return sum(client.echo(value).result() for value in range(size))


@workload.add_implementation("threading", library="pykka")
def run_with_actor(size: int, meter: Meter) -> int:
    with open_echo_actor() as proxy, meter.measure_time(size):
        return sum(proxy.echo(value).get() for value in range(size))
