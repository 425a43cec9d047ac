"""Builds the C and C++ programs in bench/native, and caches the libraries in build/bench."""

import ctypes
import os
import subprocess
import sysconfig
from pathlib import Path

BENCH_DIRECTORY = Path(__file__).parents[2]
BUILD_DIRECTORY = BENCH_DIRECTORY.parent / "build" / "bench" / sysconfig.get_config_var("SOABI")


def load_library(name: str, *flags: str) -> ctypes.CDLL:
    source = BENCH_DIRECTORY / "native" / name
    library = BUILD_DIRECTORY / f"{source.stem}.so"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
        compiler = "c++" if source.suffix == ".cpp" else "cc"
        command = [compiler, "-O2", "-shared", "-fPIC", "-pthread", source, "-o", library, *flags]
        subprocess.run(command, check=True)
    return ctypes.CDLL(os.fspath(library))


def load_ccrcore_library(name: str) -> ctypes.CDLL:
    import ccrcore as ccr

    library = load_library(name, f"-I{ccr.get_include()}", f"-I{sysconfig.get_path('include')}")
    ctypes.PyDLL(library._name).import_api()
    return library


def compute_fibonacci(index: int) -> int:
    current, following = 0, 1
    for _ in range(index):
        current, following = following, current + following
    return current
