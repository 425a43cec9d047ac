"""The per-thread count that a host uses to detect a call from its own code."""

import threading

from support import TEST_TIMEOUT, ThreadCall

from ccrcore._core.task.hosting import NestingState, call_nested


def test_each_thread_sees_only_its_own_depth():
    state, barrier = NestingState(), threading.Barrier(4)

    def record_depths(remaining_count, depths):
        if remaining_count:
            call_nested(state, record_depths, remaining_count - 1, depths)
        else:
            barrier.wait(TEST_TIMEOUT)
        depths.append(state.depth)
        return depths

    for _ in range(20):
        calls = [ThreadCall(record_depths, count, []) for count in range(4)]
        assert [call.result() for call in calls] == [[0], [1, 0], [2, 1, 0], [3, 2, 1, 0]]


def test_states_that_are_nested_in_one_thread_count_separately():
    first, second = NestingState(), NestingState()
    first += 1
    second += 2
    assert (first.depth, second.depth) == (1, 2)
    first -= 1
    second -= 1
    first += 3
    assert (first.depth, second.depth) == (3, 1)
    first -= 3
    second -= 1
    assert (first.depth, second.depth) == (0, 0)
