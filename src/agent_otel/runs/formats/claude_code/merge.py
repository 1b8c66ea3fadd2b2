"""Makes one account of Claude Code's event stream and its own spans, under `agent-otel run`.

Its own spans have true times, waits and every subagent's calls, so they are the record. Each takes
from its match in the stream what only the stream shows, such as an exit code or the outcome.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR, Attributes, Span, Start
from agent_otel.runs.formats.base import Merger
from agent_otel.runs.formats.claude_code.spans import KINDS
from agent_otel.runs.formats.claude_code.tracing import exports_spans

# The session, the kind, and the tool call's id or else the span's place among its kind.
_Key = tuple[object, object, object]
_ENRICHED = ("interaction", "tool", "execution")
_COMMON = (names.SESSION_ID, names.PROMPT_ID)


class ClaudeMerger(Merger):
    def __init__(self, env: Mapping[str, str], receiving: bool) -> None:
        self._receiving = receiving
        # Its own spans go straight to the user's collector, which must not get the stream's too.
        self._sent_elsewhere = not receiving and exports_spans(env)
        self._streamed: dict[_Key, Span] = {}
        self._own_ids: dict[_Key, str] = {}
        self._waiting: dict[_Key, list[Span]] = {}
        self._streamed_counts: Counter[object] = Counter()
        self._own_counts: Counter[object] = Counter()
        # For each session that has a stream, the ids that all of its spans carry.
        self._sessions: dict[object, Attributes] = {}

    def streamed(self, span: Start | Span) -> Sequence[Start | Span]:
        if not self._receiving:
            span.hosted = self._sent_elsewhere
            return [span]
        if isinstance(span, Start):
            common = {key: span.attributes[key] for key in _COMMON if key in span.attributes}
            self._sessions[span.attributes.get(names.SESSION_ID)] = common
            return []
        key = _key(span, span.attributes.get(names.KIND), self._streamed_counts)
        self._streamed[key] = span
        return [_enriched(own, span) for own in self._waiting.pop(key, ())]

    def exported(self, span: Span) -> list[Span]:
        kind = KINDS[span.name]
        key = _key(span, "tool" if kind == "execution" else kind, self._own_counts)
        if kind != "execution":
            self._own_ids[key] = span.span_id
        if key[0] not in self._sessions:
            return [span]
        span.attributes.update(self._sessions[key[0]])
        if kind not in _ENRICHED:
            return [span]
        if key in self._streamed:
            return [_enriched(span, self._streamed[key])]
        self._waiting.setdefault(key, []).append(span)
        return []

    def finish(self) -> list[Span]:
        """What has no match: hooks, skills, and all that a killed client had not yet exported."""
        left = [span for spans in self._waiting.values() for span in spans]
        own_ids: dict[str | None, str] = {}
        for key, span in self._streamed.items():
            session, kind, _ = key
            if key in self._own_ids:
                own_ids[span.span_id] = self._own_ids[key]
            # A "usage" span holds the tokens that the stream's calls lack and its own calls have.
            elif kind != "usage" or not self._own_counts[session, "model"]:
                left.append(span)
        for span in left:
            span.parent_id = own_ids.get(span.parent_id, span.parent_id)
        return left


def _key(span: Span, kind: object, counts: Counter[object]) -> _Key:
    get = span.attributes.get
    session = str(get(names.SESSION_ID)) if names.SESSION_ID in span.attributes else None
    if kind == "tool" and (call_id := get(names.TOOL_CALL_ID) or get("tool_use_id")):
        return session, kind, str(call_id)
    counts[session, kind] += 1
    return session, kind, counts[session, kind]


def _enriched(own: Span, streamed: Span) -> Span:
    if KINDS[own.name] == "execution":
        own.attributes[names.KIND] = "execution"
        own.attributes.pop(names.UNSEEN, None)
        return own
    facts = {key: value for key, value in streamed.attributes.items() if key != names.TIMING}
    # Its own span has ended, even if the stream was cut off.
    facts.pop(names.UNFINISHED, None)
    own.attributes = {**facts, **own.attributes}
    own.content = {**(own.content or {}), **(streamed.content or {})} or None
    if streamed.status == STATUS_ERROR:
        own.status = STATUS_ERROR
    return own
