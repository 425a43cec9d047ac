"""A boss whose workers live in processes."""

import gc
import multiprocessing
import os
import signal
import subprocess
from pathlib import Path

import pytest
from programs.process_workers import Interpreter, Token, UnloadableError
from support import (
    TEST_TIMEOUT,
    build_child_environment,
    build_python_command,
    run_python,
    run_script,
    wait_until,
)

import ccrcore as ccr
from ccrcore.workers import Boss, NoWorker, WorkerDied

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "worker.log"


def create_boss(log_path, worker_count=1, start_method="fork"):
    workers = [Interpreter(log_path) for _ in range(worker_count)]
    return Boss(workers, isolation="process", mp_context=multiprocessing.get_context(start_method))


def run_job(boss, *job):
    return boss.submit(job).result(TEST_TIMEOUT)


def get_process_state(process_id):
    return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0]


def has_ended(process_id):
    try:
        return get_process_state(process_id) == "Z"
    except FileNotFoundError, ProcessLookupError:
        return True


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_a_crash_fails_one_job_and_the_worker_is_set_up_again(log_path, start_method):
    with create_boss(log_path, start_method=start_method) as boss:
        before, crash, after = map(
            boss.submit, [("get_process_id",), ("crash",), ("get_process_id",)]
        )
        with pytest.raises(WorkerDied, match="Interpreter ended during handle") as caught:
            crash.result(TEST_TIMEOUT)
    assert caught.value.exit_code == -signal.SIGKILL
    assert len({before.result(0), after.result(0), os.getpid()}) == 3
    assert log_path.read_text().split() == ["setup", "setup", "teardown"]
    assert not Path(f"/proc/{after.result(0)}").exists()


def test_the_death_of_an_idle_worker_fails_no_job(log_path):
    with create_boss(log_path) as boss:
        for _ in range(2):
            process_id = run_job(boss, "get_process_id")
            os.kill(process_id, signal.SIGKILL)
            wait_until(lambda process_id=process_id: has_ended(process_id))


def test_a_failure_has_its_remote_traceback(log_path):
    with create_boss(log_path) as boss:
        with pytest.raises(ZeroDivisionError) as caught:
            run_job(boss, "divide", 0)
        with pytest.raises(NoWorker):
            run_job(boss, "unknown")
    assert "return 1 / number" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (("echo", lambda: None), "pickle"),
        (("echo", UnloadableError(1, 2)), "second"),
        (("return_unpicklable",), "pickle"),
        (("raise_unpicklable",), "pickle"),
        (("return_follow_up",), "cannot be pickled"),
        (("raise_unloadable",), "second"),
        (("submit_unloadable",), "second"),
    ],
)
def test_a_value_that_cannot_cross_fails_only_its_job(log_path, job, message):
    with create_boss(log_path) as boss:
        with pytest.raises(Exception, match=message):
            run_job(boss, *job)
        assert run_job(boss, "echo", b"x" * 1_000_000) == b"x" * 1_000_000
    assert log_path.read_text().split() == ["setup", "teardown"]


def test_a_failure_of_setup_fails_the_boss_or_the_job_that_needed_it(log_path):
    with create_boss(log_path) as boss:
        log_path.with_suffix(".broken").touch()
        with pytest.raises(OSError, match="setup failed"):
            create_boss(log_path)
        with pytest.raises(WorkerDied):
            run_job(boss, "crash")
        with pytest.raises(OSError, match="setup failed"):
            run_job(boss, "echo", 1)
        log_path.with_suffix(".broken").unlink()
        assert run_job(boss, "echo", 2) == 2


def test_a_worker_waits_for_a_follow_up_that_another_can_run(log_path):
    with create_boss(log_path, 2) as boss:
        assert run_job(boss, "run_follow_up", "divide", 4) == 0.25
        with pytest.raises(ccr.Deadlock):
            run_job(boss, "run_follow_up", "run_follow_up", "echo", 1)


@pytest.mark.parametrize("method_name", ["run_until_stopped", "call_boss_until_stopped"])
def test_a_running_job_sees_the_stop_request(log_path, method_name):
    with create_boss(log_path) as boss:
        task = boss.submit((method_name,))
        wait_until(lambda: "started" in log_path.read_text())
    assert task.result(0) == "stopped"


def test_a_job_sees_its_own_stop_request(log_path):
    with create_boss(log_path) as boss:
        assert run_job(boss, "stop_boss") is True


def test_a_signal_in_an_idle_worker_gives_no_job_a_wrong_outcome(log_path):
    with create_boss(log_path) as boss:
        process_id = run_job(boss, "install_raising_handler")
        wait_until(lambda: get_process_state(process_id) == "S")
        os.kill(process_id, signal.SIGUSR1)
        wait_until(lambda: has_ended(process_id))
        assert [run_job(boss, "echo", index) for index in range(3)] == [0, 1, 2]


