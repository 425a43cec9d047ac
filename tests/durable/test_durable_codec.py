"""The codec: exact round trips, the wire format, renamed fields and content types."""

import codecs
import collections
import dataclasses
import enum
import functools
import signal
import sys
import threading
import uuid
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.msgpack import Ext

from ccrcore.durable import MessageId, Unsendable
from ccrcore.durable._calls import get_calls
from ccrcore.durable._codec import Codec, extensions
from ccrcore.service import operation, service

MAX_SIZE = 2**24
JSON = "application/json"
PARIS = ZoneInfo("Europe/Paris")
AMBIGUOUS_TIME = datetime(2026, 10, 25, 2, 30, tzinfo=PARIS)
BIG = 2**70 + 1


def round_trip(body, body_type=None):
    return Codec(body_type, MAX_SIZE).decode(Codec(body_type, MAX_SIZE).encode(body))


@dataclasses.dataclass
class Box[T]:
    content: T


@dataclasses.dataclass(frozen=True)
class Key:
    number: int = 0


@dataclasses.dataclass
class Derived:
    number: int
    double: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.double = 2 * self.number
        self.triple = 3 * self.number
        self.event = threading.Event()
        self.owner = self

    @functools.cached_property
    def square(self):
        return self.number**2


@dataclasses.dataclass
class ExtraSlot:
    __slots__ = ("note", "number")
    number: int


@attrs.define
class Attributes:
    content: Any = attrs.field(eq=False)


class Tagged(msgspec.Struct, tag=True, rename="camel", omit_defaults=True, dict=True):
    first_value: int
    second_value: int | msgspec.UnsetType = msgspec.UNSET


class OtherTagged(msgspec.Struct, tag=True):
    old: int


class Row(msgspec.Struct, array_like=True, tag=True):
    number: int


class Coordinates(NamedTuple):
    x: int
    y: int = 0


class Magnitude(enum.Enum):
    SMALL = 1


class Text(str):
    pass


def set_attribute(record, name, value):
    setattr(record, name, value)
    return record


def nest_lists(depth, value):
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("body", "body_type"),
    [
        ([2**64, -(2**63) - 1, {BIG: -BIG, (BIG, 1): True}], None),
        (BIG, Annotated[int, msgspec.Meta(gt=0)]),
        (Box(BIG), Box[int]),
        (Attributes(BIG), Attributes),
        ((Tagged(BIG), Row(BIG)), tuple[Tagged, Row]),
        (Coordinates(BIG), Coordinates),
        ((Magnitude.SMALL, BIG), tuple[Magnitude, int]),
        ({Key(BIG): {Key(1): 2}}, dict[Key, dict[Key, int]]),
        (frozenset({BIG}), frozenset[int]),
        (
            (BIG, Decimal("1.10"), uuid.UUID(int=1), timedelta(1), bytearray(b"a"), b"b"),
            tuple[int, Decimal, uuid.UUID, timedelta, bytearray, bytes],
        ),
        (AMBIGUOUS_TIME, datetime),
        ({"at": AMBIGUOUS_TIME.replace(fold=1)}, None),
        (datetime(2026, 3, 29, 2, 30, tzinfo=PARIS), datetime),  # skipped by the transition
        (datetime(2026, 1, 1, tzinfo=ZoneInfo("UTC")), datetime),
        (datetime(2026, 1, 1, fold=1), datetime),
        (datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")), None),
        (datetime.min.replace(tzinfo=timezone(timedelta(seconds=61, microseconds=1))), None),
        (time(1, tzinfo=timezone(timedelta(seconds=7205))), time),
        (time(2, 30, fold=1, tzinfo=PARIS), time),
    ],
)
def test_an_extended_value_round_trips(body, body_type):
    assert repr(round_trip(body, body_type)) == repr(body)


