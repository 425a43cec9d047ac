"""A thread asks a pykka actor, and waits for each reply."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload

workload = create_workload("pykka, ask", target=3)


@add_program(workload, "pykka")
def run_program(size: int, meter: Meter) -> int:
    import pykka

    class Echo(pykka.ThreadingActor):
        def on_receive(self, message: int) -> int:
            return message

    actor = Echo.start()
    try:
        with meter.measure_time(size):
            return sum(actor.ask(item) for item in range(size))
    finally:
        actor.stop()
