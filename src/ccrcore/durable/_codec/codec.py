"""The codec of one body type. Encoding verifies that decoding returns the same value."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ..._core.common.signals import is_from_signal_handler
from .._backend import MSGPACK, MessageId
from .._errors import Unsendable
from . import extensions, models
from .comparison import find_change
from .content_types import parse_content_type, transcode_json
from .schema_check import SchemaCheck

_BINARY_TYPES = (bytes, bytearray, memoryview)  # `convert` would otherwise read a str as base64
_decode_untyped_json = msgspec.json.Decoder(float_hook=float).decode

type _Encode = Callable[[Any], bytes]


class Codec:
    """Safe to share between threads. A `body_type` of None means untyped."""

    def __init__(self, body_type: Any, max_size: int) -> None:
        self.max_size = max_size
        self._advice = "; declare it with the queue's type=" if body_type is None else ""
        self._type = Any if body_type is None else models.adapt_annotation(body_type)
        self._decode_typed = msgspec.msgpack.Decoder(
            self._type, dec_hook=_decode_custom, ext_hook=extensions.decode_extension
        ).decode
        # Created on first use, because JSON supports fewer types than MessagePack does.
        self._json_decoder: msgspec.json.Decoder[Any] | None = None
        self._schema_check = SchemaCheck(self._type)
        self._encoders = _ENCODERS if self._schema_check.has_models else _ENCODERS[:2]

    def encode(self, body: object) -> bytes:
        """Returns the first encoding that decodes to `body`, or raises `Unsendable`."""
        errors = []
        for encode in self._encoders:
            try:
                return self._encode_verified(body, encode)
            except Unsendable as error:
                errors.append(error)
        try:
            # The second encoder supports every value that the first does.
            raise errors[1]
        finally:
            errors.clear()  # their tracebacks refer to this frame

    def decode(self, data: bytes, content_type: str | None = MSGPACK) -> Any:
        """Raises if `data` is malformed, does not match the type, or has a renamed field."""
        if content_type != MSGPACK:
            is_json, charset = parse_content_type(content_type)
            if is_json:
                return self._decode_json(transcode_json(data, charset))
        if not self._schema_check.has_defaults:
            return self._decode_msgpack(data)
        try:
            body = self._decode_msgpack(data)
        except msgspec.ValidationError as error:
            self._schema_check.annotate_error(error, partial(extensions.decode_untyped, data))
            raise
        if not _is_encoding_of(body, data):
            self._schema_check.check_fields(extensions.decode_untyped(data), is_json=False)
        return body

    def _encode_verified(self, body: object, encode: _Encode) -> bytes:
        try:
            data = encode(body)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            raise Unsendable(f"the body cannot be encoded: {_describe_error(error)}") from error
        if len(data) > self.max_size:
            raise Unsendable(f"the body is {len(data)} bytes, and max_size is {self.max_size}")
        try:
            # Only a model's serializer can write fields that its own class discards.
            has_models = self._schema_check.has_models
            decoded = self.decode(data) if has_models else self._decode_msgpack(data)
            change = find_change(body, decoded, set())
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            reason = _describe_error(error)
            raise Unsendable(f"the body could not be decoded again: {reason}") from error
        if change:
            raise Unsendable(f"the body would arrive changed: {change}{self._advice}")
        return data

    def _decode_msgpack(self, data: bytes) -> Any:
        try:
            return self._decode_typed(data)
        except msgspec.ValidationError:
            if extensions.SIGNATURE not in data:
                raise
        # A typed decoder rejects an extension where it expects an int or a datetime.
        return msgspec.convert(
            extensions.decode_untyped(data),
            self._type,
            builtin_types=_BINARY_TYPES,
            dec_hook=_decode_custom,
        )

    def _decode_json(self, data: bytes) -> Any:
        if self._json_decoder is None:
            hook = partial(_decode_custom, is_json=True)
            self._json_decoder = msgspec.json.Decoder(self._type, dec_hook=hook)
        try:
            body = self._json_decoder.decode(data)
        except msgspec.ValidationError as error:
            self._schema_check.annotate_error(error, partial(_decode_untyped_json, data))
            raise
        if self._schema_check.has_defaults:
            self._schema_check.check_fields(_decode_untyped_json(data), is_json=True)
        return body


def _encode_custom(options: models.DumpOptions, value: Any) -> Any:
    if type(value) is MessageId:
        return str(value)
    if models.is_pydantic_type(type(value)):
        return models.dump_value(value, options)
    raise TypeError(f"type {type(value).__name__} is not supported")


def _decode_custom(declared_type: Any, value: Any, is_json: bool = False) -> Any:
    """msgspec rejects a result that is not an instance of `declared_type`."""
    if declared_type is MessageId and type(value) is str:
        return MessageId(value)
    if models.is_pydantic_type(declared_type):
        return models.validate_value(declared_type, value, is_json)
    return value


def _create_encoders() -> list[_Encode]:
    """In order of preference: for each way to dump a model, plain and then with extensions."""
    encoders: list[_Encode] = []
    for options in models.DUMP_OPTIONS:
        hook = partial(_encode_custom, options)
        encoders.append(msgspec.msgpack.Encoder(enc_hook=hook).encode)
        encoders.append(partial(extensions.encode_extended, encode_custom=hook))
    return encoders


_ENCODERS = _create_encoders()


def _is_encoding_of(body: Any, data: bytes) -> bool:
    """If so, decoding discarded nothing. It is much faster than checking each field."""
    try:
        return _ENCODERS[0](body) == data
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        return False


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply, or contains a reference cycle"
    return str(error)
