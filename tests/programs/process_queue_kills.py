"""Kills producers and consumers of one queue at random times, and checks what was delivered.

Usage: [--kills COUNT] [--seed SEED]. The kills are divided among the scenarios of `main`.
"""

import argparse
import mmap
import os
import random
import signal
import time
import traceback
import warnings
from queue import Full

from support import wait_until

from ccrcore.multiprocessing import Queue

PROCESS_COUNT = 2  # of each role
MAX_PUTS = 1 << 18  # for one producer
PAYLOAD_SIZES = (0, 10, 100, 1000, 4000, 5000, 70_000, 300_000)


def build_payload(producer, number):
    size = PAYLOAD_SIZES[(producer + number * number // 3) % len(PAYLOAD_SIZES)]
    return bytes([producer % 251, number % 251]) * (size // 2)


class Scenario:
    """Each process has a number, and writes only its own cells of the shared tables."""

    def __init__(self, maxsize, kill_count):
        self.queue, self.maxsize = Queue(maxsize), maxsize
        process_limit = kill_count + 2 * PROCESS_COUNT
        self.call_counts = memoryview(mmap.mmap(-1, 8 * process_limit)).cast("q")
        self.deliveries = mmap.mmap(-1, MAX_PUTS * process_limit)
        self.stop_flag = mmap.mmap(-1, 1)
        self.roles, self.pids = [], {}

    def produce(self, producer):
        for number in range(MAX_PUTS):
            while self.queue.qsize() > 200 and not self.stop_flag[0]:  # bounds the test's memory
                time.sleep(0.0005)
            if self.stop_flag[0]:
                return
            self.queue.put((producer, number, build_payload(producer, number)))
            self.call_counts[producer] = number + 1
        wait_until(lambda: self.stop_flag[0])

    def consume(self, consumer):
        last_numbers = {}
        for producer, number, payload in iter(self.queue.get, None):
            assert payload == build_payload(producer, number), "an item is corrupt"
            assert number > last_numbers.get(producer, -1), "items are out of order"
            last_numbers[producer] = number
            self.deliveries[producer * MAX_PUTS + number] += 1
            self.call_counts[consumer] += 1

    def start_process(self, role):
        index = len(self.roles)
        self.roles.append(role)
        self.pids[index] = os.fork()
        if self.pids[index] == 0:
            try:
                getattr(self, role)(index)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

    def list_processes(self, *roles):
        return [index for index in self.pids if self.roles[index] in roles]

    def join_process(self, index, expected_status):
        status = os.waitstatus_to_exitcode(os.waitpid(self.pids.pop(index), 0)[1])
        assert status == expected_status, f"a process in {self.roles[index]} exited with {status}"

    def wait_for_progress(self):
        """Every process, and so each survivor of the last kill, must complete another call."""
        counts = {index: self.call_counts[index] for index in self.pids}
        wait_until(
            lambda: all(
                self.call_counts[index] > count or count == MAX_PUTS
                for index, count in counts.items()
            )
        )

    def run(self, victim_roles, kill_count, generator):
        """Returns the numbers of completed puts, lost items and killed consumers."""
        for role in ("produce", "consume") * PROCESS_COUNT:
            self.start_process(role)
        for _ in range(kill_count):
            self.wait_for_progress()
            time.sleep(generator.random() / 1000)
            victim = generator.choice(self.list_processes(*victim_roles))
            os.kill(self.pids[victim], signal.SIGKILL)
            self.join_process(victim, -signal.SIGKILL)
            self.start_process(self.roles[victim])
        self.stop_flag[0] = 1
        for index in self.list_processes("produce"):
            self.join_process(index, 0)
        for _ in range(PROCESS_COUNT):
            self.queue.put(None)
        for index in self.list_processes("consume"):
            self.join_process(index, 0)
        self.check_capacity()
        return self.check_deliveries()

    def check_capacity(self):
        assert self.queue.empty()
        for _ in range(self.maxsize):
            self.queue.put_nowait(None)
        if self.maxsize:
            try:
                self.queue.put_nowait(None)
            except Full:
                return
            raise AssertionError("the queue exceeded maxsize")

    def check_deliveries(self):
        put_count = lost_count = 0
        for producer in (index for index, role in enumerate(self.roles) if role == "produce"):
            count, start = self.call_counts[producer], producer * MAX_PUTS
            deliveries = self.deliveries[start : start + count + 1]  # with an unrecorded put
            assert max(deliveries) <= 1, "an item was delivered twice"
            put_count += count
            lost_count += deliveries[:count].count(0)
        killed_count = self.roles.count("consume") - PROCESS_COUNT
        assert lost_count <= killed_count, f"{killed_count} consumers lost {lost_count} items"
        return put_count, lost_count, killed_count


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    generator, kill_count = random.Random(arguments.seed), arguments.kills // 4
    for maxsize in (0, 3):
        for victim_roles in (["produce"], ["produce", "consume"]):
            scenario = Scenario(maxsize, kill_count)
            try:
                counts = scenario.run(victim_roles, kill_count, generator)
            finally:
                for pid in scenario.pids.values():
                    os.kill(pid, signal.SIGKILL)
            print("{} puts, {} lost with {} killed consumers".format(*counts))


if __name__ == "__main__":
    main()
