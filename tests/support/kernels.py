"""Builds tests/programs/kernels.c as a user would, and loads it through ctypes."""

import ctypes
import functools
import os
import shlex
import subprocess
import sysconfig
import textwrap
from ctypes import c_int64, c_uint64, c_void_p, py_object

import ccrcore as ccr
from support import TESTS, run_script

OK, TIMEOUT, CLOSED, NO_MEMORY, FINALIZED, NOT_IN_TASK, CANCELLED = range(0, -7, -1)
FOREVER = -1


def make_cell_array(*values):
    return (c_int64 * len(values))(*values)


def get_cell_address(array, index):
    return c_void_p(ctypes.addressof(array) + 8 * index)


def compile_kernels(library, *flags):
    includes = [f"-I{ccr.get_include()}", f"-I{sysconfig.get_path('include')}"]
    options = ["-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread", *includes, *flags]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *options, TESTS / "programs/kernels.c", "-o", library], check=True)
    return str(library)


class Kernels(ctypes.CDLL):
    """Its own functions release the GIL, and those of `with_gil` hold it."""

    def __init__(self, path):
        super().__init__(path)
        self.path = path
        self.with_gil = ctypes.PyDLL(path)
        self.with_gil.import_api()
        self.with_gil.open_port.argtypes = self.with_gil.produce_past_exit.argtypes = [py_object]
        self.with_gil.create_producer.argtypes = [py_object, c_uint64, c_uint64, c_void_p]
        handle_type = ctypes.POINTER(ctypes.c_char)
        self.with_gil.open_port.restype = self.with_gil.create_producer.restype = handle_type
        self.with_gil.set_flag_and_wait.argtypes = [c_void_p, c_void_p, c_int64]
        self.post.argtypes = [c_void_p, c_uint64, c_int64]
        self.take.argtypes = [c_void_p, c_void_p, c_int64]

    def start_producer(self, port, first, end, release_flag=None):
        """Starts a C thread that posts a range. Returns a function that joins it for its code."""
        return functools.partial(
            self.join_producer, self.with_gil.create_producer(port, first, end, release_flag)
        )

    def run_script(self, source):
        """Runs `source` in a new interpreter that defines `native`, `cells` and `kernels`."""
        header = (
            "from ccrcore import native\nfrom support.kernels import Kernels, make_cell_array\n"
        )
        return run_script(f"{header}kernels = Kernels({self.path!r})\n{textwrap.dedent(source)}")
