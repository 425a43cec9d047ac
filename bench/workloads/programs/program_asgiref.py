"""asgiref's `sync_to_async`, which Django uses for synchronous views and queries."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, identity, sum_calls

workload = create_workload("asgiref, sync_to_async")


@add_program(workload, "asgiref")
async def run_program(size: int, meter: Meter) -> int:
    from asgiref.sync import sync_to_async

    return await sum_calls(sync_to_async(identity), size, meter)
