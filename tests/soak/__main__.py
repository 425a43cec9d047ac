"""Soak test: sends messages through random graphs, then forks and exits while graphs run."""

import argparse
import collections
import faulthandler
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

from graph import Graph
from support import get_resident_bytes

import ccrcore as ccr

MESSAGES_PER_GRAPH = 20_000
HANG_TIMEOUT = 120
# Limits on memory growth after the first quarter of the messages, for any run length.
MAX_OBJECT_GROWTH = 2_000
MAX_BYTE_GROWTH = 32 << 20

# The expected exit status for each exit mode.
EXIT_STATUSES = {"return": 0, "exit": 3, "exception": 1, "interrupt": -signal.SIGINT}

LATEST_SEED_PATH = Path(__file__).with_name("latest-seed")

signal_port = ccr.Port()


def generate_seeds(seed, first):
    """Writes each seed to LATEST_SEED_PATH before yielding it, so a crash can be reproduced."""
    for index in itertools.count(first):
        LATEST_SEED_PATH.write_text(f"--seed {seed} --first {index}\n")
        yield f"{seed}/{index}"


def start_graph(seed, messages):
    signal.alarm(HANG_TIMEOUT)
    graph = Graph(seed, messages)
    graph.start()
    return graph


def run_messages(seeds, messages):
    totals, baseline = collections.Counter(), None
    for seed in seeds:
        graph = start_graph(seed, MESSAGES_PER_GRAPH)
        graph.finish()
        totals.update(graph.counts, signals=signal_port.clear(), graphs=1)
        del graph
        gc.collect()
        if baseline is None and totals["messages"] >= messages / 4:
            baseline = sys.getallocatedblocks(), get_resident_bytes()
        if totals["messages"] >= messages:
            break
    object_growth = sys.getallocatedblocks() - baseline[0]
    byte_growth = get_resident_bytes() - baseline[1]
    growth = f"memory changed by {object_growth:+,} objects and {byte_growth / 2**20:+.1f} MiB"
    assert object_growth < MAX_OBJECT_GROWTH and byte_growth < MAX_BYTE_GROWTH, growth
    return ", ".join([*(f"{count:,} {name}" for name, count in sorted(totals.items())), growth])


def run_forks(seeds, forks):
    for _ in range(forks):
        seed = next(seeds)
        graph = start_graph(seed, MESSAGES_PER_GRAPH // 10)
        graph.advance_to(random.Random(seed).random() / 2)
        if (child := os.fork()) == 0:
            signal.alarm(HANG_TIMEOUT)
            for port in graph.ports:
                port.clear()
            start_graph(seed + "/child", 200).finish()
            sys.exit()
        graph.finish()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == 0, f"the child exited with status {status}"
    return f"{forks:,} forks"


def exit_under_load(seed, exit_mode):
    start_graph(seed, MESSAGES_PER_GRAPH // 10).advance_to(random.Random(seed).random() / 2)
    if exit_mode == "exit":
        sys.exit(EXIT_STATUSES["exit"])
    if exit_mode == "exception":
        raise LookupError("injected exception")
    if exit_mode == "interrupt":
        signal.raise_signal(signal.SIGINT)


def run_exits(seeds, exits):
    signal.alarm(0)  # each subprocess sets its own alarm
    for index in range(exits):
        exit_mode = list(EXIT_STATUSES)[index % len(EXIT_STATUSES)]
        command = [sys.executable, sys.argv[0], "--end", next(seeds), exit_mode]
        process = subprocess.run(command, capture_output=True, text=True, timeout=2 * HANG_TIMEOUT)
        assert (
            process.returncode == EXIT_STATUSES[exit_mode]
            and "Exception ignored" not in process.stderr
        ), f"{command} exited with status {process.returncode}\n{process.stderr}"
    return f"{exits:,} exits"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="index of each phase's first graph")
    parser.add_argument("--messages", type=int, default=100_000_000)
    parser.add_argument("--forks", type=int, default=200)
    parser.add_argument("--exits", type=int, default=1000)
    parser.add_argument("--end", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()

    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # a hang dumps the stacks and is fatal
    signal.signal(signal.SIGUSR1, lambda *_: signal_port.post(None))
    sys.setswitchinterval(1e-5)
    gc.freeze()  # so that forced collections traverse only the graphs
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    if options.end:
        exit_under_load(*options.end)
        return

    for run_phase, count in (
        (run_messages, options.messages),
        (run_forks, options.forks),
        (run_exits, options.exits),
    ):
        if count:
            start_time = time.monotonic()
            summary = run_phase(generate_seeds(options.seed, options.first), count)
            print(f"{summary}, in {time.monotonic() - start_time:.0f} s", flush=True)


main()
