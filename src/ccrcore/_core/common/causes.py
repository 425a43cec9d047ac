"""The causalities that the running code belongs to, and their propagation with messages."""

from contextvars import Context, ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Protocol

    class ErrorPort(Protocol):
        def _try_post_caused(self, item: BaseException, cause: Cause, /) -> bool: ...

    class Envelope(Protocol):
        cause: Cause | None
        port_id: int


# Maps the error port of each innermost causality to the cause outside its block, and to the number
# of merges with other causes that the entry has been through.
type ErrorPorts = dict[ErrorPort, tuple[Cause, int]]

# A cycle of messages can merge or nest causalities without bound. So an entry is dropped after
# MAX_MERGES merges, and at MAX_DEPTH only the outer half and the innermost levels are kept.
MAX_MERGES = 32
MAX_DEPTH = 64


class Cause:
    """An immutable set of causalities. With no `error_ports`, it is outside every causality."""

    __slots__ = ("_by_port", "depth", "error_ports")

    def __init__(
        self, error_ports: ErrorPorts, by_port: dict[int, Cause | None] | None = None
    ) -> None:
        self.error_ports = error_ports
        self.depth: int = 0
        for outer, _ in error_ports.values():
            if outer.depth >= self.depth:
                self.depth = outer.depth + 1
        self._by_port = by_port

    def create_nested(self, errors: ErrorPort) -> Cause:
        """Return the cause of a nested block whose error port is `errors`."""
        outer = self
        if self.depth >= MAX_DEPTH:
            ancestor = self
            while ancestor.depth > MAX_DEPTH // 2:
                ancestor = max(
                    (cause for cause, _ in ancestor.error_ports.values()), key=lambda c: c.depth
                )
            outer = Cause(
                {
                    port: (ancestor, merge_count)
                    for port, (_, merge_count) in self.error_ports.items()
                }
            )
        return Cause({errors: (outer, 0)})

    def get_port_cause(self, port_id: int) -> Cause | None:
        """Return the cause of an item posted to the port with id `port_id`.

        An item that a join's handler posts back to a source port gets the cause that the item from
        that port had. Otherwise a reused token would accumulate the causalities of every request.
        """
        if self._by_port is None:
            return self
        return self._by_port[port_id] if port_id in self._by_port else Cause(self.error_ports)


EMPTY_CAUSE = Cause({})

current_cause: ContextVar[Cause | None] = ContextVar("ccrcore.cause", default=None)

# In an activation's context: a failure that its item's causalities rejected. `route_failure` must
# not post it to the activation's causalities instead.
_rejected_failures: ContextVar[list[BaseException]] = ContextVar("ccrcore.rejected_failures")


def _union_causes(causes: Iterable[Cause]) -> Cause | None:
    distinct = dict.fromkeys(causes)
    if len(distinct) <= 1:
        return next(iter(distinct), None)
    error_ports: ErrorPorts = {}
    for cause in distinct:
        for port, (outer, merge_count) in cause.error_ports.items():
            if merge_count < (error_ports[port][1] if port in error_ports else MAX_MERGES):
                error_ports[port] = (outer, merge_count + 1)
    return Cause(error_ports)


def merge_causes(envelopes: list[Envelope], arbiter: object) -> Cause | None:
    """Return the union of the causes of a handler's items."""
    port_ids_and_causes = [
        (each.port_id, each.cause) for each in envelopes if each.cause is not None
    ]
    cause = _union_causes([cause for _, cause in port_ids_and_causes])
    ports = getattr(arbiter, "ports", ())
    if cause is None or len(ports) <= 1:
        return cause
    by_port = {
        id(port): _union_causes(
            [cause for port_id, cause in port_ids_and_causes if port_id == id(port)]
        )
        for port in ports
    }
    return Cause(cause.error_ports, by_port)


def route_failure(context: Context, error: BaseException) -> bool:
    """Post `error` to the causalities of `context`. Return False if none accepted it."""
    rejected = context.get(_rejected_failures)
    if rejected and rejected[0] in (error, *getattr(error, "exceptions", ())):
        rejected.clear()
        return False
    return _post_failure(context.get(current_cause), error)


def route_item_failure(envelopes: list[Envelope], error: BaseException) -> bool:
    """Post a failure of `when`, `key` or `on_drop` to its items' causalities. True if accepted.

    As for a handler, the items' causalities replace the activation's. Otherwise a filter that fails
    on the items of its own error port would loop forever.
    """
    cause = _union_causes([each.cause for each in envelopes if each.cause is not None])
    is_accepted = _post_failure(cause, error)
    if cause is not None and not is_accepted:
        _rejected_failures.set([error])
    return is_accepted


def _post_failure(cause: Cause | None, error: BaseException) -> bool:
    is_accepted, visited_ports = False, set()
    causes = [] if cause is None else [cause]
    while causes:
        for port, (outer, _) in causes.pop().error_ports.items():
            if port in visited_ports:
                continue
            visited_ports.add(port)
            # The error's cause is `outer`, so that a failing error handler does not loop.
            if port._try_post_caused(error, outer):
                is_accepted = True
            else:
                causes.append(outer)
    return is_accepted
