"""pydantic models as bodies: each round-trips exactly or is refused."""

import dataclasses
import uuid
from datetime import datetime
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, Field, SecretStr
from support import run_python

from ccrcore.durable import MessageId, Unsendable
from ccrcore.durable._calls import get_calls
from ccrcore.durable._codec import Codec
from ccrcore.service import operation, service

MAX_SIZE = 2**20
JSON = "application/json"
BIG = 2**70 + 1
ZONED_TIME = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))


class Order(BaseModel):
    id: int
    new: int = 0


class Refund(BaseModel):
    amount: Decimal


class SpecialOrder(Order):
    note: str = ""


class Assorted(BaseModel):
    at: datetime
    data: bytes = b"\xff"
    ratio: float = float("inf")
    key: uuid.UUID = Field(default_factory=uuid.uuid4)
    url: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/a")
    paths: dict[IPv4Address, Path] = {IPv4Address("192.0.2.1"): Path("a")}
    pairs: set[tuple[int, int]] = {(1, 2)}


class Aliased(BaseModel):
    order_id: int = Field(0, alias="orderId")


class OutputAlias(BaseModel):
    number: int = Field(0, serialization_alias="n")


class Strict(BaseModel, strict=True):
    amounts: tuple[Decimal, ...]


class Open(BaseModel, extra="allow"):
    number: int = 0


class Computed(BaseModel, extra="forbid"):
    number: int
    excluded: int = Field(0, exclude=True)
    _private: int = 0

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.number


class Incremented(BaseModel):
    number: Annotated[int, pydantic.AfterValidator(lambda number: number + 1)]


class Login(BaseModel):
    password: SecretStr


class RevealedLogin(Login):
    @pydantic.field_serializer("password", when_used="json")
    def reveal_password(self, password):
        return password.get_secret_value()


class Wrapper[T](BaseModel):
    content: T


class Cat(BaseModel):
    species: Literal["cat"] = "cat"


class Dog(BaseModel):
    species: Literal["dog"] = "dog"


@dataclasses.dataclass
class Box[T]:
    content: T


@dataclasses.dataclass
class Event:
    payload: Order | Refund


@dataclasses.dataclass
class DataclassOrder:
    id: int
    new: int = 0


class DictOrder(TypedDict):
    id: int
    new: NotRequired[int]


def set_private(model, value):
    model._private = value
    return model


@pytest.mark.parametrize(
    ("body", "body_type"),
    [
        (Order(id=BIG), Order),
        (Assorted(at=ZONED_TIME), Assorted),
        (Aliased(orderId=1), Aliased),
        (OutputAlias(number=1), OutputAlias),
        (Strict(amounts=(Decimal("1.10"),)), Strict),
        (Open(other=[BIG]), Open),
        (Computed(number=1), Computed),
        (RevealedLogin(password="secret"), RevealedLogin),
        (pydantic.RootModel[list[Order]]([Order(id=1)]), pydantic.RootModel[list[Order]]),
        (Wrapper[Box[int]](content=Box(1)), Wrapper[Box[int]]),
        (Box([Order(id=BIG), None]), Box[list[Order | None]]),
        ([Refund(amount=1), Order(id=1)], list[Order | Refund]),
        (Dog(), Annotated[Cat | Dog, Field(discriminator="species")]),
        (Event(Refund(amount=1)), Event),
    ],
)
def test_a_model_round_trips(body, body_type):
    received = Codec(body_type, MAX_SIZE).decode(Codec(body_type, MAX_SIZE).encode(body))
    assert repr(received) == repr(body)
    assert received == body


def test_a_parsed_offset_is_kept():
    codec = Codec(Assorted, MAX_SIZE)
    received = codec.decode(codec.encode(Assorted(at="2027-01-06T10:00:00+01:00")))
    assert received.at.isoformat() == "2027-01-06T10:00:00+01:00"


def test_a_model_is_stored_as_a_plain_map_by_alias():
    assert Codec(Aliased, MAX_SIZE).encode(Aliased()) == msgspec.msgpack.encode({"orderId": 0})
    data = Codec(Wrapper[Any], MAX_SIZE).encode(Wrapper[Any](content=MessageId("a")))
    assert data == msgspec.msgpack.encode({"content": "a"})


