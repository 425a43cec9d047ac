"""Pair each frame of a 30 Hz camera with the reading of a 200 Hz gyroscope from the same moment.

Both simulated sensors have a gap. A join would pair every frame after a gap with the wrong
reading; `align` matches timestamps, and drops unmatched samples. The display is slower than the
camera, so its port keeps only the latest pair, and no backlog accumulates.
"""

from typing import NamedTuple

import ccrcore as ccr


class Sample(NamedTuple):
    sensor: str
    milliseconds: int


async def run_sensor(name: str, hertz: int, gap: range, samples: ccr.Port[Sample]) -> None:
    """Post samples for one second, except during the milliseconds in `gap`."""
    ticks: ccr.Port[float] = ccr.Port()
    timer = ccr.post_every(ticks, 1 / hertz)
    for index in range(hertz):
        await ticks
        if (milliseconds := round(1000 * index / hertz)) not in gap:
            samples.post(Sample(name, milliseconds))
    timer.cancel()
    samples.close()


async def run_display(latest: ccr.Port[tuple[Sample, Sample]], log: ccr.Port[str]) -> None:
    async for frame, _ in latest:
        log.post(f"shown {frame.milliseconds}")
        await ccr.sleep(0.1)


def main() -> None:
    # If one sensor stops, the other's port keeps only its last second of samples.
    frames: ccr.Port[Sample] = ccr.Port(capacity=30, overflow="drop_oldest")
    rotations: ccr.Port[Sample] = ccr.Port(capacity=200, overflow="drop_oldest")
    latest: ccr.Port[tuple[Sample, Sample]] = ccr.Port(capacity=1, overflow="drop_oldest")
    log: ccr.Port[str] = ccr.Port()

    def fuse_samples(frame: Sample, rotation: Sample) -> None:
        log.post(f"fused {frame.milliseconds} {rotation.milliseconds}")
        latest.post((frame, rotation))

    def on_drop(sample: Sample) -> None:
        if sample.sensor == "camera":
            log.post(f"unmatched {sample.milliseconds}")

    with ccr.Dispatcher():
        ccr.activate(ccr.receive(log, print, persist=True))
        ccr.spawn(run_sensor, "camera", 30, range(300, 400), frames)
        ccr.spawn(run_sensor, "gyroscope", 200, range(600, 700), rotations)
        ccr.spawn(run_display, latest, log)
        fusion = ccr.align(
            [frames, rotations],
            fuse_samples,
            key=lambda sample: sample.milliseconds,
            tolerance=2,
            on_drop=on_drop,
            persist=True,
        )
        ccr.activate(fusion).result()  # It ends when a sensor's port is closed and drained.
        latest.close()
    print("skipped", latest.dropped)


if __name__ == "__main__":
    main()
