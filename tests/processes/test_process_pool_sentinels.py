"""ProcessPoolExecutor when a worker's exit is hidden."""

import os
import signal

import pytest
from support import TEST_TIMEOUT, run_script
from support.process_pool import create_pool, kill_own_process

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

FORK_IDLE_PROCESS = "(os := __import__('os')).fork() or __import__('signal').pause()"


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_death_is_detected_while_a_grandchild_holds_the_sentinel(start_method):
    with create_pool(1, start_method, restart_workers=True) as executor:
        grandchild_pid = executor.submit(eval, FORK_IDLE_PROCESS).result()
        try:
            error = executor.submit(kill_own_process).exception(TEST_TIMEOUT)
        finally:
            os.kill(grandchild_pid, signal.SIGKILL)
        assert "exit code -9" in str(error.__cause__)
        assert executor.submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_the_death_of_the_fork_server_loses_no_call():
    """It makes the sentinels of live workers ready."""
    source = """
        import os, signal
        from multiprocessing import forkserver
        from support import TEST_TIMEOUT
        from support.process_pool import create_pool
        from ccrcore.futures import wait

        executor = create_pool(2, restart_workers=True)
        executor._launch_processes()
        for _ in range(8):
            pids = set(executor._processes)
            os.kill(forkserver._forkserver._forkserver_pid, signal.SIGKILL)
            submitted = []
            while pids & set(executor._processes.copy()) or len(executor._processes) < 2:
                submitted += [executor.submit(sum, range(1000)) for _ in range(500)]
                wait(submitted[-500:-400], TEST_TIMEOUT)
            print(len(wait(submitted, TEST_TIMEOUT).not_done), flush=True)
        executor.kill_workers()
    """
    assert run_script(source) == ["0"] * 8