def test_an_interrupted_call_of_the_boss_gives_no_call_a_wrong_outcome(log_path):
    with create_boss(log_path, 2) as boss:
        task = boss.submit(("interrupt_wait_for_follow_up",))
        wait_until(lambda: any(state.awaited is not None for state in boss._scheduler.active))
        log_path.with_suffix(".blocked").touch()
        assert task.result(TEST_TIMEOUT) == "signalled"
        assert [run_job(boss, "echo", index) for index in range(4)] == [0, 1, 2, 3]


def test_an_endless_job_retains_no_dropped_follow_up(log_path):
    with create_boss(log_path, 2) as boss:
        boss.submit(("run_follow_ups_until_stopped", 20))
        wait_until(lambda: "started" in log_path.read_text())
        assert sum(type(each) is Token for each in gc.get_objects()) < 10


def test_a_follow_up_is_invalid_in_a_later_job(log_path):
    with create_boss(log_path) as boss:
        run_job(boss, "save_follow_up_method")
        with pytest.raises(RuntimeError, match="valid only until"):
            run_job(boss, "call_saved_method")


def test_only_the_worker_ignores_ctrl_c(log_path):
    with create_boss(log_path) as boss:
        process_id = run_job(boss, "get_process_id")
        os.kill(process_id, signal.SIGINT)
        assert run_job(boss, "interrupt_subprocess") == -signal.SIGINT
        assert run_job(boss, "get_process_id") == process_id


def test_stop_does_not_wait_for_a_process_that_inherited_the_sentinel(log_path, monkeypatch):
    monkeypatch.setattr("ccrcore.workers._process.EXIT_TIMEOUT_SECONDS", 10 * TEST_TIMEOUT)
    with create_boss(log_path) as boss:
        process_id = run_job(boss, "fork_idle_process")
        try:
            ccr.spawn(boss.stop, long_running=True).result(TEST_TIMEOUT)
        finally:
            os.kill(process_id, signal.SIGKILL)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"isolation": "fork"}, "isolation must be"), ({"mp_context": multiprocessing}, "needs")],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        Boss([], **options)


SCRIPT = """
import pathlib, sys
from programs.process_workers import Interpreter
from ccrcore.workers import Boss
boss = Boss([Interpreter(pathlib.Path(sys.argv[1]))], isolation="process")
"""


def test_exit_finishes_the_jobs_and_tears_down(log_path):
    run_script(SCRIPT + "boss.submit(('write_log', 'handled'))", log_path)
    assert log_path.read_text().split() == ["setup", "handled", "teardown"]


def test_a_busy_worker_ends_when_its_parent_is_killed(log_path):
    source = SCRIPT + (
        "print(boss.submit(('get_process_id',)).result(), flush=True)\n"
        "boss.submit(('run_until_stopped',)).result()"
    )
    command = build_python_command("-c", source, log_path)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=build_child_environment()) as parent:
        try:
            process_id = int(parent.stdout.readline())
            wait_until(lambda: "started" in log_path.read_text())
        finally:
            parent.kill()
    wait_until(lambda: has_ended(process_id))


MAIN_SCRIPT = """
import multiprocessing, os, sys, threading
from support import wait_until
from ccrcore.workers import Boss, Worker

class Printer(Worker):
    def handle(self, job):
        if job == "crash":
            wait_until(lambda: os.path.exists(sys.argv[0] + ".exiting"))
            os._exit(1)
        print(job, flush=True)

if __name__ == "__main__":
    try:
        boss = Boss(
            [Printer()], isolation="process", mp_context=multiprocessing.get_context(sys.argv[1])
        )
    except Exception as error:
        sys.exit(print(type(error).__name__))
    boss.submit("crash").add_done_callback(lambda task: print(task.exception().exit_code))
    boss.submit("handled")
    threading._register_atexit(os.mkdir, sys.argv[0] + ".exiting")
"""


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_a_worker_of_the_main_script_restarts_during_exit(tmp_path, start_method):
    script_path = tmp_path / "main.py"
    script_path.write_text(MAIN_SCRIPT)
    process = run_python("-W", "ignore", script_path, start_method)
    assert (sorted(process.stdout.split()), process.stderr) == (["1", "handled"], "")


def test_a_worker_class_that_the_process_cannot_import_fails_the_boss():
    process = run_python("-c", MAIN_SCRIPT, "spawn")
    assert process.stdout == "WorkerDied\n"
    assert "Printer" in process.stderr


def test_a_crash_is_detected_while_sigchld_is_ignored(log_path):
    source = (
        "import signal, multiprocessing\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "multiprocessing.set_start_method('spawn')"
        f"{SCRIPT}print(type(boss.submit(('crash',)).exception(20)).__name__)"
    )
    assert run_script(source, log_path) == ["WorkerDied"]