@settings(deadline=None)
@given(
    st.recursive(
        st.integers(-(2**200), 2**200)
        | st.floats()
        | st.binary()
        | st.datetimes(timezones=st.sampled_from([PARIS, ZoneInfo("America/St_Johns")])),
        lambda items: st.lists(items) | st.dictionaries(st.integers() | st.text(), items),
        max_leaves=8,
    )
)
def test_any_untyped_body_round_trips(body):
    assert repr(round_trip(body)) == repr(body)


def test_an_integer_may_exceed_the_limit_on_decimal_digits():
    assert round_trip(-(10**10_000), int) == -(10**10_000)


@pytest.mark.parametrize(
    ("body", "body_type"),
    [
        ({"b": [2**64 - 1, -(2**63)], "a": datetime(2026, 1, 1, tzinfo=UTC)}, None),
        (time(1, tzinfo=timezone(timedelta(hours=2))), time),
        (Ext(extensions.EXTENSION_CODE, b"application data"), Ext),
        ([Ext(extensions.EXTENSION_CODE, b"i\1")], None),
        (Box(msgspec.Raw(msgspec.msgpack.encode(extensions.SIGNATURE))), Box[msgspec.Raw]),
        ({Key(1): 2}, dict[Key, int]),
        (Box[int](1), Box[int]),
        (Derived(2), Derived),
        (nest_lists(700, 1), None),
    ],
)
def test_the_wire_format_is_plain_messagepack_where_possible(body, body_type):
    codec = Codec(body_type, MAX_SIZE)
    assert codec.encode(body) == msgspec.msgpack.encode(body)
    assert codec.decode(msgspec.msgpack.encode(body)) == body


def test_a_raw_value_may_contain_an_extension():
    data = Codec(None, MAX_SIZE).encode([BIG])
    codec = Codec(msgspec.Raw, MAX_SIZE)
    assert codec.encode(codec.decode(data)) == data


def test_the_state_of_a_recreated_attribute_is_compared():
    body = Derived(1)
    body.event.set()
    with pytest.raises(Unsendable, match=r"Derived\.event"):
        round_trip(body, Derived)


def test_a_cached_property_is_not_data():
    body = Derived(3)
    assert body.square == 9
    assert round_trip(body, Derived).square == 9


@pytest.mark.parametrize("zone_key", ["Europe/Nowhere", "Asia/Tokyo"])
def test_the_offset_is_kept_if_the_receiver_has_other_zone_rules(zone_key):
    fields = msgspec.msgpack.encode(["2026-01-01T10:00:00", 0, 3600 * 10**6, zone_key, None])
    data = msgspec.msgpack.encode(Ext(99, b"\xc1ccrd" + fields))
    assert Codec(datetime, MAX_SIZE).decode(data).isoformat() == "2026-01-01T10:00:00+01:00"


@pytest.mark.parametrize(
    ("body", "body_type", "reason"),
    [
        (set_attribute(Box(1), "note", "x"), Box, "Box.note"),
        (set_attribute(ExtraSlot(1), "note", "x"), ExtraSlot, "ExtraSlot.note"),
        (set_attribute(Tagged(1), "note", "x"), Tagged, "Tagged.note"),
        (set_attribute(Derived(1), "double", 7), Derived, "Derived.double"),
        (set_attribute(Derived(1), "triple", 7), Derived, "Derived.triple"),
        (Attributes((1,)), Attributes, "tuple becomes list"),
        (Coordinates(1), tuple[int, int], "Coordinates becomes tuple"),
        (collections.defaultdict(int), dict, "defaultdict becomes dict"),
        ({Text("a"): 1}, None, "Text"),
        ([BIG, (1,)], None, "tuple becomes list"),
        (BIG, float, "int becomes float"),
        (memoryview(b"abcd").cast("b"), memoryview, "becomes"),
        (Ext(extensions.EXTENSION_CODE, extensions.SIGNATURE + b"i\1"), None, "Ext becomes int"),
    ],
)
def test_a_change_is_refused_and_named(body, body_type, reason):
    with pytest.raises(Unsendable, match=reason):
        Codec(body_type, MAX_SIZE).encode(body)


