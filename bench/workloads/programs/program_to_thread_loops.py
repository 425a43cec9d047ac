"""`asyncio.to_thread`, one call at a time: asyncio under `install()` against the other loops."""

from bench.workloads.programs._programs import add_loop_comparison, call_to_thread, create_workload

workload = create_workload(
    "asyncio.to_thread, one call at a time, against other loops",
    target=4,
    is_pinned_too=False,
)
add_loop_comparison(workload, call_to_thread)
