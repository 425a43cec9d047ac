"""What a ProcessPoolExecutor leaves behind after shutdown, exit, a fork or a signal."""

import subprocess

import pytest
from support import (
    build_child_environment,
    build_python_command,
    run_python,
    run_script,
    wait_until,
)
from support.process_pool import START_METHODS, is_process_running

PRELUDE = """
        import gc, multiprocessing, os, signal, sys, threading, time
        from support import wait_until, wait_until_blocked
        from support.process_pool import create_pool, kill_own_process
"""


def run_pool_script(source, *args):
    return run_script(PRELUDE + source, *args)


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_no_descriptor_thread_or_process_remains(start_method):
    source = """
        def list_resources():
            return os.listdir("/proc/self/fd"), os.listdir("/proc/self/task")

        def use_pool(function):
            executor = create_pool(2, sys.argv[1])
            future = executor.submit(function)
            future.exception()
            return executor, future

        use_pool(int)[0].shutdown()  # starts multiprocessing's own helper processes
        wait_until(lambda: len(list_resources()[1]) == 1)
        expected = list_resources()
        gc.disable()
        for function, is_shut_down in (int, True), (kill_own_process, True), (int, False):
            executor, future = use_pool(function)
            if is_shut_down:
                executor.shutdown()
            else:
                del executor
            wait_until(lambda: list_resources() == expected)
            print(multiprocessing.active_children())
    """
    assert run_pool_script(source, start_method) == ["[]"] * 3


def test_exit_waits_for_queued_calls():
    source = """
        executor = create_pool()
        executor.submit(time.sleep, 0.05)
        executor.submit(print, "ran", flush=True)
    """
    assert run_pool_script(source) == ["ran"]


@pytest.mark.parametrize("start_method", START_METHODS)
def test_workers_exit_when_the_parent_is_killed(start_method):
    """One worker is idle, one holds the GIL in a call, and another forked child stays alive."""
    source = f"""if True:{PRELUDE}
        executor = create_pool(2, {start_method!r})
        executor._launch_processes()
        future = executor.submit(eval, "sum(range(1 << 60))")
        wait_until(future.running)
        if os.fork():
            print(*executor._processes, flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    command = build_python_command("-W", "ignore", "-c", source)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=build_child_environment()
    ) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        parent.kill()
        assert len(pids) == 2
        wait_until(lambda: not any(map(is_process_running, pids)))


def test_a_forked_child_gets_its_own_workers():
    source = """
        import warnings
        warnings.simplefilter("ignore")
        with create_pool(1, "fork") as executor:
            pid = executor.submit(os.getpid).result()
            inherited = executor.submit(signal.pause)
            if os.fork() == 0:
                try:
                    inherited.result()
                except RuntimeError as error:
                    print("inherited" in str(error), inherited.cancel())
                print(executor.submit(os.getppid).result() == os.getpid(), flush=True)
                executor.shutdown()
                os._exit(0)
            print(os.wait()[1], list(executor._processes) == [pid])
            executor.kill_workers()
    """
    assert run_pool_script(source) == ["True False", "True", "0 True"]


def test_ctrl_c_interrupts_every_wait():
    source = """
        from ccrcore.futures import as_completed, wait

        def interrupt_when_blocked():
            wait_until_blocked(threading.main_thread())
            os.kill(os.getpid(), signal.SIGINT)

        executor = create_pool(max_pending=1)
        future, _ = executor.submit(signal.pause), executor.submit(int)
        for block in (
            future.result,
            lambda: wait([future]),
            lambda: next(as_completed([future])),
            lambda: executor.submit(int),
            executor.shutdown,
        ):
            try:
                threading.Thread(target=interrupt_when_blocked).start()
                block()
            except KeyboardInterrupt:
                print("interrupted")
        executor.kill_workers()
    """
    assert run_pool_script(source) == ["interrupted"] * 5


def test_signals_in_submit_and_result_lose_no_call():
    source = """
        def raise_once(*_):
            global is_armed
            if is_armed:
                is_armed = False
                raise KeyboardInterrupt

        is_armed, submitted = False, {}
        with create_pool() as executor:
            executor.submit(int).result()
            signal.signal(signal.SIGALRM, raise_once)
            signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
            for index in range(3000):
                try:
                    is_armed = True
                    submitted[index] = executor.submit(range if index % 2 else abs, index)
                    submitted[index].result()
                    is_armed = False
                except KeyboardInterrupt:
                    pass
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(all(future.result() in (index, range(index)) for index, future in submitted.items()))
    """
    assert run_pool_script(source) == ["True"]


def test_a_worker_is_replaced_after_the_main_script_has_ended(tmp_path):
    script_path = tmp_path / "main.py"
    script_path.write_text(
        f"""if True:{PRELUDE}
        def report():
            print("ran")

        def wait_for_exit():
            wait_until(lambda: os.path.exists(sys.argv[0] + ".exiting"))

        if __name__ == "__main__":
            executor = create_pool(1, "spawn", max_tasks_per_child=1)
            executor.submit(wait_for_exit), executor.submit(report)
            threading._register_atexit(os.mkdir, sys.argv[0] + ".exiting")
        """
    )
    assert run_python(script_path).stdout == "ran\n"
