"""Takes what the readers find, fills each span's columns and keeps only what was asked for."""

import functools
from sys import intern
from typing import Final

import msgspec
from msgspec.structs import replace

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes, Event, Link, Log, Point
from agent_otel.notices import counted
from agent_otel.privacy import classify
from agent_otel.privacy.cleaner import Cleaner
from agent_otel.privacy.policy import NO_CONTENT, ContentPolicy
from agent_otel.runs import columns, facts, findings, observed, turns, wrappers
from agent_otel.runs.formats import registry, two_accounts
from agent_otel.runs.formats.journal import JournalReader
from agent_otel.runs.formats.stream import Streams
from agent_otel.runs.spans import Origin, Run, Span
from agent_otel.semantics import dialects
from agent_otel.semantics.usage import NO_USAGE, Usage

_KEPT: Final = (*facts.ATTRIBUTES, *findings.ATTRIBUTES, *observed.ATTRIBUTES, names.SUMMED)
_PLAIN: Final = {names.MESSAGES, names.SYNTHETIC, names.UNSEEN, names.DURATION_MS, names.WATCHED}
_NOTHING: Final[Attributes] = {}
# The author of a portable file names its spans for us, as a harness does.
_WORDS_IN_A_PORTABLE_NAME: Final = 6


class RunBuilder:
    """Without `detail`, spans keep only what facts and findings need, in half the memory.

    `content` says what to keep of foreign files'. A journal's content was captured under the
    switch already, and is kept whenever `detail` is.
    """

    def __init__(self, *, detail: bool = True, content: ContentPolicy = NO_CONTENT) -> None:
        self.detail = detail
        self._classifier = classify.Classifier(content, Cleaner(), registry.LABEL_KEYS)
        # The same few labels come again and again, so this also makes them share one string.
        self._label = functools.lru_cache(maxsize=4096)(self._classifier.label)
        self._names = functools.lru_cache(maxsize=4096)(self._screened_names)
        self.spans: list[Span] = []
        # The spans of each portable file, whose ids mean nothing outside it.
        self.apart: list[list[Span]] = []
        self.logs: list[Log] = []
        self.points: list[Point] = []
        self.notices: list[str] = []
        # Spans of the file in hand whose end was before their start.
        self.backwards = 0
        self.log_prefixes = registry.LOG_PREFIXES
        self.journal = JournalReader(self)
        # Spans are listed as they open, so that those with no times keep the stream's order.
        self.streams = Streams(registry.READERS, self.trim_streamed, self.spans.append)
        self._digests: set[int] = set()
        self._origins: dict[bytes, Origin] = {}

    def origin(self, base: Origin, resource: Attributes, scope: tuple[str, str] | None) -> Origin:
        """The shared origin of another library's or another program's spans."""
        key = msgspec.json.encode((base, resource, scope))
        if key not in self._origins:
            if base.format != "journal":  # A foreign file's resource keeps only its structure.
                resource = self._classifier.split(resource)[0]
                scope = scope and self._classifier.scope(*scope)
            client = registry.client_of(resource)
            self._origins[key] = replace(base, resource=resource, scope=scope, client=client)
        return self._origins[key]

    def is_first(self, digest: int) -> bool:
        """False if an earlier file had something with this digest."""
        size = len(self._digests)
        self._digests.add(digest)
        return len(self._digests) > size

    def add(self, span: Span, *, screened: bool = False) -> None:
        """Take a span as it was read. `screened` says that its content is already apart."""
        span.client = client = registry.SPAN_OWNERS.get(span.name) or span.origin.client
        if names.KIND in span.attributes:
            columns.read_ours(span)
        else:
            columns.interpret(span, registry.CLIENTS[client] if client else None)
        if span.counted is not None:
            usage = Usage(*span.counted.usage)
            span.usage = None if usage == NO_USAGE else usage
        self.spans.append(self.trim(span, screened=screened))

    def trim_streamed(self, span: Span) -> None:
        if self.detail:
            span.attributes = columns.attributes_of(span)
        self.trim(span)

    def trim(self, span: Span, *, screened: bool = False) -> Span:
        """Finish a span whose columns are filled."""
        attributes = span.attributes
        span.trace_id = intern(span.trace_id)
        if span.status == "error":
            columns.read_failure(span)
        keys, plain = _kept_keys(tuple(attributes))
        span.noted = noted = bool(keys)
        if noted and attributes.get(names.UNFINISHED) and span.state == "ended":
            span.state = "unfinished"
        own = names.KIND in attributes
        if screened:
            span.name = intern(span.name)
        else:
            self._screen_columns(span, own)
        if self.detail:
            if not screened:
                self._screen(span, own)
            return span
        span.events = ()
        span.content = None
        kept = {key: attributes[key] for key in keys} if noted else _NOTHING
        span.attributes = kept if screened or plain else self._classifier.split(kept, own=own)[0]
        return span

    def add_log(self, log: Log, *, screened: bool = False) -> None:
        if not screened:
            own = log.name.startswith(names.SCOPE_NAME + ".")
            log.name, log.attributes, content = self._classifier.event(
                log.name, log.attributes, own=own
            )
            if log.body is not None and log.body != log.name:
                content[classify.LOG_BODY] = log.body
            log.body = None
            log.content = self._allowed(content)
        if self.detail or log.name.startswith((names.EVENT_REVIEW, *self.log_prefixes)):
            self.logs.append(log)

    def add_point(self, point: Point, *, screened: bool = False) -> None:
        if self.detail:
            if not screened:
                point.attributes = self._classifier.split(point.attributes)[0]
                point.name = self._label(point.name) or "metric"
                point.unit = point.unit if point.unit == "%" else self._label(point.unit) or ""
            self.points.append(point)

    def add_logged_spans(self, logs: list[Log]) -> None:
        """Add the calls that a client's log events tell of, where it sent no spans."""
        for client in registry.CLIENTS.values():
            if client.spans_from_logs:
                self.spans += [*map(self.trim, client.spans_from_logs(logs, self.spans))]

    def build(self, *, beside_agents: bool = False) -> Run:
        """Group all that was found into turns."""
        self.journal.finish()
        for client in registry.CLIENTS.values():
            if client.regroup:
                self.spans += [*map(self.trim, client.regroup(self.logs, self.spans))]
        found, loose = turns.without_housekeeping(
            *turns.group(self.spans), beside_agents=beside_agents
        )
        if twice := two_accounts.repeated(found):
            found = [turn for turn in found if turn not in twice]
            amount = counted(len(twice), "turn")
            self.notices.append(f"left out the telemetry of {amount} that a stream has too.")
        for spans in self.apart:
            more, outside = turns.group(spans)
            found += map(turns.with_stated_review, more)
            loose += outside
        for client in registry.CLIENTS.values():
            if client.amend_from_logs:
                client.amend_from_logs(self.logs, self.spans)
        found.sort(key=lambda turn: turn.start or turn.end or 0)
        found, loose = wrappers.settle(found, loose)
        for turn in found:
            turn.unseen = observed.unseen_in(turn)
        turns.assign_reviews(self.logs, found)
        return Run(found, loose, self.logs, self.points, self.notices)

    def close(self) -> None:
        """Its helpers refer back to it, so without this its spans would wait for the collector."""
        vars(self).clear()

    def _screen_columns(self, span: Span, own: bool) -> None:
        given = span.name
        name, span.label, span.model, span.provider, span.permission_by = self._names(
            span.origin.format,
            own,
            given,
            span.label,
            span.model,
            span.provider,
            span.permission_by,
        )
        if not (name := name or self._classifier.name(given, attributes=span.attributes)):
            span.content = {**(span.content or {}), classify.SPAN_NAME: given}
            name = dialects.name_for(span.kind, given, self._classifier.split(span.attributes)[0])
        span.name = name
        if span.prompt_id:
            span.prompt_id = self._label(span.prompt_id, own)
        if span.session_id:
            span.session_id = self._label(span.session_id, own)
        if span.exception:
            span.exception = self._label(span.exception, own)

    def _screened_names(
        self, format: str, own: bool, name: str, label: str | None, *labels: str | None
    ) -> tuple[str | None, ...]:
        """`label` is the name of a tool or an agent."""
        classifier = self._classifier
        kept = [classifier.label(each, own) for each in labels]
        if own and format != "portable":
            name = classify.without_addresses(name)
            return classifier.label(name, own), classifier.label(label, own), *kept
        words = _WORDS_IN_A_PORTABLE_NAME if format == "portable" else 3
        return classifier.name(name, words), classifier.name(label or "", words) or None, *kept

    def _screen(self, span: Span, own: bool) -> None:
        classifier = self._classifier
        span.call_id = classifier.label(span.call_id, own=own)
        span.attributes, content = classifier.split(span.attributes, own=own)
        content.update(span.content or ())
        events = []
        for index, event in enumerate(span.events):
            name, structure, said = classifier.event(event.name, event.attributes, own=own)
            events.append(Event(name, event.time, structure))
            content.update((f"event.{index}.{key}", value) for key, value in said.items())
        span.events = events or ()
        if span.extras.links:
            links = [
                Link(link.trace_id, link.span_id, classifier.split(link.attributes, own=own)[0])
                for link in span.extras.links
            ]
            span.extras = replace(span.extras, links=links)
        span.content = self._allowed(content)

    def _allowed(self, content: Attributes) -> Attributes | None:
        return (self.detail and self._classifier.kept(content)) or None


@functools.lru_cache(maxsize=1024)
def _kept_keys(present: tuple[str, ...]) -> tuple[list[str], bool]:
    """The keys that facts and findings read, and whether none of them can hold a user's text."""
    keys = [key for key in present if key.startswith(_KEPT)]
    return keys, set(keys) <= _PLAIN
