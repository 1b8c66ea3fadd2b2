"""What a collector's answer means for the batch, whichever protocol carried it."""

from __future__ import annotations

import enum
import re
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from agent_otel.notices import printable
from agent_otel.privacy.scrub import MASK, scrub
from agent_otel.settings.endpoints import Target

if TYPE_CHECKING:
    from google.protobuf.message import Message

CHECK_KEY = "Check the key in OTEL_EXPORTER_OTLP_HEADERS."
CHECK_RUNNING = "Check that the collector is running at OTEL_EXPORTER_OTLP_ENDPOINT."
CHECK_ENDPOINT = "Check OTEL_EXPORTER_OTLP_ENDPOINT; `agent-otel doctor` tests it."
CHECK_CERTIFICATE = "If it has a private CA, name that in OTEL_EXPORTER_OTLP_CERTIFICATE."
CHECK_LOG = "Check the collector's own log."
LONGEST_WAIT = 3600.0


class ResultKind(enum.Enum):
    ACCEPTED = enum.auto()
    # Down, silent or busy: the same request may work soon.
    UNAVAILABLE = enum.auto()
    # The address, the protocol or the key is wrong, and someone has to put it right.
    BLOCKED = enum.auto()
    TOO_LARGE = enum.auto()
    INVALID = enum.auto()
    # An internal error, which could be the collector's fault or one record's.
    CRASHED = enum.auto()


class Result(msgspec.Struct, frozen=True):
    kind: ResultKind
    cause: str = ""
    cure: str = ""
    # How many items of an accepted request the collector threw away.
    rejected: int = 0
    retry_after: float | None = None
    # The HTTP status, or the name of the gRPC code. None if no answer came.
    status: int | str | None = None

    def describe(self, target: Target) -> str:
        return f"{target.signal} to {target.shown}: {self.cause.rstrip('.')}. {self.cure}".rstrip()


class Undelivered(Exception):
    """The records stay in the journal."""

    def __init__(self, result: Result, *, only_parked: bool = False) -> None:
        super().__init__(result.cause)
        self.result = result
        self.only_parked = only_parked


class Transport(Protocol):
    def send(self, request: Message, timeout: float) -> Result: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...


def accepted(response: Any, target: Target) -> Result:
    partial = response.partial_success
    counts = (value for field, value in partial.ListFields() if field.name.startswith("rejected_"))
    rejected = max(0, next(counts, 0))
    reason = quoted(partial.error_message, target)
    if rejected:
        return Result(
            ResultKind.ACCEPTED, f"the collector rejected {rejected}{reason}", "", rejected
        )
    return Result(ResultKind.ACCEPTED, reason and f"the collector warned{reason}")


def not_served(target: Target) -> str:
    if target.signal == "traces":
        return CHECK_ENDPOINT
    return f"If this backend takes only traces, unset OTEL_{target.signal.upper()}_EXPORTER."


def quoted(words: str, target: Target) -> str:
    """The other side's own words in brackets, less any credential that it repeats."""
    secrets = [word for value in target.headers.values() for word in value.split()[-1:]]
    secrets += [part for part in re.split("[/?]", target.url) if part not in target.shown]
    for secret in secrets:
        if len(secret) > 3:
            words = words.replace(secret, MASK)
    return f" ({printable(scrub(words[:2000]))})" if words.strip() else ""
