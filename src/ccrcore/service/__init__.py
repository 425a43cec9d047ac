"""Hosting a class as a service, after WCF: instancing, concurrency, throttles and faults."""

from .._support.imports import resolve_lazy_imports
from ._behaviors import logged, timeout
from ._clients import Client, Session
from ._contract import Operation, Proceed
from ._decorators import operation, service
from ._errors import HostFaulted, ServiceBusy, ServiceClosed, ServiceError, SessionFaulted
from ._host import (
    Behavior,
    Channel,
    Description,
    Endpoint,
    OperationContext,
    ServiceHost,
    current_operation,
)
from ._states import State

__all__ = [
    "Behavior",
    "Channel",
    "Client",
    "Description",
    "Endpoint",
    "HostFaulted",
    "Operation",
    "OperationContext",
    "Proceed",
    "ServiceBusy",
    "ServiceClosed",
    "ServiceError",
    "ServiceHost",
    "Session",
    "SessionFaulted",
    "State",
    "current_operation",
    "logged",
    "operation",
    "service",
    "timeout",
]


resolve_lazy_imports(__name__)
