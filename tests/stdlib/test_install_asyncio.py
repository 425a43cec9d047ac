"""What `install()` changes in asyncio, and what it must leave unchanged."""

import pytest
from support import run_program, run_script
from support.cpython_suite import require_cpython_module


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize(
    ("mode", "build"), [("standard", "release"), ("installed", "release"), ("installed", "debug")]
)
def test_executors_and_threadsafe_calls_behave_as_without_install(mode, loop, build):
    process = run_program("asyncio_executor", mode, loop, build)
    assert process.stdout.endswith(" passed\n")
    assert process.stderr == ""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("first_import", ["", "asyncio", "asyncio.futures"])
def test_asyncio_is_patched_whether_it_is_imported_before_or_after(first_import, loop):
    assert run_script(f"""
        import importlib.util, sys, threading

        if {first_import!r}:
            __import__({first_import!r})
        finders = list(sys.meta_path)
        ccr.install()
        ccr.install()
        assert importlib.util.find_spec("asyncio").origin
        assert ("asyncio" in sys.modules) == bool({first_import!r})
        import asyncio, {loop}

        assert sys.meta_path == finders
        assert asyncio.__loader__ is asyncio.__spec__.loader
        assert type(asyncio.__loader__) is type(threading.__loader__)

        async def main():
            gate = threading.Event()
            future = asyncio.get_running_loop().run_in_executor(None, gate.wait)
            print([type(callback).__name__ for callback, _ in future._callbacks])
            gate.set()
            await future

        asyncio.run(main(), loop_factory={loop}.new_event_loop)
    """) == ["['FutureLink']"]


def test_patches_of_the_loop_see_each_call():
    assert run_script("""
        import asyncio, threading
        from unittest import mock

        ccr.install()

        async def main():
            loop, gate = asyncio.get_running_loop(), threading.Event()
            with mock.patch.object(loop, "run_in_executor", wraps=loop.run_in_executor) as run:
                await asyncio.to_thread(int)
            future = loop.run_in_executor(None, gate.wait)
            loop.call_soon(gate.set)
            with mock.patch.object(loop, "call_soon", wraps=loop.call_soon) as call_soon:
                await future
            print(run.call_count, call_soon.call_count)

        asyncio.run(main())
    """) == ["1 1"]


@pytest.mark.parametrize("patch", ["_run_once", "Handle._run", "call_soon_threadsafe", "_ready"])
def test_an_instrumented_loop_sees_each_callback(patch):
    assert run_script(f"""
        import asyncio, collections, traceback

        ccr.install()
        loop, entered_calls = asyncio.new_event_loop(), []

        def record_calls(owner, name):
            original = getattr(owner, name)

            def call_original(*args):
                entered_calls.append(name)
                return original(*args)

            setattr(owner, name, call_original)

        async def main():
            await asyncio.to_thread(int)
            if {patch!r} == "_ready":
                loop._ready = collections.deque(loop._ready)
            elif {patch!r} == "Handle._run":
                record_calls(asyncio.Handle, "_run")
            else:
                record_calls(loop, {patch!r})
            await asyncio.sleep(0.001)
            for _ in range(500):
                entered_calls.clear()
                await asyncio.to_thread(int)
                if {patch!r} == "Handle._run":
                    frames = [frame.name for frame in traceback.extract_stack()]
                    assert frames.count("call_original") == 1, frames
                elif {patch!r} != "_ready":
                    assert entered_calls

        loop.run_until_complete(asyncio.wait_for(main(), 10))
        loop.close()
        print("passed")
    """) == ["passed"]


def test_a_child_that_runs_the_inherited_loop_does_not_disable_the_parents_wakeups():
    assert run_script("""
        import asyncio, os, threading, warnings

        ccr.install()
        warnings.simplefilter("ignore", DeprecationWarning)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(asyncio.to_thread(int))
        loop.call_soon_threadsafe(int)
        if os.fork() == 0:
            loop.run_until_complete(asyncio.sleep(0.01))
            os._exit(0)
        os.wait()
        expired = loop.create_future()
        loop.call_later(10, expired.set_result, None)
        loop.run_until_complete(asyncio.to_thread(threading.Event().wait, 0.01))
        print(expired.done())
        loop.close()
    """) == ["False"]


def test_only_the_futures_of_an_explicit_ccrcore_pool_are_awaitable():
    assert run_script("""
        import asyncio, concurrent.futures, inspect, pickle
        import ccrcore.futures

        ccr.install()

        async def main():
            for module in (concurrent.futures, ccr.futures):
                pool = module.ThreadPoolExecutor()
                assert pickle.loads(pickle.dumps(type(pool))) is type(pool)
                asyncio.get_running_loop().set_default_executor(pool)
                future = pool.submit(int)
                assert concurrent.futures.wait([future]).done == {future}
                print(type(pool).__name__, type(future).__name__, inspect.isawaitable(future))

        asyncio.run(main())
    """) == ["ThreadPoolExecutor Future False", "ThreadPoolExecutor Future True"]


def test_a_nested_iteration_of_the_loop_is_woken():
    """nest_asyncio calls `_run_once` from inside a callback."""
    assert run_script("""
        import asyncio, os

        ccr.install()
        loop = asyncio.new_event_loop()

        def run_nested(remaining_count):
            future = loop.run_in_executor(None, abs, -remaining_count)
            if remaining_count:
                future.add_done_callback(lambda _: run_nested(remaining_count - 1))
                return
            while not future.done():
                loop._run_once()
            print(future.result(), flush=True)
            os._exit(0)  # the outer iteration cannot continue

        loop.call_soon(run_nested, 50)
        loop.run_forever()
    """) == ["0"]


def test_the_interpreters_own_asyncio_tests_pass():
    require_cpython_module("test.test_asyncio")
    assert int(run_program("cpython_asyncio").stdout.split()[-1]) > 50
