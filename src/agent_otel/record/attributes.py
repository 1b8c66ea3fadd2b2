"""A span's record while it is open, and the limits on what may be added to it."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR, Event, Link, Span
from agent_otel.privacy import users
from agent_otel.privacy.cleaner import SHORTENED
from agent_otel.privacy.scrub import MASK, names_a_secret
from agent_otel.record import checks, exceptions
from agent_otel.record.guard import wrong
from agent_otel.record.propagation import carriers
from agent_otel.semantics.usage import STANDARD_KEYS

if TYPE_CHECKING:
    from agent_otel.privacy.cleaner import Cleaner
    from agent_otel.record.propagation.carriers import SpanRef
    from agent_otel.record.runtime import Recorder
    from agent_otel.record.turn import TurnState

# These count as ours, and so outlive the attribute limit, whoever sets them.
_ESSENTIAL = frozenset({*STANDARD_KEYS, names.OUTCOME, names.ERROR_TYPE, names.OPERATION})
_ESSENTIAL_EVENTS = ("exception", "error", "fail", "decision", names.EVENT_CONTEXT_DROP)
# How far essential events may go past the event limit.
_EVENT_RESERVE = 128
# The most entries taken from one mapping, such as a configuration or a result summary.
MAX_ENTRIES = 32

UNSET: Any = None


def is_essential(event: Event) -> bool:
    name = event.name.lower()
    return any(word in name for word in _ESSENTIAL_EVENTS)


class SpanData(msgspec.Struct, eq=False, weakref=True, kw_only=True):
    """The fields are set when the span starts. A Struct makes an unstarted one nearly free."""

    _KIND: ClassVar[str]
    # The first word of the span's name, if that is not the kind.
    _TITLE: ClassVar[str | None] = None

    # Its title, span kind and first attributes. Code that all kinds share looks things up slowly.
    _FIXED: ClassVar[tuple[str, int, dict[str, Any]]]

    _recorder: Recorder = UNSET
    _clean: Cleaner = UNSET
    _record: Span = UNSET
    _turn: TurnState = UNSET
    # This span as a parent.
    _ref: SpanRef = UNSET
    # The harness's own attributes, which fill whatever room ours leave.
    _extra: dict[str, Any] | None = None
    # Some of those are tokens or a cost.
    _has_usage: bool = False

    def _apply_common(self, common: Mapping[str, Any]) -> None:
        for name, value in common.items():
            if value is None or name == "parent":
                continue
            if name == "attributes" and isinstance(value, Mapping):
                self._annotate(value)
            elif name == "attributes":
                wrong(name, "a mapping")
            elif name == "retry_of":
                self._set(names.RETRY_OF, self._refer("retry_of", value))
            else:
                wrong(name, f"an argument that a {self._KIND} span takes")

    def _refer(self, relation: str, target: object) -> str | None:
        """Link to a span given as a handle or by its id in this trace, and return that id."""
        if isinstance(target, SpanData) and target._ref is not None:
            origin: SpanRef | None = target._ref
        else:
            span_id = target.lower() if isinstance(target, str) else ""
            origin = carriers.of_carrier(f"00-{self._record.trace_id}-{span_id}-01")
        if origin is None:
            wrong(relation, "a handle that has started, or a span id")
            return None
        self._link(origin, {names.LINK_TYPE: relation})
        return origin.span_id

    def _title(self, key: str, name: object) -> None:
        """Record the name that the opener was given, and put it in the span's name."""
        if name is not None:
            record = self._record
            record.attributes[key] = label = self._clean.name(name)
            record.name = f"{self._FIXED[0]} {label}"

    def _set(self, key: str, value: object) -> None:
        """Set an attribute of ours to a value that needs no cleaning. None sets nothing."""
        if value is not None:
            self._record.attributes[key] = value

    def _label(self, key: str, value: object) -> None:
        if value is not None:
            self._record.attributes[key] = self._clean.name(value)

    def _level(self, key: str, value: object) -> None:
        """A risk level, in the lower case that retention and the collector's rules look for."""
        if value is not None:
            self._record.attributes[key] = self._clean.name(value).lower()

    def _value(self, key: str, value: object) -> None:
        if value is not None:
            self._record.attributes[key] = self._cleaned(key, value)

    def _labels(self, key: str, values: object) -> None:
        if items := checks.several(values):
            limit = self._recorder.settings.attribute_count_limit
            self._record.attributes[key] = [self._clean.name(item) for item in items[:limit]]

    def _spread(self, prefix: str, entries: Any, argument: str) -> None:
        """Set one attribute per entry of a mapping, and of the mappings directly inside it."""
        if entries is None:
            return
        if not isinstance(entries, Mapping):
            wrong(argument, "a mapping")
            return
        flat: dict[str, object] = {}
        for key, value in islice(entries.items(), MAX_ENTRIES + 1):
            name = self._clean.name(key)
            if (
                isinstance(value, dict)
                and 0 < len(value) <= MAX_ENTRIES
                and not names_a_secret(name)
            ):
                flat.update({f"{name}.{self._clean.name(k)}": v for k, v in value.items()})
            else:
                flat[name] = value
        for name, value in islice(flat.items(), MAX_ENTRIES):
            self._value(prefix + name, value)
        self._record.dropped_attributes += max(
            0, len(flat) - MAX_ENTRIES, len(entries) - MAX_ENTRIES
        )

    def _cleaned(self, key: str, value: object) -> Any:
        cleaned = self._clean.attribute(value, key)
        if type(cleaned) is str and SHORTENED in cleaned:
            self._record.attributes[names.SHORTENED] = True
        return cleaned

    def _anonymous(self, attributes: Mapping[str, object]) -> Mapping[str, object]:
        hashes = self._recorder.settings.hash_user_ids
        return users.hashed(attributes, self._clean) if hashes else attributes

    def _annotate(self, attributes: Mapping[str, object]) -> None:
        self._add(self._anonymous(attributes))

    def _add(self, attributes: Mapping[str, object]) -> None:
        if self._extra is None:
            self._extra = {}
        extra, limit = self._extra, self._recorder.settings.attribute_count_limit
        for key, value in attributes.items():
            if value is None:
                continue
            key = self._clean.name(key)
            if key in _ESSENTIAL:
                self._has_usage |= key in STANDARD_KEYS
                self._value(key, value)
            elif len(extra) < limit or key in extra:
                extra[key] = self._cleaned(key, value)
            else:
                self._record.dropped_attributes += 1

    def _with_extra(self, room: int) -> dict[str, Any]:
        """Our attributes, then as many of the harness's as fit in `room` attributes in all."""
        own = self._record.attributes
        extra = ((key, value) for key, value in (self._extra or {}).items() if key not in own)
        return {**own, **dict(islice(extra, max(0, room - len(own))))}

    def _merge_extra(self) -> None:
        record = self._record
        wanted = len(record.attributes.keys() | (self._extra or {}).keys())
        record.attributes = self._with_extra(self._recorder.settings.attribute_count_limit)
        record.dropped_attributes += wanted - len(record.attributes)

    def _details(self, attributes: Mapping[str, object]) -> dict[str, Any]:
        """The attributes of an event or a link."""
        pairs = islice(attributes.items(), self._recorder.settings.attribute_count_limit)
        named = ((self._clean.name(key), value) for key, value in pairs if value is not None)
        return {key: self._cleaned(key, value) for key, value in named}

    def _event(self, name: object, attributes: Mapping[str, object], at: Any = None) -> None:
        moment = self._turn.now() if at is None else checks.nanoseconds(at)
        event = Event(self._clean.name(name), moment)
        room = self._recorder.settings.event_count_limit - len(self._record.events)
        if room > 0 or (room > -_EVENT_RESERVE and is_essential(event)):
            event.attributes = self._details(attributes)
            self._record.events.append(event)
        else:
            self._record.dropped_events += 1

    def _link(self, target: SpanRef, attributes: Mapping[str, object]) -> None:
        record = self._record
        if len(record.links) < self._recorder.settings.link_count_limit:
            record.links.append(Link(target.trace_id, target.span_id, self._details(attributes)))
        else:
            record.dropped_links += 1

    def _capture(self, key: str, value: object) -> None:
        """Keep content, if the settings ask for it."""
        record = self._record
        if self._recorder.settings.content.may_keep(key):
            content = record.content or {}
            if len(content) < MAX_ENTRIES or key in content:
                text = MASK if names_a_secret(key) else self._clean.content(value)
                record.content = {**content, key: text}

    def _note_exception(self, error: BaseException) -> None:
        kind = exceptions.type_name(type(error))
        self._event(
            names.EVENT_EXCEPTION, {names.EXCEPTION_TYPE: kind, **exceptions.location(error)}
        )
        if self._recorder.captures_all:
            self._capture(names.EXCEPTION_MESSAGE, exceptions.message(error))

    def _fail(self, error_type: str, error_class: str | None) -> None:
        self._record.status = STATUS_ERROR
        self._record.attributes.pop(names.ERROR_PROPAGATED, None)
        self._label(names.ERROR_TYPE, error_type)
        self._set(names.ERROR_CLASS, error_class)

    def _fail_with(self, error: BaseException) -> None:
        """Fail with `error`, unless the harness has already said what went wrong."""
        self._note_exception(error)
        if names.ERROR_CLASS not in self._record.attributes:
            self._fail(exceptions.type_name(type(error)), exceptions.exception_class(error))
        for key, value in exceptions.location(error).items():
            self._value(key, value)
