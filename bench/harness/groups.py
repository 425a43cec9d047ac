"""Derives the rows of each group from the workloads."""

import sysconfig
from collections.abc import Iterator
from dataclasses import replace

from bench.harness.conditions import CAN_PIN
from bench.harness.row import Row
from bench.harness.runtimes import STANDARD_LIBRARY
from bench.harness.sample_set import SampleSet
from bench.harness.workload import Speedup, Workload, list_workloads, load_workload

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# Minimum ratios: more workers may be 20% slower, and a tenfold size may double the unit cost.
MORE_WORKERS_TARGET = 1 / 1.2
TENFOLD_TARGET = 1 / 2
SAVINA_MEAN_TARGET = 2


def create_main_rows() -> Iterator[Row]:
    for name in list_workloads():
        workload = load_workload(name)
        if workload.speedup:
            yield _create_comparison(name, workload, _get_target(workload.speedup))
        if workload.two_worker_speedup and (FREE_THREADED or not workload.requires_free_threading):
            subject = SampleSet("ccrcore", name, "ccrcore", ("--workers=2",))
            baseline = SampleSet("1 worker", name, "ccrcore", ("--workers=1",))
            target = workload.two_worker_speedup
            yield Row(name, workload.title, workload.unit, subject, target, [baseline])
        if workload.group == "programs" and workload.has_contention_rows and CAN_PIN:
            yield _create_pinned_program_row(name, workload)
        if workload.group in ("broker", "processes"):
            for row in _create_limit_rows(name, workload):
                yield replace(row, group=workload.group)


def create_scaling_rows() -> Iterator[Row]:
    """Yield the rows of the scaling group, whose marker and report key is "holds"."""
    for create_rows in (
        _create_worker_count_rows,
        _create_contention_rows,
        _create_tenfold_rows,
        _create_limit_rows,
    ):
        for name in list_workloads():
            if (workload := load_workload(name)).group == "main":
                yield from (replace(row, group="holds") for row in create_rows(name, workload))


def _create_comparison(name: str, workload: Workload, target: float) -> Row:
    sample_sets = {
        key: SampleSet(key, name, key, like_for_like=implementation.like_for_like)
        for key, implementation in workload.implementations.items()
    }
    subject = sample_sets.pop("ccrcore")
    go, lower_bound = sample_sets.pop("go", None), sample_sets.pop("floor", None)
    peers = list(sample_sets.values())
    return Row(
        name, workload.title, workload.unit, subject, target, peers, workload.group, go, lower_bound
    )


def _create_pinned_program_row(name: str, workload: Workload) -> Row:
    subject, peer = (SampleSet(key, name, key, ("--pinned",)) for key in ("ccrcore", "standard"))
    title = f"{workload.title}, on one core"
    return Row(f"{name}-pinned", title, workload.unit, subject, 1, [peer], workload.group)


def _get_target(speedup: Speedup) -> float:
    return speedup.free_threaded if FREE_THREADED else speedup.with_gil


def _is_timed_comparison(workload: Workload) -> bool:
    return workload.speedup is not None and workload.unit == "ns"


def _create_worker_count_rows(name: str, workload: Workload) -> Iterator[Row]:
    if not (_is_timed_comparison(workload) and workload.uses_workers):
        return
    for count, options in (("default", ()), ("32", ("--workers=32",))):
        subject = SampleSet("ccrcore", name, "ccrcore", options)
        baseline = SampleSet("1 worker", name, "ccrcore", ("--workers=1",))
        title = f"{name}, {count} workers"
        yield Row(f"{name}-workers_{count}", title, "ns", subject, MORE_WORKERS_TARGET, [baseline])


def _create_contention_rows(name: str, workload: Workload) -> Iterator[Row]:
    if not (_is_timed_comparison(workload) and workload.has_contention_rows):
        return
    stdlib_names = [
        key
        for key, implementation in workload.implementations.items()
        if implementation.runtime in STANDARD_LIBRARY and not implementation.library
    ]
    for condition, description, size in (
        ("pinned", "on one core", None),
        ("busy", "beside a busy thread", workload.busy_size),
    ):
        if stdlib_names and (CAN_PIN or condition != "pinned"):
            options = (str(size), f"--{condition}") if size else (f"--{condition}",)
            title = f"{name}, {description}" + (f", size {size:,}" if size else "")
            subject = SampleSet("ccrcore", name, "ccrcore", options)
            peers = [SampleSet(key, name, key, options) for key in stdlib_names]
            yield Row(f"{name}-{condition}", title, "ns", subject, 1, peers)


def _create_tenfold_rows(name: str, workload: Workload) -> Iterator[Row]:
    if workload.has_tenfold_row and workload.size:
        size = 10 * workload.size
        subject = SampleSet("ccrcore", name, "ccrcore", (str(size),))
        baseline = SampleSet(f"size {workload.size:,}", name, "ccrcore")
        title = f"{name}, size {size:,}"
        yield Row(f"{name}-tenfold", title, workload.unit, subject, TENFOLD_TARGET, [baseline])


def _create_limit_rows(name: str, workload: Workload) -> Iterator[Row]:
    if workload.limit is not None:
        subject = SampleSet("ccrcore", name, "ccrcore")
        yield Row(name, workload.title, workload.unit, subject, workload.limit)
