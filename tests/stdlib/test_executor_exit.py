"""The drop-in thread pool after the main thread has ended."""

import textwrap

import pytest
from support import run_python, run_script

LATE_THREAD = """
import threading

def use_pools(existing):
    threading.main_thread().join()
    from ccrcore.futures import ThreadPoolExecutor

    for pool in filter(None, [existing, ThreadPoolExecutor(2)]):
        barrier = threading.Barrier(2)
        print(sorted(pool.map(lambda _: barrier.wait(), range(2))), flush=True)
    pools.append(pool := ThreadPoolExecutor(1))
    current = threading.current_thread()
    pool.submit(current.join)
    pool.submit(print, "queued", flush=True)

def start_late_thread(has_pool):
    existing = None
    if has_pool:
        from ccrcore.futures import ThreadPoolExecutor

        existing = ThreadPoolExecutor(2)
        existing.submit(int).result()
    threading.Thread(target=use_pools, args=[existing]).start()

pools = []
"""


@pytest.mark.parametrize("has_pool", [True, False], ids=["existing pool", "first import"])
def test_pools_work_in_a_thread_that_outlives_the_main_thread(has_pool):
    lines = run_script(f"{LATE_THREAD}\nstart_late_thread({has_pool})")
    assert lines == ["[0, 1]"] * (1 + has_pool) + ["queued"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pools_outlive_the_main_thread_of_a_multiprocessing_child(method, tmp_path):
    main = f"""
        if __name__ == "__main__":
            import multiprocessing

            context = multiprocessing.get_context({method!r})
            child = context.Process(target=start_late_thread, args=[True])
            child.start()
            child.join()
            print(child.exitcode)
    """
    (program := tmp_path / "program.py").write_text(LATE_THREAD + textwrap.dedent(main))
    assert run_python(program).stdout.splitlines() == ["[0, 1]", "[0, 1]", "queued", "0"]


def test_exit_waits_for_a_chain_of_late_threads_then_joins_workers_and_rejects_calls():
    assert run_script("""
        import atexit, threading

        def continue_chain(previous, remaining_count):
            previous.join()
            if remaining_count:
                arguments = [threading.current_thread(), remaining_count - 1]
                threading.Thread(target=continue_chain, args=arguments).start()
            else:
                print(pool.submit(abs, -1).result())

        @atexit.register
        def print_exit_state():
            print([thread.is_alive() for thread in pool._threads])
            try:
                pool.submit(int)
            except RuntimeError as error:
                print(error)

        pool = ccr.futures.ThreadPoolExecutor(1)
        starter = threading.Thread(target=pool.submit, args=[int], daemon=True)
        starter.start()
        starter.join()
        threading.Thread(target=continue_chain, args=[threading.main_thread(), 20]).start()
    """) == ["1", "[False]", "cannot schedule new futures after interpreter shutdown"]


@pytest.mark.parametrize("call_count", [0, 1], ids=["no worker", "idle worker"])
def test_a_late_thread_can_join_every_other_thread(call_count):
    assert run_script(f"""
        import threading

        def join_other_threads():
            threading.main_thread().join()
            for thread in threading.enumerate():
                if thread is not threading.current_thread():
                    thread.join()
            print(sorted(thread.name for thread in threading.enumerate()))

        pool = ccr.futures.ThreadPoolExecutor(1)
        for _ in range({call_count}):
            pool.submit(int).result()
        threading.Thread(target=join_other_threads, name="joiner").start()
    """) == ["['MainThread', 'joiner']"]


def test_a_join_of_a_worker_that_began_before_the_main_thread_ended_returns():
    assert run_script("""
        import threading, time

        pool = ccr.futures.ThreadPoolExecutor(1)
        worker = pool.submit(threading.current_thread).result()
        threading.Thread(target=lambda: print(worker.join())).start()
        while not worker.has_joiner:
            time.sleep(0.001)
    """) == ["None"]
