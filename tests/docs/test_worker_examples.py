"""The examples of `ccrcore.workers`. The TCP server is tested with loopback clients."""

import contextlib
import socket
import struct
import subprocess

import pytest
from support import (
    EXAMPLES,
    TEST_TIMEOUT,
    ThreadCall,
    build_child_environment,
    build_python_command,
    run_python,
)


def test_square_roots_are_split_and_a_new_worker_takes_the_negative_ones():
    assert run_python(EXAMPLES / "square_roots.py").stdout.splitlines() == [
        "[1.0, 2.0, 3.0, 4.0]",
        "none of the 2 workers can handle this int",
        "[2j, 5.0]",
    ]


def send_request(connection, line):
    connection.sendall(line + b"\n")
    with connection.makefile("rb") as reader:
        return reader.readline()


@pytest.fixture
def connect():
    """Connects to a new server. On teardown, "stop" must close all its connections and end it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = build_python_command(EXAMPLES / "tcp_server.py")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            subprocess.Popen(command, env=build_child_environment(), **pipes)
        )
        stack.callback(server.kill)
        address = ("127.0.0.1", int(server.stdout.readline().split()[-1]))

        def connect():
            return stack.enter_context(socket.create_connection(address, TEST_TIMEOUT))

        idle = connect()
        assert send_request(idle, b"hello") == b"HELLO\n"
        yield connect
        assert send_request(connect(), b"stop") == b"STOP\n"
        assert idle.recv(1) == b""
        assert server.communicate(timeout=TEST_TIMEOUT) == ("stopped\n", "")
        assert server.returncode == 0


def test_the_server_serves_more_clients_than_it_has_workers(connect):
    def run_client(connection, client_index):
        with connection:
            return [
                send_request(connection, b"c%d-%d" % (client_index, line)) for line in range(20)
            ]

    clients = [ThreadCall(run_client, connect(), client_index) for client_index in range(12)]
    for client_index, client in enumerate(clients):
        assert client.result() == [b"C%d-%d\n" % (client_index, line) for line in range(20)]


def test_a_slow_client_does_not_block_others(connect):
    slow, quick = connect(), connect()
    for letter in b"slo":
        slow.sendall(bytes([letter]))
        assert send_request(quick, b"quick") == b"QUICK\n"
    assert send_request(slow, b"w") == b"SLOW\n"


def test_clients_that_disconnect_free_their_workers(connect):
    for reset in [True, False] * 4:
        with connect() as connection:
            assert send_request(connection, b"here") == b"HERE\n"
            connection.sendall(b"unread\nhalf a li")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
