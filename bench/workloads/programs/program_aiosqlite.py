"""aiosqlite runs one query at a time on a database in memory."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, sum_calls

workload = create_workload("aiosqlite, a query")


@add_program(workload, "aiosqlite")
async def run_program(size: int, meter: Meter) -> int:
    import aiosqlite

    async with aiosqlite.connect(":memory:") as database:

        async def select_item(item: int) -> int:
            async with database.execute("SELECT ?", (item,)) as cursor:
                return int((await cursor.fetchone())[0])

        return await sum_calls(select_item, size, meter)