@pytest.mark.parametrize("value", [1, BIG])
def test_deep_nesting_and_cycles_are_refused(value):
    cyclic_box = Box([value])
    cyclic_box.content.append(cyclic_box)
    for body in (nest_lists(5000, value), nest_lists(200_000, value), cyclic_box):
        with pytest.raises(Unsendable, match="nested too deeply"):
            Codec(None, MAX_SIZE).encode(body)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="frozendict and sentinel are new in 3.15")
def test_frozendict_and_sentinel():
    from builtins import frozendict, sentinel

    body = frozendict(b=BIG, a=AMBIGUOUS_TIME)
    assert repr(round_trip(body, frozendict[str, Any])) == repr(body)
    for body, body_type, reason in [
        (frozendict(a=1), None, "frozendict becomes dict"),
        (frozendict(a=Magnitude.SMALL), frozendict[str, Any], "Magnitude becomes int"),
        (frozendict(a=bytearray(1)), frozendict[str, Any], "bytearray becomes bytes"),
        ([sentinel("MISSING")], None, "sentinel"),
    ]:
        with pytest.raises(Unsendable, match=reason):
            round_trip(body, body_type)
    with pytest.raises(msgspec.ValidationError, match="discard"):
        Codec(frozendict[str, Key], MAX_SIZE).decode(b'{"a": {"old": 1}}', JSON)


def test_a_message_id_has_the_declared_type():
    assert type(round_trip(Box(MessageId("a")), Box[str]).content) is str
    assert type(round_trip([MessageId("a"), BIG])[0]) is str
    assert type(round_trip(MessageId("a"), MessageId)) is MessageId


@dataclasses.dataclass(frozen=True)
class DataclassOrder:
    id: int
    new: int = 0


@attrs.define
class AttrsOrder:
    id: int
    new: int = 0


class StructOrder(msgspec.Struct):
    id: int
    new_name: int = msgspec.field(default=0, name="new")


class DictOrder(TypedDict):
    id: int
    new: NotRequired[int]


@pytest.fixture(params=["application/msgpack", JSON])
def decode_stored(request):
    encode = msgspec.json.encode if request.param == JSON else msgspec.msgpack.encode
    return lambda stored, body_type: Codec(body_type, MAX_SIZE).decode(
        encode(stored), request.param
    )


@pytest.mark.parametrize("record_type", [DataclassOrder, AttrsOrder, StructOrder, DictOrder])
@pytest.mark.parametrize(
    ("wrap_type", "wrap_value"),
    [
        (lambda cls: cls, lambda value: value),
        (lambda cls: dict[str, list[cls | None]], lambda value: {"a": [None, value]}),
        (lambda cls: Box[tuple[int, cls | list[int]]], lambda value: {"content": [1, value]}),
    ],
)
def test_only_a_renamed_field_fails(decode_stored, record_type, wrap_type, wrap_value):
    body_type = wrap_type(record_type)
    with pytest.raises(msgspec.ValidationError, match=r"discard .*\.old' .* default .*\.new'"):
        decode_stored(wrap_value({"id": 1, "old": 2}), body_type)
    for stored, expected in [
        ({"id": 1}, {"id": 1}),
        ({"id": 1, "new": 2, "old": 3}, {"id": 1, "new": 2}),
    ]:
        assert decode_stored(wrap_value(stored), body_type) == msgspec.convert(
            wrap_value(expected), body_type
        )