@pytest.mark.parametrize(
    ("body", "body_type", "reason"),
    [
        (Order(id=1), None, "Order becomes dict.*type="),
        (SpecialOrder(id=1), Order, "SpecialOrder becomes Order"),
        (Wrapper[Order](content=SpecialOrder(id=1)), Wrapper[Order], "SpecialOrder becomes"),
        (Order.model_construct(id="x"), Order, "valid integer"),
        (Open(other=(1,)), Open, "other.*tuple becomes list"),
        (Computed(number=1, excluded=1), Computed, "Computed.excluded"),
        (set_private(Computed(number=1), 1), Computed, "Computed._private"),
        (Incremented(number=1), Incremented, "2 becomes 3"),
        (Login(password="secret"), Login, "Login.password.*field_serializer"),
    ],
)
def test_a_model_that_would_change_is_refused(body, body_type, reason):
    with pytest.raises(Unsendable, match=reason):
        Codec(body_type, MAX_SIZE).encode(body)


def test_a_cyclic_model_is_refused():
    body = Wrapper[Any](content=[])
    body.content.append(body)
    with pytest.raises(Unsendable):
        Codec(Wrapper[Any], MAX_SIZE).encode(body)


@pytest.fixture(params=["application/msgpack", JSON])
def decode_stored(request):
    encode = msgspec.json.encode if request.param == JSON else msgspec.msgpack.encode
    return lambda stored, body_type: Codec(body_type, MAX_SIZE).decode(
        encode(stored), request.param
    )


@pytest.mark.parametrize(
    ("body_type", "wrap_value"),
    [
        (Order, lambda value: value),
        (Refund | Order, lambda value: value),
        (Box[Order | None], lambda value: {"content": value}),
        (pydantic.RootModel[list[Order]], lambda value: [value]),
        (Wrapper[dict[int, Refund | Order]], lambda value: {"content": {1: value}}),
        (Wrapper[DataclassOrder], lambda value: {"content": value}),
        (Wrapper[list[DictOrder]], lambda value: {"content": [value]}),
    ],
)
def test_only_a_renamed_field_fails(decode_stored, body_type, wrap_value):
    with pytest.raises(msgspec.ValidationError, match=r"discard .*\.old' .* default .*\.new'"):
        decode_stored(wrap_value({"id": 1, "old": 2}), body_type)
    assert "1" in repr(decode_stored(wrap_value({"id": 1}), body_type))
    assert "25" in repr(decode_stored(wrap_value({"id": 1, "new": 25, "old": 3}), body_type))


def test_a_model_can_migrate_a_renamed_field(decode_stored):
    class ByAlias(BaseModel):
        new: int = Field(0, validation_alias=AliasChoices("new", "old"))
        added: int = 0

    class ByValidator(BaseModel):
        new: int = 0
        added: int = 0

        @pydantic.model_validator(mode="before")
        @classmethod
        def rename_field(cls, data):
            return {"new" if key == "old" else key: value for key, value in data.items()}

    for body_type in (ByAlias, ByValidator):
        assert decode_stored({"old": 2}, body_type).new == 2
        with pytest.raises(msgspec.ValidationError, match=r"other.*added"):
            decode_stored({"old": 2, "other": 3}, body_type)
    assert decode_stored({"old": 2}, Open).old == 2


def test_a_validation_error_names_the_field_beside_binary_data():
    with pytest.raises(msgspec.ValidationError, match=r"at\s+Field required"):
        Codec(Assorted, MAX_SIZE).decode(msgspec.msgpack.encode({"data": b"\xff"}))


def test_json_is_validated_in_json_mode():
    assert Codec(Order, MAX_SIZE).decode(b'{"id": %d}' % BIG, JSON).id == BIG
    assert Codec(Strict, MAX_SIZE).decode(b'{"amounts": ["1"]}', JSON).amounts == (1,)
    with pytest.raises(msgspec.ValidationError, match="valid integer"):
        Codec(Order, MAX_SIZE).decode(b'{"id": "x"}', JSON)


def test_a_model_is_an_operation_argument():
    @service
    class Shop:
        @operation(one_way=True)
        def record(self, order: Order, *events: Order | Refund, pet: Cat | Dog = None) -> None: ...

    calls = get_calls(Shop, MAX_SIZE)
    arguments = (Order(id=BIG), Refund(amount=1), Order(id=2))
    data = calls.codec.encode(calls.pack("record", arguments, {}, {}))
    assert calls.unpack(calls.codec.decode(data))[1].args == arguments


def test_pydantic_is_not_imported_unless_the_application_imports_it():
    source = """
import sys
from ccrcore.durable._codec import Codec
codec = Codec(tuple[int, object], 100)
assert codec.decode(codec.encode((2**70, 1))) == (2**70, 1)
assert not [name for name in sys.modules if name.startswith("pydantic")]
"""
    assert run_python("-c", source).returncode == 0
