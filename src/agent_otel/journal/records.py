"""The journal's format: one JSON object a line, told apart by `type`.

Every file opens with a `Header`. A span is written twice, as a `Start` and then as a complete
`Span`, so a reader needs the `Start` only where no `Span` follows. A long span's `Start` is
repeated in later files. Times are nanoseconds since the epoch, ids are lower-case hex, and enums
have their OTLP wire values.
"""

from typing import Any, Final

import msgspec

FORMAT: Final = "agent-otel-journal"
VERSION: Final = 1

KIND_INTERNAL: Final = 1
KIND_CLIENT: Final = 3
STATUS_UNSET: Final = 0
STATUS_OK: Final = 1
STATUS_ERROR: Final = 2
FLAG_SAMPLED: Final = 1
SEVERITY_INFO: Final = 9

Attributes = dict[str, Any]


class _Part(msgspec.Struct, omit_defaults=True, gc=False):
    """Records hold only plain data, so they need no help from the cycle collector."""


class Event(_Part):
    name: str
    time: int
    attributes: Attributes = {}


class Link(_Part):
    trace_id: str
    span_id: str
    attributes: Attributes = {}


class Counted(_Part, array_like=True):
    """What the recorder decided that a span adds to every sum. Metrics and readers follow it."""

    # The five token counts and the cost: only what no span that ended earlier has added.
    usage: tuple[int | None, int | None, int | None, int | None, int | None, float | None]
    # The ids of the spans that reported its call, or calls, first. If any, it is no new call.
    duplicates: list[str] = []
    # False for a span that only states a total, such as a framework's agent span.
    is_call: bool = True
    # False if a span of ours that it duplicates has the time to the first chunk already.
    times_stream: bool = True


class Header(_Part, tag="header"):
    format: str
    version: int
    writer: str
    created: int
    resource: Attributes
    # Signal ("traces", "logs", "metrics") to the opaque id of the endpoint that it is owed to.
    destinations: dict[str, str] = {}
    # "off", "local" or "export": what the `content` of this file's records may be used for.
    content: str = "off"
    worktree: str | None = None
    # The writer id of the nearest ancestor process that ships.
    parent: str | None = None
    # With retention on: the share of unremarkable turns that is exported in full.
    retain: float | None = None
    # The exportable spans and log records in the writer's earlier files, so that a loss is counted.
    spans_before: int = 0
    logs_before: int = 0
    # Signal to a salted hash of the credentials that it may go out under. Without one, any may.
    credentials: dict[str, str] = {}
    # The signals whose exporter was set to `none`.
    switched_off: list[str] = []
    # The writer's caps: bytes, the age of a file, and the age of content, in seconds.
    caps: tuple[int, float, float] | None = None


class _SpanFields(_Part):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int
    attributes: Attributes
    kind: int = KIND_INTERNAL
    flags: int = FLAG_SAMPLED
    trace_state: str = ""
    remote_parent: bool = False
    # The span went through the host's own provider, which exports it. We never do.
    hosted: bool = False
    # With retention on: the interaction, in this process, whose end decides if the span is sent.
    owner: str | None = None
    # Name and version of the instrumentation scope, for a span that another library made.
    scope: tuple[str, str] | None = None
    # The resource of a span that reached us from another program, in place of the header's.
    resource: Attributes | None = None
    links: list[Link] = []
    # Captured content, kept apart from `attributes` so that it can be withheld and can expire.
    content: Attributes | None = None
    # An interaction inside another turn, such as a subagent's in a child process.
    nested: bool = False


class Start(_SpanFields, tag="start"):
    """A span as it was when it started."""

    @property
    def time(self) -> int:
        return self.start


class Span(_SpanFields, tag="span", kw_only=True):
    """A span that has ended."""

    end: int
    status: int = STATUS_UNSET
    status_message: str = ""
    events: list[Event] = []
    # Its context left the process, so it may have children that retention cannot see.
    shared: bool = False
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    # On a model call, and on any other span that reports usage.
    counted: Counted | None = None

    @property
    def time(self) -> int:
        return self.end


class Log(_Part, tag="log"):
    """An audit event, a review, or a log record that reached us from another program."""

    name: str
    time: int
    attributes: Attributes
    trace_id: str | None = None
    span_id: str | None = None
    severity: int = SEVERITY_INFO
    body: Any = None
    resource: Attributes | None = None
    content: Attributes | None = None


class Point(_Part, tag="metric"):
    """A metric data point from another program. Our own metrics are derived from spans."""

    name: str
    time: int
    # "sum", "gauge", "histogram", "exponential_histogram" or "summary".
    instrument: str
    attributes: Attributes
    # The value of a sum or gauge, and the sum of the others.
    value: float | None = None
    count: int | None = None
    unit: str = ""
    start: int | None = None
    cumulative: bool = False
    resource: Attributes | None = None
    # A sum that only grows.
    monotonic: bool = False


Record = Header | Start | Span | Log | Point

encode = msgspec.json.Encoder().encode
encode_lines = msgspec.json.Encoder().encode_lines


def exportable(span: Start | Span) -> bool:
    return not span.hosted and bool(span.flags & FLAG_SAMPLED)
