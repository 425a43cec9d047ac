"""A queue in a file, under kills, pauses, power cuts and a full disk."""

import os
import signal
import subprocess

import pytest
from support import SHORT_TIMEOUT, TEST_TIMEOUT, TESTS, run_program
from support.durable import (
    assert_counts,
    consume,
    execute_sql,
    make_file_location,
    make_retry_policy,
    run_child,
    start_child,
)

from ccrcore.durable import DurableQueue


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


@pytest.fixture(scope="module")
def disk_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("disk") / "disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, TESTS / "programs/disk.c"], check=True)
    return library


@pytest.fixture
def run_on_disk(location, disk_library, monkeypatch):
    """Runs a child on the disk of programs/disk.c, whose variables `disk(name)` gives."""
    monkeypatch.setenv("LD_PRELOAD", str(disk_library), prepend=":")
    prelude = """
        import ctypes, threading
        disk = functools.partial(ctypes.c_int.in_dll, ctypes.CDLL(None))
    """
    return lambda source, status=0: run_child(location, prelude + source, status)


def open_after_power_cut(tmp_path):
    (tmp_path / "after").mkdir()
    for name in ("queues.db", "queues.db-wal"):
        if (tmp_path / f"{name}.synced").exists():
            (tmp_path / f"{name}.synced").rename(tmp_path / "after" / name)
    return DurableQueue(tmp_path / "after/queues.db", "jobs")


@pytest.mark.parametrize(
    ("transfers", "kills"), [(2000, 30), pytest.param(20_000, 200, marks=pytest.mark.slow)]
)
def test_random_kills_lose_no_transfer_and_repeat_none(location, transfers, kills):
    process = run_program("crashing_bank", location.address, "{}", 7, transfers, kills)
    assert process.stderr == ""
    assert int(process.stdout) > 0, "no kill caught a consumer with a message"


@pytest.mark.parametrize(("fsync", "expected_count"), [(True, 3), (False, 0)])
def test_a_send_survives_a_power_cut_only_because_it_syncs(
    run_on_disk, tmp_path, fsync, expected_count
):
    source = f"""
        queue = open_queue(fsync={fsync})
        queue.send_many([1, 2])
        queue.send(3)
        kill_self()
    """
    run_on_disk(source, -signal.SIGKILL)
    with open_after_power_cut(tmp_path) as queue:
        assert_counts(queue, ready=expected_count)


def test_a_commit_and_its_effects_survive_a_power_cut(run_on_disk, tmp_path):
    source = """
        queue = open_queue()
        queue.send("job")
        with queue.receive() as message:
            message.send(queue, "follow-up")
            message.on_commit(lambda db: db.execute("CREATE TABLE done AS SELECT 1"))
        kill_self()
    """
    run_on_disk(source, -signal.SIGKILL)
    with open_after_power_cut(tmp_path) as queue:
        assert consume(queue) == ["follow-up"]
        assert execute_sql(queue, "SELECT * FROM done") == [(1,)]


def test_sends_that_wait_together_share_one_sync_even_behind_a_claim(run_on_disk, tmp_path):
    source = """
        from support import ThreadCall, BlockingCallable, start_blocked_call
        queue, other = open_queue(), open_queue("other")
        other.send(0)
        with BlockingCallable() as gate:
            ThreadCall(queue.transact, gate)
            gate.wait_for_callers()
            calls = [start_blocked_call(other.receive)]
            calls += [start_blocked_call(queue.send, n) for n in range(8)]
            before = disk("sync_count").value
        for call in calls:
            call.result()
        print(disk("sync_count").value - before)
        kill_self()
    """
    assert run_on_disk(source, -signal.SIGKILL) == ["1"]
    with open_after_power_cut(tmp_path) as queue:
        assert consume(queue, 8) == list(range(8))


