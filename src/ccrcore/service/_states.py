"""The states of a host or a session."""

from enum import StrEnum


class State(StrEnum):
    CREATED = "created"
    OPENING = "opening"
    OPENED = "opened"
    CLOSING = "closing"
    CLOSED = "closed"
    FAULTED = "faulted"
