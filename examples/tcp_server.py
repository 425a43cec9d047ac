"""A TCP server on loopback, built from workers. It echoes each line in uppercase, until "stop".

    python examples/tcp_server.py [PORT]

The listener's one job is to accept connections, and it submits each as a follow-up job.
"""

import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from ccrcore.workers import Boss, Worker

CONNECTION_WORKERS = 4
MAX_LINE_BYTES = 4096
POLL_INTERVAL = 0.1  # maximum seconds until a worker that is blocked on a socket checks `stopping`
SEND_TIMEOUT = 10  # seconds that a send may block on a client that does not read


class Listener(Worker):
    def __init__(self, port: int) -> None:
        self.port = port

    def setup(self) -> None:
        self.socket = socket.create_server(("127.0.0.1", self.port))
        self.socket.settimeout(POLL_INTERVAL)
        self.port = self.socket.getsockname()[1]

    def can_handle(self, job: object) -> bool:
        return job == "listen"

    def handle(self, job: str) -> None:
        while not self.stopping:
            with suppress(TimeoutError):
                self.boss.submit(self.socket.accept()[0])

    def teardown(self) -> None:
        self.socket.close()


class Responder(Worker):
    def can_handle(self, job: object) -> bool:
        return isinstance(job, socket.socket)

    def handle(self, job: socket.socket) -> None:
        with job, suppress(ConnectionError, TimeoutError):  # a client may disconnect at any time
            for line in self.read_lines(job):
                job.settimeout(SEND_TIMEOUT)
                job.sendall(line.upper() + b"\n")
                if line.strip() == b"stop":
                    self.boss.stop()

    def read_lines(self, connection: socket.socket) -> Iterator[bytes]:
        partial_line = b""
        while not self.stopping and len(partial_line) <= MAX_LINE_BYTES:
            connection.settimeout(POLL_INTERVAL)
            try:
                received = connection.recv(MAX_LINE_BYTES)
            except TimeoutError:
                continue
            if not received:
                return
            *lines, partial_line = (partial_line + received).split(b"\n")
            yield from lines


def main(port: int) -> None:
    listener = Listener(port)
    with Boss([listener, *(Responder() for _ in range(CONNECTION_WORKERS))]) as boss:
        print("listening on port", listener.port, flush=True)
        boss.submit("listen").result()
    print("stopped")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
