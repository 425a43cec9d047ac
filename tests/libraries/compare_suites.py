"""Runs third-party test suites with and without `ccrcore.install()`, and compares the outcomes.

Each library gets a venv with its latest sdist. This file is also the pytest plugin of those runs,
so it imports only the standard library.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

SCRIPT = Path(__file__).resolve()
CCRCORE_SOURCE = SCRIPT.parents[2] / "src"
SUITE_TIMEOUT_SECONDS = 1800
PROCESS_KEY = "(pytest process)"


@dataclass(frozen=True)
class Library:
    pip_arguments: str  # for `pip install`, in the unpacked sdist
    config_file: str = "pyproject.toml"
    deselected: dict[str, str] = field(default_factory=dict)  # node ID pattern: reason


LIBRARIES = {
    # The Trio parametrizations stay: `from_thread` and `to_thread` use the replaced classes.
    "anyio": Library(
        ".[trio] --group test",
        deselected={
            r"test_dynamic_async_fixture_access_does_not_hang": (
                "flaky without ccrcore: a pytest subprocess exceeds its 3 s timeout under CPU load"
            ),
            r"test_sourceless_install": "runs pip against a package index",
            r"test_(getaddrinfo|getnameinfo|connect_tcp_getaddrinfo_context)\b": "queries DNS",
            r"test_sockets.*\[.*\bipv6\b": "queries DNS if /etc/hosts has no IPv6 localhost",
            r"TestConnectedUDPSocket|TestUDPSocket::test_aclose_during_send"
            r"|test_connection_refused|test_happy_eyeballs_refcycles": (
                "addresses a port on which the test has started no server"
            ),
            r"test_(happy_eyeballs|bind_link_local|tcp_listener_(same_port|dualstack_disabled))\b"
            r"|TestUDPSocket::test_create_(unbound_socket|socket_bound_to_port)": (
                "binds an address other than loopback"
            ),
        },
    ),
    "apscheduler": Library(
        ".[gevent,sqlalchemy,tornado,twisted] anyio pytz",
        deselected={
            r"test_jobstores.*(etcd|mongodb|redis|rethinkdb|zookeeper)": "needs a database server"
        },
    ),
    "asgiref": Library(".[tests]", config_file="setup.cfg"),
    "futurist": Library(". --requirement test-requirements.txt"),
    "pykka": Library(". --group tests"),
}


# The pytest plugin. `run_suite` sets the environment variables.


def record_outcome(node_id: str, outcome: str) -> None:
    # One append per outcome, so that a crash loses none.
    with open(os.environ["SUITE_OUTCOMES"], "a") as file:
        print(json.dumps([node_id, outcome]), file=file)


def check_installation() -> None:
    import concurrent.futures
    import queue
    import threading

    expected = os.environ["SUITE_MODE"] == "ccrcore"
    for cls in (queue.Queue, threading.Event, concurrent.futures.ThreadPoolExecutor):
        is_replaced = any(base.__module__.startswith("ccrcore") for base in cls.__mro__)
        if is_replaced != expected:
            raise RuntimeError(f"{cls!r} has is_replaced={is_replaced}, expected {expected}")


def pytest_pycollect_makeitem(collector: pytest.Module, name: str, obj: Any) -> list[Any] | None:
    """Collects one class per `testscenarios` scenario, which pytest does not expand."""
    if not (isinstance(obj, type) and (scenarios := getattr(obj, "scenarios", None))):
        return None
    nodes = []
    for scenario, attributes in scenarios:
        # `staticmethod` keeps a function from binding, and returns any other value unchanged.
        namespace = {key: staticmethod(value) for key, value in attributes.items()}
        cls = type(f"{name}_{scenario}", (obj,), {**namespace, "scenarios": None})
        setattr(collector.obj, cls.__name__, cls)
        nodes.append(
            collector.ihook.pytest_pycollect_makeitem(
                collector=collector, name=cls.__name__, obj=cls
            )
        )
    return nodes


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    patterns = LIBRARIES[os.environ["SUITE_LIBRARY"]].deselected
    selected = []
    for item in items:
        if any(re.search(pattern, item.nodeid) for pattern in patterns):
            record_outcome(item.nodeid, "deselected")
        else:
            selected.append(item)
    items[:] = selected


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        record_outcome(report.nodeid, report.outcome)


def pytest_sessionfinish() -> None:
    check_installation()
    record_outcome(PROCESS_KEY, "finished")


# The driver.


def install_library(name: str, directory: Path) -> Path:
    """Installs the latest sdist in a new venv in `directory`, and returns the unpacked sdist."""
    shutil.rmtree(directory, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    pip = [str(directory / "bin/python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    download = ["download", "--no-deps", "--no-binary", name, name]
    subprocess.run([*pip, *download], cwd=directory, check=True)
    (archive_path,) = directory.glob("*.tar.gz")
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory)
    sdist = directory / archive_path.name.removesuffix(".tar.gz")
    install = ["install", "pytest", "pytest-timeout", *LIBRARIES[name].pip_arguments.split()]
    subprocess.run([*pip, *install], cwd=sdist, check=True)
    return sdist


def run_suite(name: str, sdist: Path, mode: str) -> dict[str, list[str]]:
    """Returns the outcomes by node ID. A failed teardown or a subtest adds one to its test."""
    directory = sdist.parent
    outcomes_path = directory / f"{mode}.jsonl"
    outcomes_path.write_text("")
    python_path = [SCRIPT.parent]
    if mode == "ccrcore":
        # `sitecustomize` runs before pytest is imported, and in the tests' child processes too.
        site_directory = directory / "ccrcore-site"
        site_directory.mkdir(exist_ok=True)
        (site_directory / "sitecustomize.py").write_text("import ccrcore\nccrcore.install()\n")
        python_path += [site_directory, CCRCORE_SOURCE]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, python_path)),
        "PYTHONHASHSEED": "0",
        "SUITE_LIBRARY": name,
        "SUITE_MODE": mode,
        "SUITE_OUTCOMES": str(outcomes_path),
    }
    command = [str(directory / "bin/python"), "-m", "pytest", "-p", SCRIPT.stem, "--timeout=60"]
    command += ["-c", LIBRARIES[name].config_file]
    with open(directory / f"{mode}.log", "w") as log:
        try:
            exit_code = subprocess.run(
                command,
                cwd=sdist,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=SUITE_TIMEOUT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            exit_code = None
    outcomes: dict[str, list[str]] = {}
    for line in outcomes_path.read_text().splitlines():
        node_id, outcome = json.loads(line)
        outcomes.setdefault(node_id, []).append(outcome)
    # Exit code 1 means failed tests, which are compared; any other failure invalidates the run.
    if not outcomes.pop(PROCESS_KEY, None) or exit_code not in (0, 1):
        raise RuntimeError(f"pytest did not finish (exit_code={exit_code}): see {log.name}")
    return outcomes


def compare_outcomes(name: str, sdist: Path) -> bool:
    """Prints the library's table row and its differences, and returns whether there are none."""
    expected = run_suite(name, sdist, "standard")
    actual = run_suite(name, sdist, "ccrcore")
    differences = sorted(key for key in expected | actual if expected.get(key) != actual.get(key))
    counts = Counter(outcomes[-1] for outcomes in expected.values())
    cells = [counts[outcome] for outcome in ("passed", "failed", "skipped", "deselected")]
    print_row(sdist.name, *cells, len(differences))
    for node_id in differences:
        print(f"  {node_id}: standard {expected.get(node_id)}, ccrcore {actual.get(node_id)}")
    if differences:
        print(f"  See standard.log and ccrcore.log in {sdist.parent}")
    if not counts["passed"]:
        raise RuntimeError(f"no test passed: see {sdist.parent / 'standard.log'}")
    return not differences


def print_row(label: str, *cells: object) -> None:
    print(f"{label:<20}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", choices=LIBRARIES, help="default: all")
    parser.add_argument("--output-directory", type=Path, required=True, help="for venvs and logs")
    arguments = parser.parse_args()
    print_row("library", "passed", "failed", "skipped", "deselected", "differences")
    exit_code = 0
    for name in arguments.libraries or LIBRARIES:
        try:
            sdist = install_library(name, arguments.output_directory.resolve() / name)
            if not compare_outcomes(name, sdist):
                exit_code = 1
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{name}: {error}", flush=True)
            exit_code = 1
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
