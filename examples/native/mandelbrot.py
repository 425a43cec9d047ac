"""A C kernel, loaded by ctypes, over a NumPy array. Run build.py first.

Points inside the set cost far more than the others, and work stealing balances the load.
"""

import ctypes
from importlib.util import find_spec

import numpy as np

from ccrcore import native

kernel = ctypes.CDLL(find_spec("_escape").origin).count_iterations

x, y = np.meshgrid(np.linspace(-2, 0.5, 1000), np.linspace(-1.25, 1.25, 1000))
points = x + 1j * y
native.parallel_for(kernel, points.size, points).result()

inside = points.real == points.real.max()
print(f"the area of the Mandelbrot set is about {inside.mean() * 2.5**2:.1f}")
