"""Keep many sessions open, each with its client and an instance that has served a call."""

from bench.harness.meter import Meter
from bench.harness.workload import Workload, sum_range

workload = Workload(
    "Open service session, bytes each",
    size=100_000,
    expected_result=sum_range,
    limit=2000,
    unit="B",
)


@workload.add_implementation("ccrcore")
def run_with_host(size: int, meter: Meter) -> int:
    from ccrcore.service import ServiceHost, operation, service

    @service
    class Store:
        @operation
        def store_value(self, value: int) -> int:
            self.value = value
            return value

    with ServiceHost(Store, max_sessions=size) as host, meter.measure_memory(size):
        clients = [host.session().client for _ in range(size)]
        calls = [client.store_value(value) for value, client in enumerate(clients)]
        return sum(call.result() for call in calls)
