"""The thread that gets messages from the broker for the waiting claims.

    search      A claim first gets what is ready, and no more than its limit.
    subscribe   If nothing is ready, the broker pushes the next message, with a prefetch count of 1.
    prefetch    When handlers are fast and there is a backlog, it pushes a window of messages.

The broker counts a delivery for everything that a dying consumer held, and cannot tell which
messages a handler had. So a receiver declares a marker exchange before it first subscribes, and
another before it first prefetches, and a crash is judged by the markers that exist:

    none         The message was leased. The crash counts.
    subscribed   It may have just been pushed. The crash counts, unless that would end a cycle.
    prefetched   It was probably only buffered. The crash does not count.

The message then goes to the isolation queue, which is only ever searched, one message at a time, so
that every further crash counts.

A cancellation that crosses a delivery makes the broker count one too. So a subscription of 1 is
cancelled only after its message has arrived, or by `close`.
"""

import contextlib
import logging
import math
import time
from _queue import Empty  # the standard one, even after install()
from collections.abc import Callable, Sequence
from functools import partial

from pika import spec

from ... import Closed
from ..._core.base.threads import create_thread, start_thread
from .._backend import LEASE_EXPIRED, MIN_CLAIM_TIMEOUT, Failure
from .._errors import PoisonMessage, StorageError
from .connection import Reconnector, declare_queues
from .delivery import UnackedMessage
from .envelope import Envelope
from .latch import Latch, compute_timeout
from .leases import LeaseReference, Leases
from .mover import Move, MoveJob, Mover
from .routing import Router
from .session import ConsumerSession, get_subscribed_queue
from .topology import Topology
from .transport import Channel, Response, Unavailable

MAX_PREFETCH_COUNT = 256  # or two batches, up to the most that a quorum queue pushes
MIN_PREFETCH_COUNT = 8
WARM_UP_COUNT = 16  # commits that estimate the handling time before prefetching starts
BUFFER_TIMEOUT = 0.02  # for a message that no claim takes
_QUORUM_MAX_PREFETCH_COUNT = 2000
_PREFETCH_DURATION = 0.1  # the window holds about this many seconds of work,
_PREFETCH_BYTES = 16 * 2**20  # and about this many bytes at most
_PREFETCH_BUFFER_TIMEOUT = 0.5
_PREFETCH_CLAIM_TIMEOUT = 0.05  # a claim that waits this long ends prefetching
_ISOLATION_POLL_INTERVAL = 1.0
_FLUSH_TIMEOUT = 2.0
_MAX_REROUTED_COUNT = 32  # in one search of one queue, so that it cannot starve the next

_log = logging.getLogger("ccrcore")

type FindHandled = Callable[[Sequence[Envelope]], set[tuple[str, str]]]


