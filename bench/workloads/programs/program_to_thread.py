"""`asyncio.to_thread` of a function that returns at once, one call at a time."""

from bench.workloads.programs._programs import add_program, call_to_thread, create_workload

workload = create_workload("asyncio.to_thread, one call at a time", target=5)
add_program(workload)(call_to_thread)
