"""Runs an unchanged program with the drop-in classes installed."""

import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import NoReturn

from ._install import install

USAGE = """usage: python -m ccrcore [--processes] script.py [argument ...]
       python -m ccrcore [--processes] -m module [argument ...]

Runs the program with ccrcore's queues, thread pool, events, semaphores and conditions in place of
the standard ones. --processes also replaces multiprocessing's queues and the process pool, and
applies to child processes too."""


def exit_with_error(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def run_module(name: str, *, sets_argv: bool) -> None:
    # The interpreter calls this for `-m`. `runpy.run_module` would restore `__main__` on return,
    # while the program's threads and exit hooks still need the module.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def run_script(path: str, module: ModuleType) -> None:
    is_package = pkgutil.get_importer(path) is not None  # a directory or a zip file
    if not sys.flags.safe_path:
        del sys.path[0]  # the working directory, which `-m` inserted
    if is_package:
        sys.path.insert(0, os.path.abspath(path))
        run_module("__main__", sets_argv=False)
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    path = os.path.abspath(path)
    module.__file__ = path
    vars(module)["__loader__"] = loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        exit_with_error(f"python -m ccrcore: can't open file {path!r}: {error.strerror}")
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    processes = arguments[:1] == ["--processes"]
    if processes:
        arguments = arguments[1:]
    if not arguments or arguments == ["-m"] or (arguments[0][:1] == "-" and arguments[0] != "-m"):
        exit_with_error(USAGE)
    install(processes=processes)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = sys.modules["builtins"]
    if arguments[0] == "-m":
        sys.argv[:] = ["-m", *arguments[2:]]
        run_module(arguments[1], sets_argv=True)
    else:
        sys.argv[:] = arguments
        run_script(arguments[0], module)


if __name__ == "__main__":
    main(sys.argv[1:])
