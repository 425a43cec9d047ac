"""Find files with the same content.

    python examples/find_duplicates.py [DIRECTORY] [--deadline SECONDS] [--all]

The search is a pipeline:

    walk, one task per directory --> [to_hash] --> hash, concurrently --> [hashed] --> record

Both ports are bounded, which applies backpressure to the earlier stages. Only files that share
their size with another are read. Symbolic links and empty files are skipped.

The main thread does all the printing. It waits on one choice between an unreadable file, the end of
the search, a stop request and the tick that redraws the progress line.

The exit status is 0 for a complete result, 1 if a path was unreadable, 124 at the deadline and 130
after Ctrl-C. A search that stops early prints its partial result.
"""

import argparse
import enum
import hashlib
import math
import os
import signal
import sys
import sysconfig
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import ccrcore as ccr

CHUNK_BYTES = 1 << 20
MAX_GROUPS_SHOWN = 5
HASH_CONCURRENCY = min(8, os.process_cpu_count() or 1)


class File(NamedTuple):
    path: str
    size: int


class StopReason(enum.IntEnum):
    """Why a search ended early. The value is the exit status."""

    DEADLINE = 124
    INTERRUPTED = 130


class Search:
    """The ports, handlers and results of the search of one directory tree."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.to_hash: ccr.Port[File] = ccr.Port(capacity=64, name="to_hash")
        self.hashed: ccr.Port[tuple[File, bytes]] = ccr.Port(capacity=256, name="hashed")
        self.unreadable: ccr.Port[tuple[str, OSError]] = ccr.Port(name="unreadable")
        self.is_cancelled = False
        self.files_seen = 0
        self.files_to_hash = 0
        self.files_hashed = 0
        self.files_by_digest: defaultdict[bytes, list[File]] = defaultdict(list)

    async def run(self) -> None:
        files = await self.walk_directory(self.directory)
        sizes = Counter(file.size for file in files)
        candidates = [file for file in files if file.size > 0 and sizes[file.size] > 1]
        self.files_seen, self.files_to_hash = len(files), len(candidates)

        hashing = ccr.activate(
            ccr.receive(self.to_hash, self.hash_file, persist=True, concurrency=HASH_CONCURRENCY)
        )
        recording = ccr.activate(
            ccr.batch(self.hashed, 64, self.record_digests, within=0.1, persist=True)
        )

        for file in candidates:
            if self.is_cancelled:
                break
            await self.to_hash.send(file)  # Suspends only this task while the port is full.

        # A stage ends once its port is closed and drained.
        self.to_hash.close()
        await hashing
        self.hashed.close()
        await recording

    async def walk_directory(self, directory: str) -> list[File]:
        """Spawn a task for each subdirectory, and return the files of the whole subtree."""
        files: list[File] = []
        subtasks: list[ccr.Task[list[File]]] = []
        for entry in self.list_entries(directory):
            try:
                if entry.is_dir(follow_symlinks=False):
                    subtasks.append(ccr.spawn(self.walk_directory, entry.path))
                elif entry.is_file(follow_symlinks=False):
                    files.append(File(entry.path, entry.stat().st_size))
            except OSError as error:
                self.unreadable.post((entry.path, error))
        for subtask in subtasks:
            files += await subtask
        return files

    def list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        if self.is_cancelled:
            return []
        try:
            return list(os.scandir(directory))
        except OSError as error:
            self.unreadable.post((directory, error))
            return []

    def hash_file(self, file: File) -> None:
        digest = hashlib.sha256()
        try:
            with open(file.path, "rb", buffering=0) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    if self.is_cancelled:
                        return
                    digest.update(chunk)
        except OSError as error:
            self.unreadable.post((file.path, error))
        else:
            self.hashed.post((file, digest.digest()))

    def record_digests(self, results: list[tuple[File, bytes]]) -> None:
        # A persistent handler runs one call at a time by default, so this needs no lock.
        for file, digest in results:
            self.files_by_digest[digest].append(file)
        self.files_hashed += len(results)

    def cancel(self) -> None:
        """Make `run` return promptly, even while a large file is being hashed."""
        self.is_cancelled = True
        self.to_hash.clear()

    def get_duplicates(self) -> list[list[File]]:
        """Return the groups of identical files, in descending order of redundant bytes."""
        groups = [sorted(files) for files in self.files_by_digest.values() if len(files) > 1]
        return sorted(groups, key=lambda group: (-count_redundant_bytes(group), group))


class Console:
    """Prints warnings to standard error and, if that is a terminal, a progress line."""

    def __init__(self) -> None:
        self.warning_count = 0

    def show_status(self, text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def show_progress(self, search: Search) -> None:
        if not search.files_to_hash:
            self.show_status("Listing files...")
            return
        bar = "#" * (30 * search.files_hashed // search.files_to_hash)
        self.show_status(
            f"Hashing [{bar:.<30}] {search.files_hashed:,} of {search.files_to_hash:,}"
        )

    def print_warning(self, path: str, error: OSError) -> None:
        self.warning_count += 1
        self.show_status("")
        print(f"Cannot read {escape_path(path)}: {error.strerror}", file=sys.stderr)


def run_search(search: Search, console: Console, deadline: float | None) -> StopReason | None:
    """Run `search` until it ends. Return the reason if it stopped early, else None."""
    stop_requests: ccr.Port[StopReason] = ccr.Port(name="stops")
    ticks: ccr.Port[float] = ccr.Port(capacity=1, name="ticks")
    stop_reason: StopReason | None = None

    # Posting to an unbounded port is safe even in a signal handler.
    previous_handler = signal.signal(
        signal.SIGINT, lambda *_: stop_requests.post(StopReason.INTERRUPTED)
    )
    try:
        # The hash handlers block on disk I/O. One extra thread runs the other stages.
        with ccr.Dispatcher(HASH_CONCURRENCY + 1, "duplicates"):
            task = ccr.spawn(search.run)
            ccr.post_every(ticks, 0.1)
            if deadline is not None:
                ccr.post_after(stop_requests, deadline, StopReason.DEADLINE)

            while True:
                match ccr.choice(search.unreadable, task, stop_requests, ticks).wait():
                    case 0, (path, error):
                        console.print_warning(path, error)
                    case 1, _:
                        return stop_reason
                    case 2, reason:
                        stop_reason = stop_reason or reason
                        search.cancel()
                    case 3, _:
                        console.show_progress(search)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        console.show_status("")


def print_report(search: Search, seconds: float, show_all: bool) -> None:
    groups = search.get_duplicates()
    shown = groups if show_all else groups[:MAX_GROUPS_SHOWN]
    for group in shown:
        print(f"{len(group)} copies of {format_size(group[0].size)}")
        paths = group if show_all else group[:MAX_GROUPS_SHOWN]
        for file in paths:
            print(f"    {escape_path(os.path.relpath(file.path, search.directory))}")
        if len(paths) < len(group):
            print(f"    and {len(group) - len(paths):,} more")
    if len(shown) < len(groups):
        print(f"and {len(groups) - len(shown):,} more (--all lists everything)")

    print(f"\nDirectory:     {escape_path(search.directory)}")
    print(f"Files:      {search.files_seen:,} seen, {search.files_hashed:,} hashed")
    print(f"Groups:     {len(groups):,}")
    print(f"Redundant:  {format_size(sum(map(count_redundant_bytes, groups)))}")
    print(f"Time:       {seconds:.2f} s")


def count_redundant_bytes(group: list[File]) -> int:
    return group[0].size * (len(group) - 1)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:,.1f} GiB"


def escape_path(path: str) -> str:
    """Return `path` with its undecodable bytes escaped."""
    return os.fsencode(path).decode(sys.getfilesystemencoding(), "backslashreplace")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Find files with the same content.")
    parser.add_argument(
        "directory",
        nargs="?",
        default=sysconfig.get_path("stdlib"),
        help="the directory to search (default: this Python's standard library)",
    )
    parser.add_argument("--deadline", type=float, metavar="SECONDS", help="stop after this long")
    parser.add_argument("--all", action="store_true", help="list every duplicate")
    arguments = parser.parse_args(argv)
    if not os.path.isdir(arguments.directory):
        parser.error(f"{arguments.directory} is not a directory")
    if arguments.deadline is not None and not 0 <= arguments.deadline < math.inf:
        parser.error(f"--deadline must be finite and at least 0, got {arguments.deadline}")
    return arguments


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    search, console = Search(arguments.directory), Console()
    start_time = time.monotonic()
    stop_reason = run_search(search, console, arguments.deadline)
    print_report(search, time.monotonic() - start_time, arguments.all)
    if stop_reason:
        cause = "at the deadline" if stop_reason is StopReason.DEADLINE else "by Ctrl-C"
        print(f"Stopped {cause}; the answer is incomplete.", file=sys.stderr)
        return stop_reason.value
    return 1 if console.warning_count else 0


if __name__ == "__main__":
    sys.exit(main())
