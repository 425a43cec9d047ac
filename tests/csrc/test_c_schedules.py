"""Runs the real C core through every small schedule of the scenarios in tests/csrc/explore.

EXTRA_PREEMPTIONS=1 allows one more preemption, which takes about forty times as long.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.c_programs import COMPILER, CSRC, TESTS, run_checked, run_command

pytestmark = pytest.mark.native

EXPLORER = TESTS / "csrc/explore"
SCENARIOS = [
    name
    for path in sorted(EXPLORER.glob("*.c"))
    for name in re.findall(r"SCENARIO\((\w+),", path.read_text())
]
# explorer.c replaces os.c and includes parker.c, and shm_model.c replaces shm_os.c.
EXCLUDED_SOURCES = {"os.c", "parker.c", "shm_os.c"}
FLAGS = [
    *("-std=gnu11", "-Wall", "-Wextra", "-O1", "-U_FORTIFY_SOURCE"),
    *("-D_GNU_SOURCE=", "-DCCR_TINY", "-DCCR_PARALLEL", "-include", EXPLORER / "shim.h"),
]

# Values: file, original text, mutated text, scenario, pattern of the expected failure.
MUTATIONS = {
    "no-poll-after-linking": (
        "native/word_port.c",
        "ccr_wait_link(&self.wait);\n        status = ccr_wait_try(&self.node);",
        "status = ccr_wait_try(&self.node);\n        ccr_wait_link(&self.wait);",
        "post_against_link",
        "deadlock",
    ),
    "no-waiter-check-after-a-push": (
        "port/port.h",
        "if (status == CCR_OK && !ccr_wait_list_is_empty(&port->takers)) ccr_port_match_takers",
        "if (false) ccr_port_match_takers",
        "post_against_link",
        "deadlock",
    ),
    "no-deque-check-before-parking": (
        "scheduler/idle.c",
        "(ccr_idle_has_work(sched) || has_unmonitored_job(sched))",
        "(ccr_ready_list_has_jobs(&sched->ready) || has_unmonitored_job(sched))",
        "spawn_against_sleep",
        "deadlock",
    ),
    "no-slot-check-after-monitoring-ends": (
        "scheduler/idle.c",
        " || has_unmonitored_job(sched))",
        ")",
        "resume_against_monitor",
        "deadlock",
    ),
    "the-last-searcher-wakes-no-worker": (
        "scheduler/idle.c",
        "if (ccr_fetch_add(&sched->searching, -1) > 1) return;",
        "if (ccr_fetch_add(&sched->searching, -1) > 0) return;",
        "the_last_searcher_wakes_another",
        "deadlock",
    ),
    "a-join-skips-a-head-lock": (
        "port/branch.c",
        "for (int i = 0; i < branch->span; i++) ccr_queue_lock(",
        "for (int i = 1; i < branch->span; i++) ccr_queue_lock(",
        "take_against_join",
        "broken invariant|deadlock|crash",
    ),
    "a-close-ignores-the-tail-lock": (
        "port/queue.c",
        "if (!(word & CCR_END_LOCKED) && ccr_cas_unless_gil(",
        "if ((flag == CCR_TAIL_CLOSED || !(word & CCR_END_LOCKED)) && ccr_cas_unless_gil(",
        "post_against_close",
        "broken invariant|deadlock",
    ),
    "a-block-is-freed-under-a-reader": (
        "port/queue.c",
        "retire_block(finished);",
        "free_block(finished);",
        "takers_leave_a_block",
        "use after free",
    ),
    "a-notification-is-not-forwarded": (
        "port/port.c",
        "match_waiters_locked(node->source, list, &fired);",
        "{}",
        "a_notification_is_forwarded",
        "broken invariant",
    ),
    "an-owner-stays-in-a-notified-run": (
        "port/runs.c",
        "if (!ccr_load(&node->in_notified_run, seq_cst)) continue;",
        "if (true) continue;",
        "posts_against_notified_run",
        "deadlock",
    ),
    "a-notified-run-trusts-a-stale-state": (
        "port/runs.c",
        "if (ccr_load(&node->wait->state, seq_cst) == CCR_NOTIFIED) {",
        "if (true) {",
        "posts_against_notified_run",
        "deadlock",
    ),
    "a-child-is-armed-without-a-poll": (
        "port/group.c",
        "!ccr_wait_has_ready_branch(wait) && ",
        "",
        "posts_against_wait_group",
        "deadlock",
    ),
    "a-ring-is-freed-under-a-thief": (
        "scheduler/deque.c",
        "ccr_load(&deque->thief_count, seq_cst) > 0;",
        "false;",
        "growth_against_steal",
        "use after free",
    ),
    "a-thief-ignores-a-failed-cas": (
        "scheduler/deque.c",
        "ccr_cas(&deque->top, &top, top + 1) ?",
        "(ccr_cas(&deque->top, &top, top + 1), true) ?",
        "pop_against_steal",
        "broken invariant",
    ),
    "a-record-is-published-before-its-copy": (
        "shm/shm_queue.c",
        "    if (!payload) return CCR_SHM_FAILED;\n    for (",
        "    header->payload_position = position;\n"
        "    ccr_shm_advance_cursor(&shared->tail, tail.count + 1, position + size, 0);\n    for (",
        "shm_one_slot_is_reused",
        "corrupt record",
    ),
    "a-record-is-freed-before-its-copy": (
        "shm/shm_queue.c",
        "if (size) memcpy(",
        "ccr_shm_advance_cursor(&shared->head, head.count + 1, next_position, taker);\nmemcpy(",
        "shm_wrap_and_growth_against_takes",
        "corrupt record",
    ),
    "a-cursor-has-one-slot": (
        "shm/shm_state.h",
        "    cursor->slots[count & 1].taker = taker;",
        "    cursor->slots[count & 1].taker = taker;\n"
        "    cursor->slots[~count & 1].position = position;",
        "shm_receipts_of_two_takers",
        "corrupt record|crash",
    ),
    "a-woken-thread-wakes-no-other": (
        "shm/shm_queue.c",
        "length) > 1) {",
        "length) > 2) {",
        "shm_puts_wake_two_consumers",
        "lost wake-up",
    ),
    "a-woken-thread-leaves-the-bit-clear": (
        "shm/shm_queue.c",
        "    ccr_shm_event_prepare(event);\n    uint64_t",
        "    uint64_t",
        "shm_takes_wake_two_producers",
        "lost wake-up",
    ),
    "no-check-before-a-shared-sleep": (
        "shm/shm_queue.c",
        "if (ccr_shm_is_met(queue, condition)) return;",
        "",
        "shm_one_slot_is_reused",
        "lost wake-up",
    ),
    "a-put-wakes-one-watcher": (
        "shm/shm_queue.c",
        "watch_event, INT_MAX)",
        "watch_event, 1)",
        "shm_a_put_wakes_every_watcher",
        "lost wake-up",
    ),
    "a-shared-sleep-has-no-recheck": (
        "shm/shm_event.h",
        "deadline < recheck_time ? deadline : recheck_time",
        "deadline",
        "shm_one_slot_is_reused",
        "blocked survivor",
    ),
    "a-withdrawal-ignores-the-head": (
        "shm/shm_queue.c",
        "ticket.sequence > ccr_load(",
        "ticket.sequence >= ccr_load(",
        "shm_withdraw_against_take",
        "broken invariant",
    ),
    "a-trim-releases-the-tail-header": (
        "shm/shm_rings.c",
        "if (kept >= start) {",
        "if (false) {",
        "shm_trim_against_put_and_take",
        "uncommitted memory",
    ),
    "a-wrap-overwrites-the-head-header": (
        "shm/shm_rings.c",
        "ring_start + length <= head;",
        "ring_start + length <= head + 16;",
        "shm_random_operations_match_a_list",
        "corrupt record|broken invariant|crash",
    ),
    "growth-enters-the-head-ring": (
        "shm/shm_rings.c",
        "if (ring == head_ring) ring++;",
        "",
        "shm_random_operations_match_a_list",
        "corrupt record|broken invariant|crash",
    ),
    "a-put-ignores-the-committed-prefix": (
        "shm/shm_rings.c",
        "position + length <= committed_end &&",
        "",
        "shm_random_operations_match_a_list",
        "uncommitted memory",
    ),
    "a-failed-commit-releases-a-header": (
        "shm/shm_rings.c",
        "if (start < position) start = round_up_to_step(position);",
        "",
        "shm_random_operations_match_a_list",
        "uncommitted memory",
    ),
    "a-take-drops-the-previous-receipt": (
        "shm/shm_queue.c",
        "head = publish_receipt(shared);",
        "head = ccr_shm_read_cursor(&shared->head);",
        "shm_receipts_of_two_takers",
        "broken invariant",
    ),
}


def list_sources(csrc):
    return [
        *EXPLORER.glob("*.c"),
        *(c for c in csrc.rglob("*.c") if c.name not in EXCLUDED_SOURCES),
    ]


def build_explorer(directory, csrc, selected_sources, *flags):
    def compile_source(source):
        core_flags = ["-DEXPLORING_CORE"] if source.is_relative_to(csrc) else []
        if source.is_relative_to(csrc / "shm"):
            core_flags.append("-DEXPLORING_SHM")
        run_checked(
            *COMPILER, *FLAGS, *core_flags, *flags, "-iquote", csrc, "-c", source, cwd=directory
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_source, selected_sources))
    run_checked(*COMPILER, *directory.glob("*.o"), "-o", directory / "explorer")
    return directory / "explorer"


@pytest.fixture(scope="module")
def explorer(tmp_path_factory):
    return build_explorer(tmp_path_factory.mktemp("explorer"), CSRC, list_sources(CSRC), "-Werror")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_small_schedule_is_correct(explorer, scenario):
    result = run_command(explorer, scenario, os.environ.get("EXTRA_PREEMPTIONS", "0"))
    print(result.stdout)
    assert result.returncode == 0
    assert int(re.search(r"(\d+) schedules", result.stdout)[1]) > 1


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_mutation_is_reported_with_its_schedule(explorer, mutation, tmp_path):
    file, original, mutated, scenario, expected_failure = MUTATIONS[mutation]
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    text = (csrc / file).read_text()
    assert text.count(original) == 1
    (csrc / file).write_text(text.replace(original, mutated))
    objects = shutil.copytree(explorer.parent, tmp_path / "objects")
    changed = [csrc / file] if file.endswith(".c") else list_sources(csrc)
    if file.startswith("shm/") and file.endswith(".h"):
        changed = [source for source in changed if source.name.startswith("shm_")]

    result = run_command(build_explorer(objects, csrc, changed, "-O0"), scenario, "0")

    assert result.returncode == 1
    assert re.match(r"schedule:\n  thread \d  \w+\.[ch]:\d+ ", result.stdout)
    assert re.match(expected_failure, result.stdout.splitlines()[-1]), result.stdout
