"""examples/find_duplicates.py, the demo."""

import errno
import importlib.util
import os
import pty
import random
import signal
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path

import pytest
from support import EXAMPLES, TEST_TIMEOUT, build_python_command, run_python

PROGRAM = EXAMPLES / "find_duplicates.py"


@pytest.fixture
def demo():
    spec = importlib.util.spec_from_file_location("find_duplicates", PROGRAM)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def tree(tmp_path):
    """More files than the ports' capacity. Many have equal sizes, and some equal content."""
    rng, directories = random.Random(2), [tmp_path]
    for number in range(40):
        directories.append(rng.choice(directories) / f"directory{number}")
        directories[-1].mkdir()
    for number in range(600):
        content = b"%03d" % rng.randrange(200) * rng.randrange(4)
        (rng.choice(directories) / f"file{number}").write_bytes(content)
    for name, ending in (("large1", b"a"), ("large2", b"a"), ("large3", b"b")):
        (tmp_path / name).write_bytes(bytes(3 << 19) + ending)
    (tmp_path / "link").symlink_to(tmp_path / "large1")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    return tmp_path


@pytest.fixture
def huge_files(tmp_path):
    """Two sparse files that take far longer to hash than the test timeout."""
    paths = [tmp_path / "first", tmp_path / "second"]
    for path in paths:
        path.touch()
        os.truncate(path, 1 << 39)
    yield tmp_path
    for path in paths:
        path.unlink()


def find_duplicates_sequentially(directory):
    by_content = defaultdict(list)
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not path.is_symlink() and path.stat().st_size:
                by_content[path.read_bytes()].append(str(path.relative_to(directory)))
    return sorted(sorted(paths) for paths in by_content.values() if len(paths) > 1)


def parse_groups(output):
    groups = []
    for line in output.splitlines():
        if " copies of " in line:
            groups.append([])
        elif line.startswith("    "):
            groups[-1].append(line.strip())
    return sorted(groups)


def test_the_result_matches_a_sequential_search(tree):
    process = run_python(PROGRAM, tree, "--all")
    expected = find_duplicates_sequentially(tree)
    assert len(expected) > 50
    assert parse_groups(process.stdout) == expected
    assert process.stderr == ""  # No progress line, because stderr is not a terminal.


def test_without_all_the_groups_with_the_most_redundant_bytes_come_first(tree):
    lines = run_python(PROGRAM, tree).stdout.splitlines()
    assert lines[:3] == ["2 copies of 1.5 MiB", "    large1", "    large2"]
    assert (
        f"and {len(find_duplicates_sequentially(tree)) - 5} more (--all lists everything)" in lines
    )


def test_an_empty_directory_has_no_duplicates(tmp_path):
    assert "Groups:     0\n" in run_python(PROGRAM, tmp_path).stdout


def test_the_default_directory_is_the_standard_library(demo):
    assert demo.parse_arguments([]).directory == sysconfig.get_path("stdlib")


def test_a_missing_directory_is_a_usage_error(tmp_path):
    assert "is not a directory" in run_python(PROGRAM, tmp_path / "missing", status=2).stderr


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    for name in (b"plain", b"\xff"):
        (tmp_path / os.fsdecode(name)).write_bytes(b"same")
    assert parse_groups(run_python(PROGRAM, tmp_path).stdout) == [["plain", r"\xff"]]


def test_unreadable_paths_are_reported_and_the_search_continues(
    demo, tmp_path, monkeypatch, capsys
):
    # File permissions do not apply to root, so PermissionError is injected.
    def deny_locked_paths(function):
        def call(path, *args, **kwargs):
            if Path(path).name.startswith("locked"):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return function(path, *args, **kwargs)

        return call

    (tmp_path / "locked directory").mkdir()
    for name in ("a", "locked file", "z"):
        (tmp_path / name).write_bytes(b"same")
    with monkeypatch.context() as patch:
        patch.setattr(demo, "open", deny_locked_paths(open), raising=False)
        patch.setattr(os, "scandir", deny_locked_paths(os.scandir))
        assert demo.main([str(tmp_path)]) == 1

    output = capsys.readouterr()
    assert parse_groups(output.out) == [["a", "z"]]
    assert sorted(output.err.splitlines()) == [
        f"Cannot read {tmp_path / name}: Permission denied"
        for name in ("locked directory", "locked file")
    ]


def test_a_deadline_stops_the_search_in_the_middle_of_a_file(huge_files):
    process = run_python(PROGRAM, huge_files, "--deadline", 0.1, status=124)
    assert process.stderr == "Stopped at the deadline; the answer is incomplete.\n"
    assert "Groups:     0\n" in process.stdout


def test_a_terminal_shows_progress_and_ctrl_c_stops_cleanly(huge_files):
    master_fd, slave_fd = pty.openpty()
    command = build_python_command(PROGRAM, huge_files)
    with (
        open(master_fd, "rb", buffering=0) as master_file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=slave_fd) as child,
    ):
        os.close(slave_fd)

        def read_until(text, output=b""):
            while text not in output:
                output += master_file.read(1024)
            return output

        try:
            assert b"Hashing" in read_until(b"0 of 2")
            child.send_signal(signal.SIGINT)
            assert b"Traceback" not in read_until(b"Stopped by Ctrl-C")
            assert child.wait(TEST_TIMEOUT) == 130
        finally:
            child.kill()
        assert b"Groups:" in child.stdout.read()
