"""The package under the interpreter's options, in subinterpreters, and on other systems."""

import importlib
import inspect
import os
import sys

import pytest
from support import build_script, run_python, run_script

import ccrcore as ccr

PUBLIC_MODULES = ["ccrcore", *(f"ccrcore.{name}" for name in ccr._LAZY_MODULES)]
needs_lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")


def run_with_option(option, source):
    process = run_python("-X", option, "-c", build_script(source))
    assert process.stderr == ""
    return process.stdout.splitlines()


@needs_lazy_imports
@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_lazy_imports_leave_no_import_of_the_package_unresolved(module):
    source = f"""
        import importlib, sys, types

        importlib.import_module({module!r})
        for name, module in sys.modules.copy().items():
            for attribute, value in vars(module).items() if name.startswith("ccrcore") else ():
                if type(value) is types.LazyImportType:
                    print(name, attribute)
    """
    assert run_with_option("lazy_imports=all", source) == []


@needs_lazy_imports
def test_lazy_imports_keep_the_default_dispatcher_the_exit_hook_and_install():
    source = """
        import queue, time
        from concurrent.futures import ThreadPoolExecutor

        ccr.install()
        print(queue.Queue.__module__, queue.Queue.__mro__[2].__module__)
        print(ThreadPoolExecutor(1).submit(abs, -1).result(), ccr.spawn(abs, -2).result())
        ccr.spawn(lambda: time.sleep(0.05) or print("at exit"))
    """
    assert run_with_option("lazy_imports=all", source) == ["ccrcore.queue queue", "1 2", "at exit"]


def test_default_sizes_follow_the_cpu_count_option():
    source = """
        from ccrcore.service import ServiceHost, _host, operation, service

        @service
        class Echo:
            @operation
            def echo(self): ...

        print(ccr.Dispatcher().threads, ServiceHost(Echo).max_calls // _host.CALLS_PER_CPU)
    """
    assert run_with_option("cpu_count=7", source) == ["7 7"]


def test_no_module_needs_sched_getaffinity():
    source = """
        import os

        del os.sched_getaffinity
        from ccrcore.service import ServiceHost, operation, service

        @service
        class Echo:
            @operation
            def echo(self, text):
                return text

        with ServiceHost(Echo) as host:
            print(host.client().echo("text").result())
    """
    assert run_script(source) == ["text"]


NICE_VALUE_READERS = {
    "io.blocking": "ccr.io.blocking(get_nice_value).result()",
    "io.submit": "ccr.io.submit(get_nice_value_on_loop()).result()",
    "default dispatcher": "ccr.default_dispatcher().spawn(get_nice_value).result()",
    "new dispatcher": "ccr.Dispatcher(1).spawn(get_nice_value).result()",
    "executor": "ccr.futures.ThreadPoolExecutor(1).submit(get_nice_value).result()",
}


@pytest.mark.parametrize("reader", NICE_VALUE_READERS)
def test_threads_started_from_a_low_priority_task_get_the_nice_value_of_the_process(reader):
    source = f"""
        import os, threading

        def get_nice_value():
            return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())

        async def get_nice_value_on_loop():
            return get_nice_value()

        with ccr.Dispatcher(1, "low", priority=19) as low:
            print(low.spawn(lambda: {NICE_VALUE_READERS[reader]}).result())
            print(low.spawn(get_nice_value, long_running=True).result())
        print([thread.name for thread in threading.enumerate() if thread.name.startswith("low")])
    """
    assert run_script(source) == [str(os.getpriority(os.PRIO_PROCESS, 0)), "19", "[]"]


def run_in_subinterpreter(source):
    return run_script(f"""
        from concurrent import interpreters

        ccr.install()
        interpreter = interpreters.create()
        interpreter.exec({inspect.cleandoc(source)!r})
        interpreter.close()
    """)


def test_a_subinterpreter_gets_the_standard_classes():
    source = """
        import ccrcore, queue

        ccrcore.install()
        from ccrcore.futures import ThreadPoolExecutor
        from ccrcore.queue import Queue

        print(queue.Queue.__module__, Queue.__module__, ThreadPoolExecutor.__module__, flush=True)
    """
    assert run_in_subinterpreter(source) == ["queue queue concurrent.futures.thread"]


@pytest.mark.parametrize(
    "statement", ["ccrcore.Port", "from ccrcore import spawn", "import ccrcore.workers"]
)
def test_the_native_api_names_the_subinterpreter_as_the_cause(statement):
    source = f"""
        import ccrcore

        try:
            {statement}
        except ImportError as error:
            print(error, flush=True)
    """
    assert "cannot be loaded in a subinterpreter" in run_in_subinterpreter(source)[0]


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_the_deferred_annotations_of_public_functions_can_be_evaluated(module_name):
    module = importlib.import_module(module_name)
    functions = []
    for name in module.__all__:
        value = getattr(module, name)
        members = vars(value).items() if isinstance(value, type) else [(name, value)]
        functions += [
            member
            for member_name, member in members
            if inspect.isfunction(member) and not member_name.removeprefix("__").startswith("_")
        ]
    assert all(inspect.signature(function) for function in functions)
