"""The exceptions with which a host refuses a call."""

from .. import Closed


class ServiceError(Exception):
    """The call was refused, and its operation did not run."""


class ServiceClosed(ServiceError, Closed):
    """The host or the session is not open."""


class HostFaulted(ServiceError):
    """The host has faulted, and has not been reopened. `__cause__` is the fault."""


class SessionFaulted(ServiceError):
    """An earlier call in the session failed unexpectedly. `__cause__` is that failure."""


class ServiceBusy(ServiceError):
    """The number of waiting calls or sessions has reached `max_waiting`."""
