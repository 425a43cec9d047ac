"""aiofiles writes lines to a temporary file, and reads them back."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload

workload = create_workload("aiofiles, write and read a line")


@add_program(workload, "aiofiles")
async def run_program(size: int, meter: Meter) -> int:
    from aiofiles.tempfile import TemporaryFile

    async with TemporaryFile("w+") as file:
        with meter.measure_time(size):
            for item in range(size):
                await file.write(f"{item}\n")
            await file.seek(0)
            return sum([int(line) async for line in file])
