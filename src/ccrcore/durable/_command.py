"""The `ccrcore queue` command: counts, and poison, dead and unsent letters. It creates nothing."""

import argparse
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from ._errors import DurableError
from ._queue import DurableQueue, Letter

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as a shell reports it
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE

_ENCODINGS_OF_NONE = (b"\xc0", b"null")
# They also match malformed URLs, because those are the ones that errors quote.
_SECRET_PATTERNS = (
    re.compile(r":(?!//)(.+@)", re.DOTALL),  # a password
    re.compile(r"://[^:@]*:(?!\d+(?:/|$))([^@]+)$"),  # a password that the shell split
    re.compile(r"://[^?]*\?(.+)", re.DOTALL),  # a query
)


class _UsageError(Exception):
    def __init__(self, parser: argparse.ArgumentParser, message: str) -> None:
        super().__init__(message)
        self.parser = parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Leaves the printing to `main`, because `message` can quote a URL."""
        raise _UsageError(self, message)


def _create_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ccrcore")
    queue = parser.add_subparsers(required=True).add_parser("queue", help="manage a durable queue")
    actions = queue.add_subparsers(dest="action", required=True)
    for action, summary in {
        "counts": "print how many messages are in each state",
        "list": "print a shelf's letters, with their reasons",
        "requeue": "make letters ready again, with all their attempts",
        "purge": "delete letters",
    }.items():
        command = actions.add_parser(action, help=summary, description=summary)
        command.add_argument("location", help="a file, or an amqp:// or amqps:// URL")
        command.add_argument("name", help="the queue's name")
        command.add_argument("--store", metavar="FILE", help="a broker queue's local store")
        if action != "counts":
            command.add_argument("shelf", choices=["poison", "dead", "unsent"])
        if action == "list":
            command.add_argument("--limit", type=int, help="only the oldest")
        if action in ("requeue", "purge"):
            group = command.add_mutually_exclusive_group(required=True)
            group.add_argument("--id", action="append", dest="ids", metavar="ID", help="repeatable")
            group.add_argument("--all", action="store_true")
    return parser


def _open_queue(arguments: argparse.Namespace) -> DurableQueue[Any]:
    is_broker = "://" in arguments.location
    if arguments.store is not None and not is_broker:
        raise ValueError("--store requires an amqp:// or amqps:// location")
    if getattr(arguments, "shelf", None) == "unsent" and arguments.store is None:
        raise ValueError('the "unsent" shelf requires a broker location and --store')
    path = arguments.store if is_broker else arguments.location
    if path is not None and not os.path.isfile(path):
        raise ValueError(f"there is no file {path!r}")
    options = {} if arguments.store is None else {"store": arguments.store}
    return DurableQueue(arguments.location, arguments.name, create=False, **options)


def _run_action(queue: DurableQueue[Any], arguments: argparse.Namespace) -> None:
    if arguments.action == "counts":
        _print_json(queue.counts()._asdict())
        return
    if arguments.action == "list":
        for letter in queue.letters(arguments.shelf, arguments.limit):
            _print_json(_format_letter(letter))
        return
    if arguments.action == "requeue":
        verb, affected_ids = "requeued", queue._requeue_letters(arguments.shelf, arguments.ids)
    else:
        verb, affected_ids = "purged", queue._purge_letters(arguments.shelf, arguments.ids)
    _print_json({verb: len(affected_ids)})
    if missing_ids := sorted(set(arguments.ids or ()).difference(affected_ids)):
        raise ValueError(
            f"not found on the {arguments.shelf} shelf of queue {arguments.name!r}: "
            f"{_format_ids(missing_ids)}; {verb}: {_format_ids(affected_ids) or 'none'}"
        )


def _format_ids(ids: Iterable[str]) -> str:
    return ", ".join(map(repr, ids))


def _format_letter(letter: Letter) -> dict[str, Any]:
    return {
        "id": letter.id,
        "attempts": letter.attempts,
        "reason": letter.reason,
        "body": _format_body(letter),
        "time": letter.time,
        "traceback": letter.traceback,
        "properties": letter.properties,
    }


def _format_body(letter: Letter) -> str:
    if letter.body is None and letter.raw.strip() not in _ENCODINGS_OF_NONE:
        return repr(letter.raw)
    try:
        return repr(letter.body)
    except RecursionError, ValueError:  # the latter for an int above the limit on digits
        return repr(letter.raw)


def _convert_to_json(value: Any) -> Any:
    """AMQP properties can contain bytes, also as keys, and decimals and timestamps."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def _print_json(value: Any) -> None:
    print(json.dumps(_convert_to_json(value)), flush=True)


def _print_error(message: str, arguments: Iterable[str]) -> None:
    """Prints one line, without the passwords that `arguments` contain."""
    for argument in arguments:
        for pattern in _SECRET_PATTERNS:
            if match := pattern.search(argument):
                # With its delimiter, so that a short password does not match unrelated text.
                secret = argument[match.start(1) - 1 : match.end(1)]
                mask = f"{secret[0]}***{'@' if secret.endswith('@') else ''}"
                escaped = repr(secret)[1:-1]
                for spelling in (secret, escaped, escaped.replace("'", r"\'")):
                    message = message.replace(spelling, mask)
    print(" ".join(message.splitlines()), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        arguments = _create_parser().parse_args(argv)
    except _UsageError as error:
        error.parser.print_usage(sys.stderr)
        _print_error(f"{error.parser.prog}: error: {error}", argv)
        raise SystemExit(EXIT_USAGE) from None
    try:
        with _open_queue(arguments) as queue:
            _run_action(queue, arguments)
    except BrokenPipeError:
        # The interpreter flushes stdout again at exit.
        with open(os.devnull, "wb") as null_file:
            os.dup2(null_file.fileno(), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (DurableError, ModuleNotFoundError, OSError, ValueError) as error:
        message = "; ".join([str(error), *getattr(error, "__notes__", ())])
        # An id such as "user:7@shop" is not a credential.
        ids = [id for id in getattr(arguments, "ids", None) or () if "://" not in id]
        _print_error(f"ccrcore queue: {message}", [each for each in argv if each not in ids])
        return EXIT_FAILURE
    return 0
