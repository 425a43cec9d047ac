"""The work that a call does must not grow with the rows that it does not concern.

It is counted in instructions of SQLite's virtual machine, so the system's load has no effect.
"""

import pytest
from support.durable import consume, execute_sql, make_file_location, make_retry_policy

ROW_COUNT = 5000


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


def count_instructions(queue, function):
    instructions, writer = [], queue._backend.writer
    for connection in (writer._file.connection, writer._reader._connection):
        connection.set_progress_handler(lambda: instructions.append(None), 1)
    function()
    return len(instructions)


@pytest.mark.parametrize("analyzed_row_count", [0, 1, 3])
def test_no_call_scans_the_table_whatever_its_statistics(open_queue, analyzed_row_count):
    """An application runs ANALYZE or `PRAGMA optimize`, typically when its queues are short."""
    queue, backlog = open_queue(retry=make_retry_policy(2)), open_queue("backlog")
    ids = list(map(str, range(ROW_COUNT)))
    backlog.send_many(range(analyzed_row_count), ids=ids[:analyzed_row_count], ttl=3600)
    execute_sql(queue, "ANALYZE")
    backlog.send_many(ids, ids=ids, ttl=3600)

    def use_queue():
        queue.send(1, id="a", delay=1e-6)
        queue.receive(1).abort()
        queue.set_aside("a")
        queue.counts()
        assert len(queue.letters("poison")) == queue.requeue("poison") == 1
        with queue.receive(1):
            last_row = "seq = (SELECT max(seq) FROM ccr_messages)"
            execute_sql(
                queue, f"UPDATE ccr_messages SET due = 1 WHERE {last_row}"
            )  # an overdue lease
            queue.send(2)
            assert consume(queue) == [2]

    assert count_instructions(queue, use_queue) < ROW_COUNT


def test_a_delay_that_ends_does_not_scan_the_leases(open_queue):
    queue = open_queue(lease=3600)
    queue.send_many(range(ROW_COUNT))
    with queue.receive_many(ROW_COUNT, 0):
        queue.send("delayed", delay=1e-6)
        assert count_instructions(queue, lambda: consume(queue)) < ROW_COUNT


def test_a_batch_that_ends_at_a_failed_message_reads_no_further(open_queue):
    queue = open_queue(retry=make_retry_policy(2))
    queue.send_many(range(ROW_COUNT))
    queue.receive_many(ROW_COUNT, 0).abort()
    assert count_instructions(queue, lambda: queue.receive_many(ROW_COUNT, 0).commit()) < ROW_COUNT
