"""One of our spans as OpenTelemetry's `Span`, for `get_current_span()` and other libraries.

What is set through it is cleaned like anything else, and what is content follows the content
switch, since the library that sets it does not know that it is writing to our journal.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import INVALID_SPAN_CONTEXT, Span, SpanContext, Status, StatusCode

from agent_otel import conventions as names
from agent_otel.journal.records import KIND_CLIENT, STATUS_ERROR, STATUS_OK
from agent_otel.record.guard import report
from agent_otel.record.propagation import carriers

if TYPE_CHECKING:
    from opentelemetry.util.types import Attributes

    from agent_otel.record.scope import Scope


class ApiSpan(Span):
    __slots__ = ("_scope",)

    _scope: Scope

    @classmethod
    def of(cls, scope: Scope) -> ApiSpan:
        """Python calls this more quickly than it would an `__init__`."""
        span = cls()
        span._scope = scope
        return span

    def get_span_context(self) -> SpanContext:
        scope = self._scope
        # Whoever asks may be a propagator. A model's provider exports no child of its call.
        if scope._SPAN_KIND != KIND_CLIENT:
            scope._share()
        return scope._ref.span_context()

    def is_recording(self) -> bool:
        return self._scope._is_open()

    def end(self, end_time: int | None = None) -> None:
        self._scope.end(at=end_time)

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._apply(lambda: self._scope._add(self._structure(attributes)))

    def add_event(
        self, name: str, attributes: Attributes = None, timestamp: int | None = None
    ) -> None:
        def add() -> None:
            scope = self._scope
            kept, structure, content = scope._recorder.classifier.event(
                scope._clean.name(name), attributes
            )
            self._capture(content)
            scope._event(kept, structure, timestamp)

        self._apply(add)

    def add_link(self, context: SpanContext, attributes: Attributes = None) -> None:
        if origin := carriers.of_span_context(context):
            self._apply(lambda: self._scope._link(origin, self._structure(attributes)))

    def update_name(self, name: str) -> None:
        def rename() -> None:
            scope = self._scope
            kept = scope._recorder.classifier.name(scope._clean.name(name), attributes=scope._extra)
            scope._record.name = kept or scope._record.name

        self._apply(rename)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if not self.is_recording():
            return
        record = self._scope._record
        if status is StatusCode.OK:
            record.status = STATUS_OK
        elif status is StatusCode.ERROR and record.status != STATUS_OK:
            record.status = STATUS_ERROR
            record.attributes.setdefault(names.ERROR_TYPE, "_OTHER")
            if description:
                self._apply(lambda: self._scope._capture(names.EXCEPTION_MESSAGE, description))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Attributes = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        self._apply(lambda: self._scope._note_exception(exception))

    def _structure(self, attributes: Mapping[str, Any] | None) -> Mapping[str, Any]:
        structure, content = self._scope._recorder.classifier.split(attributes)
        self._capture(content)
        return structure

    def _capture(self, content: Mapping[str, Any]) -> None:
        for key, value in content.items():
            self._scope._capture(key, value)

    def _apply(self, change: Any) -> None:
        if self._scope._is_open():
            try:
                change()
            except Exception as error:
                report("a change to the current span", error)


class ThreadSpan(ApiSpan):
    """What a plain thread sees: the span that started it, but only while that span is open."""

    def get_span_context(self) -> SpanContext:
        return INVALID_SPAN_CONTEXT if self._scope._has_ended() else super().get_span_context()
