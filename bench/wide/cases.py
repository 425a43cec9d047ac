"""The cases of the wide group. Each `on_*` module has a `create_<feature>` function."""

from bench.wide.scenario import BATCH_SIZE, CHILD_COUNT

# By feature: how many times one operation's result contains its input number.
MULTIPLICITY = {
    "receive": 1,
    "filtered": 1,
    "batch": BATCH_SIZE,
    "join": 3,
    "gather": 3,
    "align": 2,
    "timed_choice": 1,
    "bounded_send": 1,
    "ask": 1,
    "take_many": BATCH_SIZE,
    "spawn": 1,
    "children": CHILD_COUNT,
    "then": 1,
    "promise": 1,
    "sleep": 0,
    "causality": 1,
    "limited_queue": 1,
}
WAIT_MODES = ("callback", "coroutine", "generator", "thread", "asyncio")
# `take_many` blocks, so only a thread can call it.
CASES = [
    (name, wait_mode)
    for name in MULTIPLICITY
    for wait_mode in WAIT_MODES
    if name != "take_many" or wait_mode == "thread"
]
WIDTHS = (5, 50)
WORKERS = {"1 worker": 1, "default": None}


def get_peer_name(wait_mode: str) -> str:
    return "threading" if wait_mode == "thread" else "asyncio"