class Fetcher:
    """Only its thread uses its state."""

    _session: ConsumerSession

    def __init__(
        self,
        topology: Topology,
        router: Router,
        leases: Leases,
        mover: Mover,
        sessions: Reconnector[ConsumerSession],
        find_handled: FindHandled | None,
        lease: float,
    ) -> None:
        self._lease = lease
        self._topology = topology
        self._router = router
        self._leases = leases
        self._mover = mover
        self._sessions = sessions
        self._find_handled = find_handled
        self._is_connected = False
        self._is_prefetching = False
        self._arrivals: list[UnackedMessage] = []
        self._flush_requests: list[Latch] = []
        self._ready_job: MoveJob | None = None  # the last that moves messages to a ready queue
        self._search_time = 0.0  # when the next search is due
        self._backlog_count = 0
        self._prefetch_count = 0
        self._max_body_size = 1  # since prefetching last started
        mover.on_moved = partial(leases.events.put, mover)
        self._thread = start_thread(create_thread(self._run, "ccr-fetcher"))

    def flush(self, deadline: float) -> None:
        """Stops prefetching and releases the buffered messages."""
        self._leases.events.put(request := Latch())
        request.wait(deadline)

    def count_unclaimed(self) -> int:
        """The messages that have arrived and are not leased. Any thread may call it."""
        with self._leases.lock:
            return len({*self._arrivals.copy(), *self._leases.list_buffered()})

    def join(self, deadline: float) -> None:
        self._thread.join(compute_timeout(deadline))

    def _run(self) -> None:
        leases, deadline = self._leases, math.inf
        while not leases.is_closed:
            self._read_events(deadline)
            try:
                deadline = self._serve_claims()
            except Closed:
                break
            except Unavailable:
                leases.mark_searched(leases.claims[:])
                deadline = max(self._sessions.retry_time, time.monotonic() + BUFFER_TIMEOUT)
            except Exception as error:
                error_class = type(error) if isinstance(error, StorageError) else StorageError
                if not isinstance(error, StorageError):
                    _log.exception("queue %r failed to fetch", self._topology.main_queue)
                leases.fail_claims(partial(error_class, str(error)))
                deadline = time.monotonic() + _ISOLATION_POLL_INTERVAL
            while self._flush_requests:
                self._flush_requests.pop().set()
        if self._is_connected:
            with contextlib.suppress(StorageError, Closed):
                self._release_all()

    def _read_events(self, deadline: float = 0.0) -> None:
        events = self._leases.events
        try:
            batch = [events.get(timeout=compute_timeout(deadline))]
        except Empty:
            return
        batch += [events.get() for _ in range(events.qsize())]
        for event in batch:
            match event:
                case (channel, response):
                    self._handle_channel_event(channel, response)
                case UnackedMessage():
                    self._arrivals.append(event)
                case LeaseReference():
                    route = partial(self._router.route_failure, failure=Failure(LEASE_EXPIRED))
                    if self._leases.leased.get(event.message) is event:
                        self._leases.move([event.message], route)
                case Latch():
                    self._flush_requests.append(event)
                case Mover():
                    self._search_time = 0.0

    def _handle_channel_event(self, channel: Channel, response: Response | None) -> None:
        if response is None or channel is not self._session.channel:
            return
        tag = response[0].consumer_tag
        queue = get_subscribed_queue(tag)
        is_current = self._session.subscriptions.get(queue) == tag
        if type(response[0]) is spec.Basic.Deliver:
            self._arrivals.append(UnackedMessage(channel, queue, response))
            if is_current and not self._is_prefetching:
                self._session.unsubscribe(queue)
        elif is_current:  # the broker has cancelled it, as when the queue is deleted
            del self._session.subscriptions[queue]

    def _serve_claims(self) -> float:
        """Does what is due, and returns when to call it again if no event comes sooner."""
        leases = self._leases
        if self._is_connected and self._session.channel.fault:
            self._is_connected = self._is_prefetching = leases.can_bypass_fetcher = False
            self._arrivals.clear()
            leases.drain_buffers()
        if not self._is_connected:
            if not leases.claims:
                return math.inf
            self._connect()
        # While the buffers have enough, arrivals accumulate to share one read of the inbox.
        is_low = leases.claims or len(self._arrivals) >= sum(map(len, leases.buffers))
        if is_low or not self._is_prefetching:
            self._admit_arrivals()
        if self._is_prefetching:
            self._serve_from_window()
        if not self._is_prefetching:
            self._serve_on_demand()
        if self._is_prefetching:
            return time.monotonic() + _PREFETCH_CLAIM_TIMEOUT
        deadline = self._release_unclaimed()
        return min(deadline, self._search_time) if leases.claims else deadline

    def _connect(self) -> None:
        session = self._sessions.connect(math.inf)
        if not session.is_declared:
            declare_queues(session.connection, self._topology)
            session.is_declared = True
        events, channel = self._leases.events, session.channel
        channel.on_event = lambda response: events.put((channel, response))
        self._session, self._is_connected = session, True

    def _serve_from_window(self) -> None:
        leases, now = self._leases, time.monotonic()
        if now >= self._search_time:
            leases.can_bypass_fetcher = False  # an isolated message needs a claim that waits
            self._ready_job = None  # it would end the search, and the window overtakes it anyway
            if leases.claims and not self._search_queue(self._topology.isolation_queue, 1):
                self._search_time = now + _ISOLATION_POLL_INTERVAL
                leases.can_bypass_fetcher = self._is_prefetching
        self._dispatch()
        with leases.lock:
            waiting_since = leases.claims[0].start_time if leases.claims else now
            arrival_times = [buffer[0].arrival_time for buffer in filter(None, leases.buffers)]
        if (
            now - waiting_since >= _PREFETCH_CLAIM_TIMEOUT
            or now - min([leases.last_claim_time, *arrival_times]) >= _PREFETCH_BUFFER_TIMEOUT
            or self._flush_requests
        ):
            self._stop_prefetching()

    def _serve_on_demand(self) -> None:
        leases = self._leases
        while (claims := leases.claims[:]) and not leases.is_closed:
            if self._start_prefetching():
                self._dispatch()
                return
            is_due = self._search_time <= time.monotonic() or not claims[-1].is_searched
            is_subscribed = len(self._session.subscriptions) == 2
            if is_subscribed and not is_due and not any(leases.buffers):
                return
            self._search_time = time.monotonic() + _ISOLATION_POLL_INTERVAL
            if self._search(claims[0].limit):
                continue
            leases.mark_searched(claims)
            if any(claim.deadline > time.monotonic() for claim in claims):
                self._subscribe(self._topology.subscribed_marker, 1)
            # The search may have consumed the event of a claim that came during it.
            if all(claim.is_searched for claim in leases.claims[:]):
                return

    def _search(self, limit: int) -> bool:
        """Gets messages for one claim. Returns False if the broker had none."""
        if job := self._ready_job:
            self._ready_job = None
            self._mover.wait_for(job, time.monotonic() + _ISOLATION_POLL_INTERVAL)
        has_found = False
        for queue in self._topology.ready_queues:
            has_found |= self._search_queue(queue, limit)
            if self._ready_job and not any(self._leases.buffers):
                return True  # what is moving goes first
        has_found |= any(self._leases.buffers)
        self._dispatch()
        return has_found

    def _search_queue(self, queue: str, limit: int) -> bool:
        leases, channel = self._leases, self._session.channel
        is_isolation = queue == self._topology.isolation_queue
        if is_isolation:
            held = leases.list_buffered() + leases.list_leased()
            # One excludes the next for at most `lease`, since its handler may be waiting for that.
            oldest_time = time.monotonic() - self._lease
            if any(each.queue == queue and each.arrival_time > oldest_time for each in held):
                return False
        elif not self._count_missing(limit):
            return False
        # Unlike a get, a passive declaration writes nothing to the broker's disk.
        count = channel.call(spec.Queue.Declare(queue=queue, passive=True), math.inf).message_count
        self._read_events()
        self._admit_arrivals()
        if queue == self._topology.main_queue:
            self._backlog_count = count
        if not count or queue in self._session.subscriptions or not leases.claims:
            return False
        for index in range(_MAX_REROUTED_COUNT + limit):
            missing_count = int(not index) if is_isolation else self._count_missing(limit)
            if not missing_count or self._ready_job or leases.is_closed:
                break
            # Only the main queue is known to have no retries, after what a crash put at its head.
            size = min(missing_count, count) if index and queue == self._topology.main_queue else 1
            messages = self._session.get_messages(queue, size)
            if not messages:
                return index > 0 or self._wait_for_push(queue)
            self._arrivals += messages
            self._admit_arrivals()
        return True

    def _wait_for_push(self, queue: str) -> bool:
        """Replaces a get, if the queue refuses those. Returns whether a message arrived."""
        if queue not in self._session.push_only_queues:
            return False
        self._subscribe(self._topology.subscribed_marker, 1)
        deadline = time.monotonic() + MIN_CLAIM_TIMEOUT / 2
        while queue in self._session.subscriptions and time.monotonic() < deadline:
            self._read_events(deadline)
        self._admit_arrivals()
        return queue not in self._session.subscriptions

    def _count_missing(self, limit: int) -> int:
        buffered = self._leases.list_buffered()
        return 0 if any(each.is_retry for each in buffered) else max(limit - len(buffered), 0)

    def _admit_arrivals(self) -> None:
        """Buffers each arrival, or moves it if no handler should get it now."""
        if not self._arrivals:
            return
        messages = self._arrivals = [each for each in self._arrivals if each.is_unacked]
        moves: list[Move] = []
        unaffected = self._collect_crashed(messages)
        self._session.record_arrivals(messages)
        if self._find_handled:
            messages = self._drop_duplicates(messages, moves)
        crashed = [message for message in messages if message.delivery_count]
        moves += self._router.route_crashed(crashed, self._session.has_marker)
        admitted = []
        for message in messages:
            if message.delivery_count:
                continue
            if move := self._router.route_undeliverable(message):
                moves.append(move)
            elif message in unaffected:
                moves.append(self._router.route_release(message, isolate=True))
            else:
                admitted.append(message)
        if self._should_copy(admitted):
            moves += map(self._router.route_release, admitted)
            admitted = []
        self._arrivals = []
        self._submit(moves)
        self._buffer(admitted)

    def _collect_crashed(self, messages: list[UnackedMessage]) -> list[UnackedMessage]:
        """Adds the rest of what a dead consumer held. Returns the others that this had to get."""
        session, unaffected = self._session, []
        queues = self._topology.ready_queues[1:]
        if any(message.delivery_count and message.queue in queues for message in messages):
            for queue in set(queues) - session.subscriptions.keys():
                while found := session.get_messages(queue, 1):
                    messages += found
                    if not found[0].delivery_count:
                        unaffected += found
                        break
        return unaffected

    def _drop_duplicates(
        self, messages: list[UnackedMessage], moves: list[Move]
    ) -> list[UnackedMessage]:
        assert self._find_handled
        with self._leases.lock:  # first, so that a duplicate that commits now is in either set
            held = [*self._leases.list_buffered(), *self._leases.leased]
        held_keys = {message.envelope.key for message in held if message.is_unacked}
        handled_keys = self._find_handled([message.envelope for message in messages])
        remaining = []
        for message in messages:
            key = message.envelope.key
            if key in handled_keys:
                moves.append((message, None))
            elif key in held_keys and not message.delivery_count:
                moves.append(self._router.route_duplicate(message))
            else:
                held_keys.add(key)
                remaining.append(message)
        return remaining

    def _should_copy(self, messages: list[UnackedMessage]) -> bool:
        """Whether to move messages to the redelivery queue before any handler gets them.

        That stores a generated id, and escapes a foreign queue's consumer timeout.
        """
        topology = self._topology
        if self._is_prefetching and not self._find_handled:
            return False
        is_foreign = topology.is_foreign and not self._is_prefetching
        return any(
            message.queue == topology.main_queue
            and (is_foreign or not message.properties.message_id)
            for message in messages
        ) and self._mover.can_publish(time.monotonic() + MIN_CLAIM_TIMEOUT / 2)

    def _submit(self, moves: list[Move]) -> None:
        if moves:
            job = self._mover.submit(moves)
            if any(each and each.queue in self._topology.ready_queues for _, each in moves):
                self._ready_job = job

    def _buffer(self, messages: list[UnackedMessage]) -> None:
        topology, (older, newer) = self._topology, self._leases.buffers
        with self._leases.lock:
            for message in messages:
                if message.queue == topology.isolation_queue:
                    message.is_retry = True
                    older.appendleft(message)
                else:
                    (newer if message.queue == topology.main_queue else older).append(message)
        if messages:
            size = max(len(message.envelope.body) for message in messages)
            if self._is_prefetching and size * self._prefetch_count > 2 * _PREFETCH_BYTES:
                self._stop_prefetching()
            self._max_body_size = max(self._max_body_size, size)

    def _dispatch(self) -> None:
        leases = self._leases
        if not self._is_prefetching:
            buffered = leases.list_buffered()
            if len(buffered) > 1 and any(message.is_retry for message in buffered):
                # Some will stay buffered while a handler runs.
                self._session.declare_marker(self._topology.subscribed_marker)
        with leases.lock:
            leases.dispatch()
            # With a claim still waiting, a buffered message is one with no attempts left.
            while leases.claims and (buffer := leases.buffers[0] or leases.buffers[1]):
                message = buffer.popleft()
                self._submit([self._router.route_release(message)])
                details = self._topology.main_queue, message.envelope.id, message.envelope.reason
                leases.fail_claims(partial(PoisonMessage, *details), 1)
                leases.dispatch()

    def _release_unclaimed(self) -> float:
        """Lets other consumers have what no claim took. Returns when to call it again."""
        if not (buffered := self._leases.list_buffered()):
            return math.inf
        deadline = min(message.arrival_time for message in buffered) + BUFFER_TIMEOUT
        if time.monotonic() < deadline and not self._flush_requests:
            return deadline
        # In an alarm the move would hide them from this consumer too.
        if not self._mover.can_publish(time.monotonic() + MIN_CLAIM_TIMEOUT / 2):
            return time.monotonic() + MIN_CLAIM_TIMEOUT
        self._submit(list(map(self._router.route_release, self._leases.drain_buffers())))
        return math.inf

    def _start_prefetching(self) -> bool:
        leases = self._leases
        if leases.commit_count < WARM_UP_COUNT or self._backlog_count < MIN_PREFETCH_COUNT:
            return False
        max_count = min(max(MAX_PREFETCH_COUNT, 2 * leases.last_limit), _QUORUM_MAX_PREFETCH_COUNT)
        count = min(
            max_count,
            int(_PREFETCH_DURATION / max(leases.handling_time, 1e-9)),
            _PREFETCH_BYTES // self._max_body_size,
        )
        self._backlog_count, self._max_body_size = 0, 1
        if count < max(MIN_PREFETCH_COUNT, min(leases.last_limit, max_count)):
            return False
        self._session.declare_marker(self._topology.prefetched_marker)
        self._unsubscribe_all()
        self._is_prefetching, self._prefetch_count, self._search_time = True, count, 0.0
        self._subscribe(self._topology.prefetched_marker, count)
        return True

    def _stop_prefetching(self) -> None:
        self._is_prefetching = self._leases.can_bypass_fetcher = False
        with self._leases.lock:
            self._leases.commit_count = 0
        self._unsubscribe_all()

    def _subscribe(self, marker: str, prefetch_count: int) -> None:
        self._session.declare_marker(marker)
        self._session.subscribe(self._topology.ready_queues[1:], prefetch_count)

    def _unsubscribe_all(self) -> None:
        """Afterwards every message that was pushed is in `_arrivals`."""
        if self._session.subscriptions:
            for queue in list(self._session.subscriptions):
                self._session.unsubscribe(queue)
            self._session.channel.ping(math.inf)
            self._read_events()
            self._leases.events.put(None)

    def _release_all(self) -> None:
        leases, session, router = self._leases, self._session, self._router
        idle_queues = [] if self._is_prefetching else list(session.subscriptions)
        self._unsubscribe_all()
        self._read_events()
        leases.move(leases.list_leased(), router.route_release)
        unclaimed = leases.drain_buffers() + self._arrivals
        crashed = [each for each in unclaimed if each.delivery_count]
        moves = router.route_crashed(crashed, session.has_marker)
        moves += [router.route_release(each) for each in unclaimed if not each.delivery_count]
        self._submit(moves)
        for queue in idle_queues:  # refunds a delivery that the cancellation crossed
            for message in session.get_messages(queue, 1):
                self._submit([router.route_release(message, isolate=message.delivery_count > 0)])
        self._flush_acks()

    def _flush_acks(self) -> None:
        """Closing discards the acks that the broker has buffered (see `Channel._ack_oldest`).

        A get returns only after the queue has applied the earlier ones, which empties that buffer.
        """
        session, mover, deadline = self._session, self._mover, time.monotonic() + _FLUSH_TIMEOUT
        if not session.burst_queues or not mover.wait_for(mover.submit([]), deadline):
            return
        if session.channel.ping(deadline) and mover.can_publish(deadline):
            for queue in session.burst_queues:
                messages = session.get_messages(queue, 1)
                crashed = [each for each in messages if each.delivery_count]
                moves = self._router.route_crashed(crashed, session.has_marker)
                self._submit(moves or list(map(self._router.route_release, messages)))
