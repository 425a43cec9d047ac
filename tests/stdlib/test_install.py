"""`install()`, `python -m ccrcore`, and real libraries on the drop-in thread pool."""

import asyncio
import contextvars

import dask
import pytest
import uvloop
from support import InjectedError, get_thread_name, raise_injected_error, run_python, run_script

from ccrcore.futures import ThreadPoolExecutor

REPORT_SCRIPT = """
import atexit, concurrent.futures, sys

atexit.register(lambda: print(sys.modules["__main__"].__dict__ is globals()))
print(__name__, __file__, sys.argv, sys.path[0])
print(concurrent.futures.ThreadPoolExecutor.__module__)
sys.exit(7)
"""


def test_only_install_changes_the_standard_modules():
    assert run_script("""
        import concurrent.futures, queue, threading
        import ccrcore.futures, ccrcore.queue, ccrcore.threading

        def are_same(standard, drop_in, names):
            return {getattr(standard, name) is getattr(drop_in, name) for name in names.split()}

        for _ in range(3):
            print(
                are_same(concurrent.futures, ccr.futures, "wait as_completed")
                | {concurrent.futures.ThreadPoolExecutor is ccr.futures.InstalledThreadPoolExecutor}
                | are_same(queue, ccr.queue, "Queue LifoQueue PriorityQueue SimpleQueue")
                | are_same(threading, ccr.threading, "Condition")
                | {
                    getattr(threading, name) is getattr(ccr.threading, name).__bases__[0]
                    for name in ("Event", "Semaphore", "BoundedSemaphore")
                }
            )
            ccr.install()
    """) == ["{False}", "{True}", "{True}"]


def test_a_subclass_from_before_install_can_name_its_base_for_init_and_the_hooks():
    assert run_script("""
        import queue

        class Doubling(queue.LifoQueue):
            def __init__(self):
                queue.LifoQueue.__init__(self, maxsize=2)

            def _put(self, item):
                queue.LifoQueue._put(self, 2 * item)

        ccr.install()
        items = Doubling()
        items.put(1)
        items.put(2)
        print(items.full(), items.get(), items.get())
    """) == ["True 4 2"]


def test_a_threading_subclass_from_before_install_can_name_its_base():
    assert run_script("""
        import threading

        class Limit(threading.BoundedSemaphore):
            def __init__(self):
                threading.BoundedSemaphore.__init__(self, 2)

            def release(self):
                try:
                    threading.BoundedSemaphore.release(self)
                except ValueError as error:
                    print(error)

        standard_class = threading.Event
        ccr.install()
        with Limit() as result:
            print(result, isinstance(threading.Event(), standard_class))
        Limit().release()
    """) == ["True True", "Semaphore released too many times"]


@pytest.mark.parametrize("command", ["app/main.py", "-m app.main", "app", "-m app"])
def test_a_program_runs_as_under_python_but_with_the_drop_in_pool(command, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    for name in ("main.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(REPORT_SCRIPT)
    monkeypatch.chdir(tmp_path)
    arguments = [*command.split(), "-m", "two words"]
    standard_output = run_python(*arguments, status=7).stdout
    drop_in_output = run_python("-m", "ccrcore", *arguments, status=7).stdout
    assert "concurrent.futures.thread" in standard_output
    assert drop_in_output == standard_output.replace("concurrent.futures.thread", "ccrcore.futures")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "usage"),
        (["-m"], 2, "usage"),
        (["--unknown"], 2, "usage"),
        (["absent.py"], 2, "can't open file"),
        (["-m", "absent"], 1, "No module named absent"),
    ],
)
def test_an_invalid_command_line_prints_an_error(arguments, status, message):
    assert message in run_python("-m", "ccrcore", *arguments, status=status).stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools_and_multiprocessings_thread_pool_work_when_installed(method, tmp_path):
    (program := tmp_path / "program.py").write_text(f"""if True:
        import asyncio, multiprocessing.pool, warnings
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed

        threads = ThreadPoolExecutor(2)

        def square(number):
            return threads.submit(pow, number, 2).result()

        async def run_in_event_loop(pool):
            return await asyncio.get_running_loop().run_in_executor(pool, square, 9)

        if __name__ == "__main__":
            warnings.simplefilter("ignore", DeprecationWarning)  # for a fork beside threads
            with multiprocessing.pool.ThreadPool(3) as pool:
                print(type(threads).__module__, sum(pool.imap_unordered(square, range(100))))
            with ProcessPoolExecutor(2, multiprocessing.get_context({method!r})) as pool:
                mix = [each.submit(pow, 2, 5) for each in (pool, threads)]
                print([future.result() for future in as_completed(mix)])
                print(sum(pool.map(square, range(10))), asyncio.run(run_in_event_loop(pool)))
    """)
    lines = run_python("-m", "ccrcore", program).stdout.splitlines()
    assert lines == ["ccrcore.futures 328350", "[32, 32]", "285 81"]


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_an_event_loops_default_executor_is_the_drop_in_when_installed(library):
    assert run_script(f"""
        ccr.install()
        import asyncio, threading, {library}

        def get_worker_module():
            return threading.current_thread()._target.func.__module__

        print({library}.run(asyncio.to_thread(get_worker_module)))
    """) == ["ccrcore.futures._thread_pool"]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_event_loops_get_results_failures_and_context_from_the_pool(run):
    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(executor)
        variable.set("set")
        assert await asyncio.to_thread(variable.get) == "set"
        assert await asyncio.to_thread(get_thread_name) == "pool_0"
        calls = [loop.run_in_executor(executor, abs, -number) for number in range(500)]
        assert await asyncio.gather(*calls) == list(range(500))
        with pytest.raises(InjectedError):
            await asyncio.to_thread(raise_injected_error)

    variable, executor = contextvars.ContextVar("variable"), ThreadPoolExecutor(1, "pool")
    run(main())
    assert executor._shutdown


def test_dask_computes_on_a_pool_that_it_is_given():
    names = [dask.delayed(get_thread_name)(index) for index in range(200)]
    with ThreadPoolExecutor(3, "pool") as executor:
        thread_names = dask.delayed(set)(names).compute(scheduler="threads", pool=executor)
        with pytest.raises(InjectedError):
            dask.delayed(raise_injected_error)(names).compute(scheduler="threads", pool=executor)
    assert thread_names and thread_names <= {"pool_0", "pool_1", "pool_2"}


def test_dask_creates_the_drop_in_pool_when_installed():
    assert run_script("""
        ccr.install()
        import dask, dask.threaded

        print(dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(300)]).compute())
        print(isinstance(dask.threaded.default_pool, ccr.futures.InstalledThreadPoolExecutor))
    """) == ["44850", "True"]
