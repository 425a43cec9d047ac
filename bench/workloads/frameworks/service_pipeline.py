"""A plain thread makes many calls to a service, and then collects the replies."""

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.frameworks._echo_services import open_echo_actor, open_echo_service

workload = Workload(
    "Service call, pipelined",
    size=20_000,
    expected_result=sum_range,
    speedup=Speedup(5, 5),
    has_tenfold_row=True,
    uses_workers=False,
)


@workload.add_implementation("ccrcore")
def run_with_host(size: int, meter: Meter) -> int:
    with open_echo_service() as client, meter.measure_time(size):
        calls = [client.echo(value) for value in range(size)]
        return sum(call.result() for call in calls)


@workload.add_implementation("threading", library="pykka")
def run_with_actor(size: int, meter: Meter) -> int:
    with open_echo_actor() as proxy, meter.measure_time(size):
        calls = [proxy.echo(value) for value in range(size)]
        return sum(call.get() for call in calls)
