"""A MessagePack extension for the values that plain MessagePack cannot represent.

Its type code is `EXTENSION_CODE`. Its data is `SIGNATURE`, which distinguishes it from an
application's own use of that code, then one of these:

    "i"  an integer, in big-endian two's complement
    "d"  a datetime, as the MessagePack array [local time in ISO 8601, fold,
         UTC offset in microseconds or nil, IANA zone key or nil, name of a fixed offset or nil]
    "t"  a time, as the same array
"""

import contextlib
import enum
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec.msgpack import Decoder, Encoder, Ext

from .records import MAPPING_TYPES, get_field_names, is_model_class

EXTENSION_CODE = 99
SIGNATURE = b"\xc1ccr"  # 0xc1 occurs in neither UTF-8 nor MessagePack's own markers

_MICROSECOND = timedelta(microseconds=1)
_NATIVE_INTEGERS = range(-(2**63), 2**64)
_NATIVE_TYPES = (
    *(type(None), bool, int, float, bytes, bytearray, memoryview),
    *(date, timedelta, Decimal, UUID, Ext, msgspec.Raw),
)
_ARRAY_MARKERS = frozenset({*range(0x90, 0xA0), 0xDC, 0xDD})
_MAP_HEADER_SIZES = dict.fromkeys(range(0x80, 0x90), 1) | {0xDE: 3, 0xDF: 5}


class _MapKey:
    """Makes any encodable value usable as a dict key."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _HashableMap(dict[Any, Any]):
    """A decoded map that is a key of another map: a frozen record."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


_encode = Encoder(enc_hook=lambda key: key.value).encode
_split_array = Decoder(list[msgspec.Raw]).decode
_decode_time_fields = Decoder(tuple[str, int, int | None, str | None, str | None]).decode


def encode_extended(body: Any, encode_custom: Callable[[Any], Any]) -> bytes:
    """Encodes as msgspec does, except for the values that need the extension."""

    def convert_value(value: Any) -> Any:
        cls: type = type(value)
        if cls is str:
            return value
        if isinstance(value, enum.Enum):
            return convert_value(value.value)
        if cls is int and value not in _NATIVE_INTEGERS:
            return _create_extension(b"i", value.to_bytes(value.bit_length() // 8 + 1, signed=True))
        if isinstance(value, datetime | time):
            return _convert_time(value)
        if cls in _NATIVE_TYPES or isinstance(value, UUID):
            return value
        if isinstance(value, list | tuple | set | frozenset):
            return [convert_value(item) for item in value]
        if isinstance(value, MAPPING_TYPES):
            return {_MapKey(convert_value(key)): convert_value(item) for key, item in value.items()}
        if isinstance(value, msgspec.Struct):
            return convert_value(_flatten_struct(value))
        if not is_model_class(cls) and (names := get_field_names(cls)) is not None:
            fields = {name: getattr(value, name, msgspec.UNSET) for name in names}
            return {
                name: convert_value(item)
                for name, item in fields.items()
                if item is not msgspec.UNSET
            }
        return convert_value(encode_custom(value))

    return _encode(convert_value(body))


def _flatten_struct(struct: msgspec.Struct) -> Any:
    config = struct.__struct_config__
    fields = {} if config.tag is None else {config.tag_field: config.tag}
    for field in msgspec.structs.fields(struct):
        value = getattr(struct, field.name)
        is_omitted = value is msgspec.UNSET or (config.omit_defaults and value is field.default)
        if config.array_like or not is_omitted:
            fields[field.encode_name] = value
    return list(fields.values()) if config.array_like else fields


def _create_extension(kind: bytes, payload: bytes) -> Ext:
    return Ext(EXTENSION_CODE, SIGNATURE + kind + payload)


def _convert_time(value: datetime | time) -> Any:
    zone, offset = value.tzinfo, value.utcoffset()
    zone_key = zone.key if isinstance(zone, ZoneInfo) else None
    if (zone is None and not value.fold) or (offset == timedelta(0) and zone_key is None):
        return value
    fields = (
        value.replace(tzinfo=None).isoformat(),
        value.fold,
        None if offset is None else offset // _MICROSECOND,
        zone_key,
        value.tzname() if isinstance(zone, timezone) else None,
    )
    return _create_extension(b"d" if isinstance(value, datetime) else b"t", _encode(fields))


def _restore_time(cls: type[datetime] | type[time], payload: bytes) -> datetime | time:
    text, fold, microseconds, zone_key, name = _decode_time_fields(payload)
    value = cls.fromisoformat(text).replace(fold=fold)
    offset = None if microseconds is None else microseconds * _MICROSECOND
    if zone_key is not None:
        if offset is None:
            return value.replace(tzinfo=ZoneInfo(zone_key))
        # If this machine lacks the zone or has other rules for it, the offset keeps the instant.
        with contextlib.suppress(ZoneInfoNotFoundError):
            zoned_value = value.replace(tzinfo=ZoneInfo(zone_key))
            if zoned_value.utcoffset() == offset:
                return zoned_value
    if offset is None:
        return value
    zone = timezone(offset)
    return value.replace(tzinfo=zone if name in (None, str(zone)) else timezone(offset, str(name)))


def decode_extension(code: int, data: memoryview) -> Any:
    if code != EXTENSION_CODE or data[: len(SIGNATURE)] != SIGNATURE:
        return Ext(code, bytes(data))
    content = bytes(data[len(SIGNATURE) :])
    kind, payload = content[:1], content[1:]
    if kind == b"i":
        return int.from_bytes(payload, signed=True)
    if kind in (b"d", b"t"):
        return _restore_time(datetime if kind == b"d" else time, payload)
    raise ValueError(f"extension kind {kind!r} is unknown: a later release may have written it")


_decode_with_extensions = Decoder(ext_hook=decode_extension).decode


def decode_untyped(data: bytes) -> Any:
    """Decodes to built-in types. Unlike msgspec, it accepts a map as the key of a map."""
    try:
        return _decode_with_extensions(data)
    except msgspec.DecodeError as error:
        if "hashable" not in str(error):
            raise
    if data[0] in _ARRAY_MARKERS:
        return [decode_untyped(bytes(item)) for item in _split_array(data)]
    # A map has the layout of an array in which keys and values alternate.
    header_size = _MAP_HEADER_SIZES[data[0]]
    entry_count = int.from_bytes(data[1:header_size]) if header_size > 1 else data[0] & 0x0F
    items = decode_untyped(b"\xdd" + (2 * entry_count).to_bytes(4) + data[header_size:])
    return {_freeze_key(key): value for key, value in zip(items[::2], items[1::2], strict=True)}


def _freeze_key(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(_freeze_key, key))
    return _HashableMap(key) if isinstance(key, dict) else key