def test_a_full_disk_fails_the_call_and_damages_nothing(run_on_disk, open_queue):
    source = """
        with open_queue(lease=0.2) as queue:
            queue.send("before")
            message = queue.receive()
            message.send(queue, "lost with its commit")
            disk("disk_is_full").value = 1
            for call in (lambda: queue.send(b"x" * 100_000, id="a"), message.commit):
                try:
                    call()
                except StorageError as error:
                    print("full" in str(error))
            disk("disk_is_full").value = 0
            queue.send("after", id="a")
    """
    assert run_on_disk(source) == ["True", "True"]
    queue = open_queue()
    assert sorted(consume(queue, 2)) == ["after", "before"]
    assert_counts(queue)
    assert execute_sql(queue, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("is_taken_over", [True, False])
def test_a_paused_consumer_commits_only_if_its_lease_was_not_taken_over(
    location, open_queue, is_taken_over
):
    queue, output = open_queue(), open_queue("out")
    queue.send("job")
    source = """
        try:
            with open_queue(lease=0.2) as queue, open_queue("out") as output:
                with queue.receive() as message:
                    message.send(output, "from the paused_consumer")
                    print("holding")
                    input()
        except LeaseLost:
            print("refused")
    """

    def pause(_):  # inside a transaction, so that it is not stopped in one of its own
        paused_consumer.send_signal(signal.SIGSTOP)
        os.waitpid(paused_consumer.pid, os.WUNTRACED)

    with start_child(location, source) as paused_consumer:
        assert paused_consumer.stdout.readline() == "holding\n"
        queue.transact(pause)
        assert_counts(queue, ready=1)
        message = queue.receive(0) if is_taken_over else None
        paused_consumer.send_signal(signal.SIGCONT)
        assert paused_consumer.communicate("\n", TEST_TIMEOUT)[0] == (
            "refused\n" if is_taken_over else ""
        )
    if message:
        assert message.attempt == 2
        message.commit()
    assert_counts(queue)
    assert_counts(output, ready=0 if is_taken_over else 1)


def test_a_lease_survives_a_call_that_holds_the_gil_for_longer(location, open_queue):
    other_queue = open_queue()
    other_queue.send("job")
    source = """
        import ctypes
        with open_queue(lease=0.5) as queue, queue.receive():
            print("holding")
            ctypes.PyDLL(None).getchar()
    """
    with start_child(location, source) as holder:
        assert holder.stdout.readline() == "holding\n"
        with pytest.raises(TimeoutError):
            other_queue.receive(1.5)
        assert_counts(other_queue, leased=1)
        holder.communicate("\n", TEST_TIMEOUT)
        assert holder.returncode == 0
    assert_counts(other_queue)


def test_a_new_consumer_does_not_keep_alive_the_leases_of_a_dead_one(location, open_queue):
    queue = open_queue()
    queue.send_many(["lost", "held"])
    run_child(location, "held = open_queue(lease=1).receive(); kill_self()", -signal.SIGKILL)
    with queue.receive(0) as first, queue.receive(TEST_TIMEOUT) as second:  # in the same slot
        assert {first.body: first.attempt, second.body: second.attempt} == {"lost": 2, "held": 1}


def test_a_migration_killed_at_each_write_leaves_the_file_intact(run_on_disk, location, tmp_path):
    source = """
        import shutil
        from support.format_1 import FIXTURE, assert_fixture_is_intact
        for write_count in range(1, 1000):
            path = f"{sys.argv[1]}{write_count}"
            shutil.copy(FIXTURE, path)
            if (pid := os.fork()) == 0:
                disk("writes_until_kill").value = write_count
                DurableQueue(path, "jobs").close()
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert_fixture_is_intact(path)
            if status != -signal.SIGKILL:
                break
        print(status, write_count > 20)
    """
    assert run_on_disk(source) == ["0 True"]


def test_messages_whose_consumer_died_are_leased_one_at_a_time(location, open_queue):
    queue = open_queue(retry=make_retry_policy(2))
    queue.send_many(["a", "b", "fresh"])
    source = "batch = open_queue(lease=0.2).receive_many(2); kill_self()"
    run_child(location, source, -signal.SIGKILL)
    assert_counts(queue, ready=3)
    with queue.receive(0) as first:
        assert (first.body, *consume(queue)) == ("a", "fresh")
        with pytest.raises(TimeoutError):
            queue.receive(SHORT_TIMEOUT)
    assert consume(queue) == ["b"]


def test_ctrl_c_at_any_moment_loses_and_repeats_nothing_for_other_threads(location, open_queue):
    source = """
        import random, threading
        queue, noise = open_queue(), open_queue("noise")
        def send(start):
            for number in range(start, start + 300):
                queue.send(number)
        threads = [threading.Thread(target=send, args=(n,)) for n in range(0, 900, 300)]
        for thread in threads:
            thread.start()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        while any(thread.is_alive() for thread in threads):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                while True:
                    noise.send(0)
            except KeyboardInterrupt:
                pass
        queue.close()
        noise.close()
    """
    run_child(location, source)
    with open_queue().receive_many(2000, 0) as batch:
        assert sorted(message.body for message in batch) == list(range(900))
