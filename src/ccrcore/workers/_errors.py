"""The exceptions of `ccrcore.workers`."""


class NoWorker(Exception):
    """None of the boss's workers can handle the job."""


class WorkerDied(Exception):
    """A worker's process ended during a call. A negative `exit_code` is a signal's number."""

    def __init__(self, worker_name: str, method_name: str, exit_code: int) -> None:
        super().__init__(worker_name, method_name, exit_code)
        self.exit_code = exit_code

    def __str__(self) -> str:
        return "the process of {} ended during {}(), with exit code {}".format(*self.args)
