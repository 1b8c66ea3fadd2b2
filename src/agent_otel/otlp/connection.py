"""Opens the way to a target. Protobuf, HTTP and gRPC are imported here, on first use."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec
from opentelemetry import context

from agent_otel.journal.records import Header
from agent_otel.notices import printable
from agent_otel.otlp.results import Result, ResultKind, Transport
from agent_otel.process.forks import importing
from agent_otel.settings.endpoints import CONSOLE, Target

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from agent_otel.otlp.encode import Service


class Connection:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.timeout = target.timeout
        # When the libraries had loaded. It is infinite while they are loading.
        self.ready_at = 0.0
        self._service: Service | None = None
        self._transport: Transport | None = None

    def request(self, header: Header, items: Sequence[Any]) -> Message:
        """Raises `ValueError` or `TypeError` if an item cannot be expressed in OTLP."""
        return self._loaded().request(header, items)

    def send(self, request: Message) -> Result:
        if self.target.problem:
            return Result(ResultKind.BLOCKED, self.target.problem)
        if self.target.protocol == CONSOLE:
            _print(request)
            return Result(ResultKind.ACCEPTED)
        try:
            transport = self._transport = self._transport or self._connect()
        except (OSError, ValueError) as error:
            cure = "Check the certificate and proxy variables."
            cause = getattr(error, "strerror", None) or type(error).__name__
            return Result(
                ResultKind.BLOCKED, f"could not set up the client ({printable(cause)})", cure
            )
        # The contrib instrumentations honour this key, so our own requests leave no spans.
        token = context.attach(
            context.set_value("suppress_instrumentation", True, context.Context())
        )
        try:
            result = transport.send(request, self.timeout)
        finally:
            context.detach(token)
        if self.target.echo and result.kind is ResultKind.ACCEPTED:
            _print(request)
        return result

    def close(self) -> None:
        if self._transport is not None:
            self._transport.close()

    def abandon(self) -> None:
        """In a forked child, which must neither use nor shut down its parent's connection."""
        if self._transport is not None:
            self._transport.abandon()

    def _loaded(self) -> Service:
        if self._service is None:
            with self._loading():
                from agent_otel.otlp.encode import Service
            self._service = Service(self.target.signal)
        return self._service

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        self.ready_at = math.inf
        try:
            with importing():
                yield
        finally:
            self.ready_at = monotonic()

    def _connect(self) -> Transport:
        with self._loading():
            if self.target.protocol == "grpc":
                from agent_otel.otlp.over_grpc import GrpcTransport

                return GrpcTransport(self.target, self._loaded())
            from agent_otel.otlp.over_http import HttpTransport

            return HttpTransport(self.target, self._loaded())


def _print(request: Message) -> None:
    with importing():
        from agent_otel.otlp.json_mapping import to_json

    sys.stderr.write(msgspec.json.encode(to_json(request)).decode() + "\n")
    sys.stderr.flush()
