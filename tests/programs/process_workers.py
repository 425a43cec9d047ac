"""Workers for tests of process isolation. A child process imports them by name."""

import os
import signal
import subprocess
import time

from support import wait_until

from ccrcore.workers import Worker


class UnloadableError(Exception):
    """It can be pickled, but not unpickled."""

    def __init__(self, first, second):
        super().__init__(first)


class Token:
    """A result whose instances can be counted."""


def raise_timeout(*_):
    raise TimeoutError


class Interpreter(Worker):
    """Calls the method that a job names, and logs its own lifecycle to a file."""

    def __init__(self, log_path):
        self.log_path = log_path

    def write_log(self, line):
        with self.log_path.open("a") as file:
            print(line, file=file)

    def setup(self):
        if self.log_path.with_suffix(".broken").exists():
            raise OSError("setup failed")
        self.write_log("setup")

    def teardown(self):
        self.write_log("teardown")

    def can_handle(self, job):
        return hasattr(self, job[0])

    def handle(self, job):
        return getattr(self, job[0])(*job[1:])

    def get_process_id(self):
        return os.getpid()

    def echo(self, value):
        return value

    def divide(self, number):
        return 1 / number

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def return_unpicklable(self):
        return lambda: None

    def raise_unpicklable(self):
        raise ValueError(lambda: None)

    def raise_unloadable(self):
        raise UnloadableError(1, 2)

    def run_follow_up(self, *job):
        return self.boss.submit(job).result()

    def submit_unloadable(self):
        self.boss.submit(("echo", UnloadableError(1, 2)))

    def run_until_stopped(self):
        self.write_log("started")
        while not self.stopping:
            time.sleep(0.001)
        return "stopped"

    def call_boss_until_stopped(self):
        self.write_log("started")
        while not self.stopping:
            self.boss.stats()
        return "stopped"

    def stop_boss(self):
        self.boss.stop()
        return self.stopping

    def install_raising_handler(self):
        signal.signal(signal.SIGUSR1, raise_timeout)
        return os.getpid()

    def interrupt_wait_for_follow_up(self):
        task = self.boss.submit(("signal_blocked_process", self.install_raising_handler()))
        try:
            task.wait()
        except TimeoutError:
            self.write_log("interrupted")
        return task.result()

    def signal_blocked_process(self, process_id):
        wait_until(self.log_path.with_suffix(".blocked").exists)
        os.kill(process_id, signal.SIGUSR1)
        wait_until(lambda: "interrupted" in self.log_path.read_text())
        return "signalled"

    def create_token(self):
        return Token()

    def run_follow_ups_until_stopped(self, follow_up_count):
        for _ in range(follow_up_count):
            self.boss.submit(("create_token",)).wait()
        self.call_boss_until_stopped()

    def save_follow_up_method(self):
        self.get_saved_result = self.boss.submit(("echo", "first")).result

    def call_saved_method(self):
        _task = self.boss.submit(("echo", "second"))
        return self.get_saved_result()

    def return_follow_up(self):
        return self.boss.submit(("echo", 1))

    def interrupt_subprocess(self):
        return subprocess.run(["sh", "-c", "kill -INT $$"], check=False).returncode

    def fork_idle_process(self):
        if (process_id := os.fork()) == 0:
            signal.pause()
        return process_id
