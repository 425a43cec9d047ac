"""`asyncio.to_thread`, from 40 tasks: asyncio under `install()` against the other loops."""

from functools import partial

from bench.workloads.programs._programs import (
    CONCURRENT_TASKS,
    add_loop_comparison,
    call_to_thread,
    create_workload,
)

workload = create_workload(
    "asyncio.to_thread, from 40 tasks, against other loops",
    target=3,
    is_pinned_too=False,
)
add_loop_comparison(workload, partial(call_to_thread, task_count=CONCURRENT_TASKS))
