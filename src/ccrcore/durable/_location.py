"""Choosing the back end for a location. No error here shows more of a URL than its scheme."""

import importlib
import os
import re
from typing import Any

from ._backend import Backend, Settings

_BROKER_URL = re.compile(r"amqps?://", re.IGNORECASE)
# `pathlib` reduces "//" to "/". A scheme of one letter is a Windows drive.
_URL_LIKE = re.compile(
    r"""
    [a-z0-9]{2}://
    | (?<![a-z0-9])amqps?(?::[/\\]|;?//|:[^/]*@)
    | ^[\s"'`<]*[a-z][a-z0-9+.-]+:/[^/]*@
    | ^[\s"'`<]*(?::?//)?[^/\\:@]+:[^/\\]+@[^/\\]+
    """,
    re.IGNORECASE | re.VERBOSE,
)


def connect_backend(
    location: str | os.PathLike[str], name: str, settings: Settings, options: dict[str, Any]
) -> Backend:
    text = os.fsdecode(location)
    is_url = _BROKER_URL.match(text) is not None
    if is_url and text != text.rstrip():
        raise ValueError("location is a URL with trailing whitespace; remove the whitespace")
    if not is_url and _URL_LIKE.search(text):
        raise ValueError(_explain_malformed_url(text, isinstance(location, os.PathLike)))
    module = importlib.import_module("._amqp" if is_url else "._sqlite", __package__)
    backend: Backend = module.connect(text, name, settings, **options)
    return backend


def _explain_malformed_url(text: str, is_path_object: bool) -> str:
    if is_path_object:
        return "location is a path object that contains a URL; pass the URL as a str"
    if _BROKER_URL.match(text.lstrip().lstrip("\"'` \ufeff")):
        return "location is a URL with surrounding whitespace or quotes; remove them"
    scheme = re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", text)
    found = "a malformed URL" if scheme is None else scheme[0]
    return f"location must be a path, or an amqp:// or amqps:// URL, not {found}"
