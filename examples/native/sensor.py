"""A C thread feeds a Python handler through a word port. Run build.py first."""

import _sensor

import ccrcore as ccr
from ccrcore import native


def check_reading(word):
    number, value = divmod(word, 2**32)
    if value > 900:
        print(f"reading {number} is too high: {value}")


readings = native.WordPort(capacity=64)
monitor = ccr.activate(ccr.receive(readings, check_reading, persist=True))
_sensor.start(readings)
monitor.result()
print("the sensor has stopped")
