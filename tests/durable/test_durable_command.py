"""The `ccrcore queue` command."""

import contextlib
import json
import os
import sqlite3
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support import TEST_TIMEOUT, build_child_environment, build_python_command
from support.durable import consume, fail_next, make_file_location

from ccrcore.durable import DurableQueue, Letter, RetryPolicy
from ccrcore.durable._command import main


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


@pytest.fixture
def queue(open_queue):
    """Has the poison messages "a", "b" and "c"."""
    queue = open_queue(retry=RetryPolicy(retries=0, cycles=0))
    queue.send_many([{"n": 1}, None, 10**5000], ids=["a", "b", "c"])
    for _ in range(3):
        fail_next(queue)
    return queue


@pytest.fixture
def run_command(capsys):
    def run_command(*arguments):
        try:
            exit_code = main(["queue", *map(str, arguments)])
        except SystemExit as error:
            exit_code = error.code
        stdout, stderr = capsys.readouterr()
        return exit_code, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_command


def test_counts_requeue_and_purge(queue, location, run_command):
    target = (location.address, "jobs")
    counts = {"ready": 0, "delayed": 0, "leased": 0, "poison": 3, "dead": 0}
    assert run_command("counts", *target) == (0, [counts], "")
    assert run_command("requeue", *target, "poison", "--id", "a") == (0, [{"requeued": 1}], "")
    assert run_command("purge", *target, "poison")[0] == 2
    assert run_command("purge", *target, "poison", "--all") == (0, [{"purged": 2}], "")
    assert run_command("purge", *target, "poison", "--all") == (0, [{"purged": 0}], "")
    assert consume(queue) == [{"n": 1}]


def test_list_prints_each_letter(queue, location, run_command):
    exit_code, letters, _ = run_command("list", location.address, "jobs", "poison")
    assert exit_code == 0
    assert [letter["body"] for letter in letters[:2]] == ["{'n': 1}", "None"]
    for printed, letter in zip(letters, queue.letters("poison"), strict=True):
        assert (printed["id"], printed["attempts"], printed["properties"]) == (letter.id, 1, {})
        assert printed["reason"] == "ZeroDivisionError: on purpose"
        assert "in fail_next" in printed["traceback"]
        assert datetime.fromisoformat(printed["time"]) == letter.time
    assert run_command("list", location.address, "jobs", "poison", "--limit=2")[1] == letters[:2]


def test_list_prints_any_amqp_property(queue, location, run_command, monkeypatch):
    headers = {b"\xff": [Decimal("1.5"), datetime(2026, 1, 1, tzinfo=UTC), b"\0", float("nan")]}
    letter = Letter("a", None, 1, "reason", b"\xc1", "", None, {"headers": headers})
    monkeypatch.setattr(DurableQueue, "letters", lambda *_: [letter])
    (printed,) = run_command("list", location.address, "jobs", "poison")[1]
    assert (printed["body"], printed["time"]) == (r"b'\xc1'", None)
    expected = ["1.5", "2026-01-01T00:00:00+00:00", r"b'\x00'", "nan"]
    assert printed["properties"] == {"headers": {r"b'\xff'": expected}}


@pytest.mark.parametrize(("action", "verb"), [("requeue", "requeued"), ("purge", "purged")])
def test_an_unknown_id_fails_and_is_named(queue, location, run_command, action, verb):
    ids = ["--id", "a", "--id", "a", "--id", "user:7@shop", "--id", "x"]
    assert run_command(action, location.address, "jobs", "poison", *ids) == (
        1,
        [{verb: 1}],
        "ccrcore queue: not found on the poison shelf of queue 'jobs': "
        f"'user:7@shop', 'x'; {verb}: 'a'\n",
    )
    assert queue.counts().poison == 2


def test_an_unknown_queue_fails_and_is_not_created(queue, location, run_command):
    for _ in range(2):
        exit_code, output, error = run_command("counts", location.address, "jbos")
        assert (exit_code, output, error.count("\n")) == (1, [], 1)
        assert "'jbos'" in error


@pytest.mark.parametrize("name", ["absent.db", "application.db", "empty.db", "notes.txt", "."])
def test_a_file_without_queues_fails_and_is_not_changed(tmp_path, run_command, name):
    with contextlib.closing(sqlite3.connect(tmp_path / "application.db")) as connection:
        connection.execute("CREATE TABLE users (name)")
    (tmp_path / "empty.db").touch()
    (tmp_path / "notes.txt").write_text("not a database\n" * 20)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    exit_code, output, error = run_command("counts", tmp_path / name, "jobs")
    assert (exit_code, output, error.count("\n")) == (1, [], 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_a_store_must_exist_and_belong_to_a_broker(queue, location, tmp_path, run_command):
    url, absent_path = "amqp://broker.invalid", tmp_path / "absent.db"
    for arguments, message in [
        (["counts", url, "jobs", "--store", absent_path], "no file"),
        (["list", url, "jobs", "unsent"], "--store"),
        (["counts", location.address, "jobs", "--store", location.address], "amqp://"),
    ]:
        exit_code, _, error = run_command(*arguments)
        assert exit_code == 1
        assert message in error
    assert not absent_path.exists()


@pytest.mark.parametrize("password", ["hunter2", "hunter2@/?#", "a'\\\nhunter2", "\"'hunter2"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["amqp://user:{}@broker.invalid"],
        ["amqp://broker.invalid/?password={}"],
        ["amqp://user:{}"],
        ["list", "jobs", "poison", "amqp://user:{}@broker.invalid"],
        ["counts", "a.db", "jobs", "--url=amqp://user:{}@broker.invalid"],
        ["list", "a.db", "jobs", "dead", "--limit=amqp://user:{}@broker.invalid"],
        ["counts", "amqp:/user:{}@broker.invalid", "jobs"],
        ["counts", "user:{}@broker.invalid", "jobs"],
        ["counts", "ampq://user:{}@broker.invalid", "jobs"],
    ],
)
def test_no_error_shows_a_password(run_command, arguments, password):
    exit_code, _, error = run_command(*(each.format(password) for each in arguments))
    assert exit_code != 0
    assert error
    assert "hunter2" not in error


def test_a_closed_stdout_pipe_prints_no_traceback(queue, location):
    source = "import sys; from ccrcore.durable._command import main; sys.exit(main())"
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as stdout:
        result = subprocess.run(
            build_python_command("-c", source, "queue", "list", location.address, "jobs", "poison"),
            env=build_child_environment(),
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=TEST_TIMEOUT,
        )
    assert (result.returncode, result.stderr) == (141, b"")