@pytest.mark.parametrize(
    ("stored", "body_type", "message"),
    [
        ({"content": {}, "number": 1}, Box[Key], r"'\$.number'.*'\$.content.number'"),
        ([{"old": 1}], frozenset[Key], "old.*number"),
        ([["Row", 1, 2], [1]], tuple[Row, Coordinates], r"\[0\]\[2\].*\.y"),
        ({"type": "Tagged", "firstValue": 1, "old": 2}, Tagged | OtherTagged, "old.*secondValue"),
    ],
)
def test_a_moved_field_fails(decode_stored, stored, body_type, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        decode_stored(stored, body_type)


def test_a_renamed_field_fails_in_a_key_and_beside_an_extension():
    with pytest.raises(msgspec.ValidationError, match=r"id.*number"):
        Codec(dict[Key, int], MAX_SIZE).decode(msgspec.msgpack.encode({DataclassOrder(1): 1}))
    with pytest.raises(msgspec.ValidationError, match=r"old.*number"):
        Codec(Key, MAX_SIZE).decode(Codec(None, MAX_SIZE).encode({"old": BIG}))


@service
class Shop:
    @operation(one_way=True)
    def place(self, order: DataclassOrder, note: str = "") -> None: ...


@pytest.mark.parametrize("content_type", ["application/msgpack", JSON])
def test_a_renamed_field_fails_in_a_service_call(content_type):
    calls = get_calls(Shop, MAX_SIZE)
    encode = msgspec.json.encode if content_type == JSON else msgspec.msgpack.encode

    def decode_arguments(**arguments):
        data = encode({"$operation": "place", **arguments})
        return calls.unpack(calls.codec.decode(data, content_type))[1].arguments

    assert decode_arguments(order={"id": 1}) == {"order": DataclassOrder(1)}
    assert decode_arguments(order={"id": 1, "new": 2, "old": 3}, note="a")["order"].new == 2
    with pytest.raises(msgspec.ValidationError, match=r"order\.old.*order\.new"):
        decode_arguments(order={"id": 1, "old": 2})
    with pytest.raises(msgspec.ValidationError, match=r"remark.*note"):
        decode_arguments(order={"id": 1}, remark="a")


@pytest.mark.parametrize(
    ("content_type", "prefix", "encoding"),
    [
        (JSON, b"", "utf-8"),
        (' Application/JSON ; Charset="UTF-8"', b"", "utf-8"),
        ("application/cloudevents+json", codecs.BOM_UTF8, "utf-8"),
        ("application/json; charset=utf-8", codecs.BOM_UTF8, "utf-8"),
        ("application/json; charset=iso-8859-1", b"", "latin-1"),
        (JSON, codecs.BOM_UTF16_BE, "utf-16-be"),
        (JSON, codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_json_is_decoded(content_type, prefix, encoding):
    data = prefix + f'["é", {BIG}, 1.10]'.encode(encoding)
    assert Codec(None, MAX_SIZE).decode(data, content_type) == ["é", BIG, 1.1]
    body = Codec(tuple[str, int, Decimal], MAX_SIZE).decode(data, content_type)
    assert repr(body) == repr(("é", BIG, Decimal("1.10")))


@pytest.mark.parametrize(
    "content_type", [None, "", "Application/X-MsgPack; v=1", "application/octet-stream"]
)
def test_messagepack_is_the_default(content_type):
    assert Codec(None, MAX_SIZE).decode(b"7", content_type) == ord("7")


@pytest.mark.parametrize("content_type", ["text/plain", "application/jsonl", "application/cbor"])
def test_another_content_type_fails(content_type):
    with pytest.raises(ValueError, match=content_type):
        Codec(None, MAX_SIZE).decode(b"7", content_type)


def test_a_signal_handlers_exception_is_not_taken_for_an_encoding_failure():
    def raise_timeout(*_):
        raise TimeoutError

    @dataclasses.dataclass
    class Interrupted:
        def __post_init__(self):
            if is_armed:
                signal.raise_signal(signal.SIGUSR1)

    is_armed = False
    body, codec = Interrupted(), Codec(Interrupted, 100)
    is_armed = True
    previous_handler = signal.signal(signal.SIGUSR1, raise_timeout)
    try:
        with pytest.raises(TimeoutError):
            codec.encode(body)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
