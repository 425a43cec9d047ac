"""`asyncio.to_thread` of a function that returns at once, from 40 tasks."""

from functools import partial

from bench.workloads.programs._programs import (
    CONCURRENT_TASKS,
    add_program,
    call_to_thread,
    create_workload,
)

workload = create_workload("asyncio.to_thread, from 40 tasks", target=5)
add_program(workload)(partial(call_to_thread, task_count=CONCURRENT_TASKS))
