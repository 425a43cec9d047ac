"""Bodies arrive exactly as they were sent or are refused, and bad arguments are named."""

import dataclasses
import enum
import math
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, TypedDict

import msgspec
import pytest
from support.durable import assert_counts, consume, make_file_location

from ccrcore.durable import DurableQueue, RetryPolicy, Unsendable


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass
class Box:
    content: Any = dataclasses.field(compare=False)


@dataclasses.dataclass
class BigBox(Box):
    pass


class Point(msgspec.Struct):
    x: int


class Pair(TypedDict):
    a: int


cyclic_list = []
cyclic_list.append(cyclic_list)


@pytest.mark.parametrize(
    ("body", "body_type"),
    [
        ([None, True, -(2**63), 2**64 - 1, -0.0, math.nan, math.inf, "", "\0é", b""], None),
        ({1: {"a": []}, (1, 2): 3}, None),
        (datetime(2020, 1, 2, 3, 4, 5, 6, UTC), None),
        (datetime(2020, 1, 2), datetime),
        ((Decimal("1.10"), uuid.UUID(int=5), Level.LOW), tuple[Decimal, uuid.UUID, Level]),
        (datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=2))), datetime),
        (2**64, None),
        ({1, 2}, set[int]),
        ([Point(1)], list[Point]),
        (Box([1]), Box),
    ],
)
def test_a_body_arrives_as_it_was_sent(open_queue, body, body_type):
    queue = open_queue(type=body_type)
    queue.send(body)
    assert repr(consume(queue)) == repr([body])


@pytest.mark.parametrize(
    ("body", "body_type"),
    [
        (object(), None),
        ("\ud800", None),
        (cyclic_list, None),
        ([(1, 2)], None),
        ({"a": {1}}, None),
        (bytearray(b"a"), None),
        ({Level.LOW: 1}, None),
        (Decimal(1), None),
        (Point(1), None),
        (datetime(2020, 1, 2), None),
        ("1", int),
        (2**53 + 1, float),
        (Point("x"), Point),
        (Box((1,)), Box),
        (BigBox(1), Box),
        ({"a": 1, "b": 2}, Pair),
        ({Level.LOW}, set[int]),
        pytest.param(bytes(4 * 2**20), None, id="too large"),
    ],
)
def test_a_body_that_would_arrive_changed_is_refused(open_queue, body, body_type):
    queue = open_queue(type=body_type)
    with pytest.raises(Unsendable):
        queue.send(body)
    assert_counts(queue)


@pytest.mark.parametrize(
    ("call", "parameter_name"),
    [
        (lambda queue: queue.send(1, id=5), "id"),
        (lambda queue: queue.send(1, id="\ud800"), "id"),
        (lambda queue: queue.send(1, id="x" * 201), "id"),
        (lambda queue: queue.send(1, delay=-1), "delay"),
        (lambda queue: queue.send(1, ttl=math.nan), "ttl"),
        (lambda queue: queue.send_many("abc"), "several"),
        (lambda queue: queue.send_many([1], ids=[]), "ids"),
        (lambda queue: queue.receive("1"), "timeout"),
        (lambda queue: queue.receive_many(0), "limit"),
        (lambda queue: queue.purge("ready"), "shelf"),
        (lambda queue: queue.purge("dead", "abc"), "ids"),
        (lambda queue: queue.transact("SELECT 1"), "function"),
        (lambda _: RetryPolicy(retries=-1), "retries"),
        (lambda _: RetryPolicy(on_poison="keep"), "on_poison"),
        (lambda _: DurableQueue(":memory:", "jobs"), "file"),
        (lambda _: DurableQueue("file:///queues.db", "jobs"), "location"),
        (lambda _: DurableQueue("", ""), "name"),
        (lambda _: DurableQueue("", "jobs", lease=0), "lease"),
    ],
)
def test_a_bad_argument_is_named(open_queue, call, parameter_name):
    with pytest.raises((TypeError, ValueError), match=parameter_name):
        call(open_queue())


def test_the_default_policy_is_three_cycles_of_six():
    delays = [RetryPolicy(backoff=0).compute_delay(attempt) for attempt in range(1, 19)]
    assert delays == [*[0] * 5, 1800, *[0] * 5, 1800, *[0] * 5, None]


def test_the_default_backoff_doubles_within_each_cycle():
    for first_attempt in (1, 7, 13):
        for index, maximum in enumerate([0.5, 1, 2, 4, 8]):
            assert maximum / 2 <= RetryPolicy().compute_delay(first_attempt + index) <= maximum


def test_a_message_id_in_a_body_arrives_as_a_str(open_queue):
    queue = open_queue()
    id = queue.send(0)
    queue.send({"parent": id, id: [id]})
    body = consume(queue, 2)[1]
    assert body == {"parent": id, id: [id]}
    assert {type(each) for each in (*body, body["parent"], body[id][0])} == {str}
