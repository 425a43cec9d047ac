"""Detects a deadlock in which every thread of a dispatcher is blocked."""

import threading
from _collections_abc import Callable

from .._core.base.pool import Pool
from .._core.common.signals import list_custom_handlers
from .._core.dispatch.closing import is_work_in_progress
from .._core.dispatch.inspection import is_suspended
from .._core.wait.blocking import get_sleep_state
from ._shutdown import closing_threads, list_tasks


def is_process_stalled(list_pools: Callable[[], list[Pool]]) -> bool:
    """Returns whether jobs are queued while no thread, timer or signal can unblock a worker.

    The reads are not atomic, so the counts are compared again at the end.
    """
    pools = list_pools()
    counts = [pool.get_counts() for pool in pools]
    has_timed_wait, is_main_blocked = get_sleep_state()
    known_threads = set(closing_threads.copy().values()).union(*map(Pool.get_live_threads, pools))
    if is_main_blocked or not threading.main_thread().is_alive():
        known_threads.add(threading.main_thread())
    if (
        has_timed_wait
        or list_custom_handlers()
        or not known_threads.issuperset(threading.enumerate())
    ):
        return False
    return (
        any(count["queued"] for count in counts)
        and all(map(_is_pool_stalled, pools))
        and all(is_suspended(task) and not is_work_in_progress(task) for task in list_tasks(pools))
        and counts == [pool.get_counts() for pool in pools]
        and get_sleep_state() == (False, is_main_blocked)
    )


def _is_pool_stalled(pool: Pool) -> bool:
    counts = pool.get_counts()
    is_idle = pool.get_quiescence()[0] or counts["blocked"] == counts["threads"]
    return is_idle and pool.get_seconds_to_next_timer() == float("inf")
