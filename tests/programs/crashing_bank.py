"""Runs transfers through two queues while killing producers and consumers, then checks the ledger.

Usage: LOCATION OPTIONS_AS_JSON SEED TRANSFERS KILLS. A transfer's commit debits one account and
sends a message, whose commit credits the other. No effect is idempotent, so duplicates are visible.
"""

import json
import multiprocessing
import random
import signal
import sys
import threading
import time
from collections import Counter

from ccrcore.durable import Counts, DurableQueue, LeaseLost, RetryPolicy

ACCOUNT_COUNT = 20
PRODUCER_COUNT = CONSUMER_COUNT = 2

location, options = sys.argv[1], json.loads(sys.argv[2])
seed, transfer_count, kill_count = map(int, sys.argv[3:])
rng = random.Random(seed)
transfers = [
    [*rng.sample(range(ACCOUNT_COUNT), 2), rng.randint(1, 999)] for _ in range(transfer_count)
]

fork_context = multiprocessing.get_context("fork")
sent_counts = fork_context.RawArray("q", PRODUCER_COUNT)  # completed sends per producer
send_limit = fork_context.RawValue("q", 0)  # throttles producers until the last kill


def open_queue(name):
    retry = RetryPolicy(retries=kill_count + 1000, cycles=0)
    return DurableQueue(location, name, retry=retry, lease=0.5, **options)


def produce(index):
    queue = open_queue("debits")
    assigned_numbers = range(index, transfer_count, PRODUCER_COUNT)
    while True:
        numbers = assigned_numbers[sent_counts[index] :][: random.choice([1, 1, 5])]
        limit = send_limit.value  # read once: an increase during the filter would skip a number
        numbers = [n for n in numbers if n < limit]
        if numbers:
            queue.send_many([[n, *transfers[n]] for n in numbers], ids=map(str, numbers))
            sent_counts[index] += len(numbers)
        else:
            time.sleep(0.001)


def record_entry(message, number, account, amount):
    def write(db):
        db.execute("UPDATE accounts SET balance = balance + ? WHERE id = ?", (amount, account))
        db.execute("INSERT INTO ledger VALUES (?, ?, ?)", (number, amount, message.attempt))

    message.on_commit(write)


def consume(_):
    debits, credits = open_queue("debits"), open_queue("credits")

    def debit(message):
        number, payer, payee, amount = message.body
        record_entry(message, number, payer, -amount)
        message.send(credits, [number, payee, amount])

    def consume_batches(queue, handle, limit):
        while True:
            try:
                with queue.receive_many(limit) as batch:
                    for message in batch:
                        handle(message)
            except LeaseLost:  # the lease can expire under CPU load
                continue

    for work in [
        (debits, debit, 1),
        (debits, debit, 4),
        (credits, lambda m: record_entry(m, *m.body), 4),
    ]:
        threading.Thread(target=consume_batches, args=work).start()
    threading.Event().wait()


def start_process(role, index):
    process = fork_context.Process(target=role, args=(index,), daemon=True)
    process.start()
    return process


def kill_process(process):
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL, f"exited before the kill: {process.exitcode=}"


def wait_until(condition, poll_interval):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline, "condition is false after 40 s"
        time.sleep(poll_interval)


def create_tables(db):
    db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance)")
    db.execute("CREATE TABLE ledger (number, amount, attempt)")
    db.executemany("INSERT INTO accounts VALUES (?, 0)", [(id,) for id in range(ACCOUNT_COUNT)])


def verify_ledger(db):
    balances, entries = Counter(), []
    for number, (payer, payee, amount) in enumerate(transfers):
        balances[payer] -= amount
        balances[payee] += amount
        entries += [(number, -amount), (number, amount)]
    expected, actual = Counter(entries), Counter(db.execute("SELECT number, amount FROM ledger"))
    assert actual == expected, f"lost: {expected - actual}, repeated: {actual - expected}"
    assert Counter(dict(db.execute("SELECT * FROM accounts"))) == balances
    assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return db.execute("SELECT count(*) FROM ledger WHERE attempt > 1").fetchone()[0]


with open_queue("debits") as queue:
    queue.transact(create_tables)
roles = [(produce, index) for index in range(PRODUCER_COUNT)]
roles += [(consume, index) for index in range(CONSUMER_COUNT)]
processes = [start_process(*role) for role in roles]
for kill_index in range(kill_count):
    send_limit.value = transfer_count * (kill_index + 1) // kill_count
    kill_threshold = rng.randrange(transfer_count * kill_index // kill_count, send_limit.value)
    wait_until(lambda kill_threshold=kill_threshold: sum(sent_counts) >= kill_threshold, 0.0005)
    process_index = rng.randrange(len(roles))
    kill_process(processes[process_index])
    processes[process_index] = start_process(*roles[process_index])

wait_until(lambda: sum(sent_counts) == transfer_count, 0.01)
with open_queue("debits") as debits, open_queue("credits") as credits:
    wait_until(lambda: debits.counts() == credits.counts() == Counts(), 0.1)
    for process in processes:
        kill_process(process)
    print(debits.transact(verify_ledger))
