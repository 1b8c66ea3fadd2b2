"""Spans for model calls, which stay open for as long as their streams do."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from msgspec.structs import astuple

from agent_otel import conventions as names
from agent_otel.journal.records import KIND_CLIENT, Counted
from agent_otel.record import checks, runtime
from agent_otel.record.guard import UsageError, report
from agent_otel.record.kinds import open_streams
from agent_otel.record.kinds.agents import Agent
from agent_otel.record.scope import ENDED, OFF, OPEN, Scope, recording
from agent_otel.record.usage import counting
from agent_otel.semantics.calls import SDK_HOOK, Call
from agent_otel.semantics.usage import NO_USAGE, STANDARD_KEYS, TOKEN_FIELDS, Usage, usage_of

if TYPE_CHECKING:
    from agent_otel.record.usage.accumulator import Accumulator

Response = TypeVar("Response")


@functools.cache
def _streams() -> Any:
    """Loaded with the first response, so that start-up does not pay for it."""
    from agent_otel.record.usage import streams

    return streams


class Model(Scope):
    _KIND = "model"
    _OPERATION = _TITLE = "chat"
    _SPAN_KIND = KIND_CLIENT
    _NAMED = False

    _MAY_BE_A_CALL = True

    # A span that we cannot change has the call's tokens under the standard names.
    _elsewhere: bool = False
    # The calls beneath it, as a set, and its own once it has ended. Another span may repeat them.
    _calls: dict[Call, None] | None = None
    _call: Call | None = None
    _accumulator: Accumulator | None = None
    # When the block was left, if a stream has kept the span open since.
    _left_at: int | None = None
    # The decorated function returned its stream, so somebody means to read on.
    _handed_on: bool = False
    _decorates: bool = False
    # How many requests an SDK's hook has made in it.
    _requests: int = 0
    # An adapter has opened it together with others, so no request can be told to be its own.
    _in_batch: bool = False

    def record(self, response: Response) -> Response:
        """Record the usage, model, id and finish reasons of a provider's response, and return it.

        It may be an SDK's object or a dict. A stream is treated as `stream()` treats it.
        """
        return self._take(response, "record()")

    def stream(self, chunks: Response) -> Response:
        """Return `chunks` in a proxy that behaves the same and records what passes through.

        If it leaves the block unread, the span stays open until it ends, is closed or is dropped.
        """
        return self._take(chunks, "stream()")

    @recording
    def usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Record what the call used. Input includes cached tokens; output includes reasoning.

        A later call changes only the fields that it gives.
        """
        if self._accumulator is not None:
            self._accumulator.count(self)
        given = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)
        attributes = self._record.attributes
        for place, count in enumerate((*given, reasoning_tokens)):
            if (
                count is not None
                and (count := checks.integer(TOKEN_FIELDS[place], count)) is not None
            ):
                attributes[STANDARD_KEYS[place]] = count
        if cost_usd is not None:
            self._set(names.COST, checks.number("cost_usd", cost_usd, 0))

    @recording
    def input(self, messages: object, instructions: object = None) -> None:
        """Record what the model was sent, if content is on. Of a long history, the end is kept."""
        if self._recorder.captures_all:
            from agent_otel.record.usage import messages as shapes

            kept, omitted = shapes.latest(messages, self._clean) if messages else ([], 0)
            if kept:
                self._capture(names.INPUT_MESSAGES, kept)
            self._set(names.MESSAGES_OMITTED, omitted or None)
            if parts := shapes.instructions(instructions, messages):
                self._capture(names.SYSTEM_INSTRUCTIONS, parts)

    @recording
    def counted_elsewhere(self) -> None:
        """Say that a span which we cannot see, such as a gateway's, reports this call's tokens.

        This one then has them under `agent_otel.usage.*`, so a backend adds them up once.
        """
        self._elsewhere = True

    def _describe(self, name: object = None, provider: object = None) -> None:
        self._title(names.REQUEST_MODEL, name)
        self._label(names.PROVIDER, provider)

    def _rename(self, operation: str | None = None) -> None:
        """Name the span by its operation and model, as far as they are known now."""
        record = self._record
        self._set(names.OPERATION, operation)
        get = record.attributes.get
        model = get(names.REQUEST_MODEL) or get(names.RESPONSE_MODEL)
        record.name = f"{get(names.OPERATION)} {model}" if model else str(get(names.OPERATION))

    def _apply_common(self, common: Mapping[str, Any]) -> None:
        super()._apply_common(common)
        if self._record.attributes[names.OPERATION] != self._OPERATION:
            self._rename()

    def _replied(self, said: list[dict[str, Any]]) -> None:
        self._capture(names.OUTPUT_MESSAGES, said)
        agent = self._parent
        while agent is not None and agent._KIND in ("step", "model"):
            agent = agent._parent
        if isinstance(agent, Agent) and names.TOOL_CALLS_REQUESTED not in self._record.attributes:
            agent._offer_answer(said)

    def _take(self, value: Response, step: str | None) -> Response:
        """Read or watch `value`. `step` is the method that was called, if the harness did."""
        if self._state == OPEN:
            try:
                return cast(Response, _streams().take(self, self._reading(), value, step))
            except Exception as error:
                report("a model's response", error)
        elif step and self._state < OFF and runtime.recorder().enabled:
            report(step, UsageError(f"{step} was called on a span that is not open"))
        return value

    def _reading(self) -> Accumulator:
        if self._accumulator is None:
            self._accumulator = _streams().Accumulator(
                self._recorder.captures_all, self._turn.offset
            )
        return self._accumulator

    def _returned(self, value: Any) -> Any:
        self._decorates = True
        return self._take(value, None)

    def _yielded(self, item: object) -> None:
        reader = self._reading().readers[0]
        reader.streamed = self._decorates = True
        reader.chunk(item)

    def _record_relayed(self, response: object) -> None:
        """Record a framework's copy of a response, unless the response itself has been read."""
        answers = self._accumulator.answers if self._accumulator else ()
        if not (answers and answers[-1].hooked and answers[-1].usage):
            self._take(response, None)

    def _note_chunk(self) -> None:
        """A chunk has arrived, of a stream that an adapter will give us whole."""
        if self._is_open():
            reader = self._reading().readers[0]
            reader.streamed, reader.first_at = True, reader.first_at or self._turn.now()

    def _left(self, error: BaseException | None, at: checks.Moment | None = None) -> None:
        """Stay open for a stream that may yet be read."""
        if self._accumulator is None or error is not None:
            Scope._end(self, error)
            return
        if not (readers := self._accumulator.open_readers()):
            self._end(None)
            return
        wanted = any(self._handed_on or not reader.first_at for reader in readers)
        peeked = any(not reader.has_finish_reason() for reader in readers)
        if wanted or (peeked and open_streams.has_agent(self)):
            open_streams.hold(self)
            self._handed_on, self._left_at = wanted, self._turn.now()
            self._stream_ended(None)  # Another thread may have finished it meanwhile.
        else:
            self._end(error)

    def _stream_ended(self, at: int | None) -> None:
        """`at` is when a stream that has been dropped was last read."""
        accumulator = self._reading()
        if self._state == ENDED:
            self._continue(accumulator, at)
        elif self._left_at is None:
            accumulator.count(self)
        elif not accumulator.open_readers():
            self.end(at=None if at is None else max(at, self._left_at))

    def _agent_left(self) -> None:
        """An SDK hands on every stream, so only from now does a partly read one look abandoned."""
        read_at = self._reading().last_at()
        if self._requests and not self._decorates and self._left_at and read_at:
            self._handed_on, self._left_at = False, max(self._left_at, read_at)

    def _end_if_abandoned(self) -> None:
        if self._left_at and not self._handed_on and self._reading().last_at() <= self._left_at:
            self.end(at=self._left_at)

    def _abandon(self) -> None:
        """The block was left in good order, so a stream that nobody finished is no crash."""
        if self._left_at is None:
            super()._abandon()
        else:
            self.end(at=max(self._left_at, self._reading().last_at()))

    def _continue(self, accumulator: Accumulator, at: int | None) -> None:
        """A stream was read on after this span ended. A span beneath takes what it missed."""
        if not (counts := accumulator.counts_if_grown()):
            return
        attributes = self._record.attributes
        facts = (attributes.get(names.REQUEST_MODEL), attributes.get(names.PROVIDER))
        rest = Model(facts, {"parent": self}).start(at=self._record.end)
        if rest._is_open():
            rest._elsewhere = self._elsewhere
            rest._set(names.RESPONSE_ID, attributes.get(names.RESPONSE_ID))
            rest.usage(**counts)
            rest.end(at=at or None)

    def _end(self, error: BaseException | None, at: checks.Moment | None = None) -> None:
        Scope._end(self, error, at)
        if self._left_at is not None:
            open_streams.release(self)

    def _ending(self) -> None:
        record, accumulator = self._record, self._accumulator
        ids: Collection[Any] = ()
        if accumulator is not None:
            accumulator.conclude(self)
            ids = {answer.id for answer in accumulator.answers if answer.id}
        get = record.attributes.get
        if not ids and (stated := get(names.RESPONSE_ID)):
            ids = [stated]
        observed = (
            usage_of(record.attributes) if self._has_usage else Usage(*map(get, STANDARD_KEYS))
        )
        library = SDK_HOOK if self._requests else None
        call = Call(
            record.span_id, observed, ids, library, record.start, record.end, record.trace_id
        )
        around = counting.enclosing(self._other, self._parent)
        adds, same = counting.count_call(self, call, around, self._turn)
        record.counted = counted = Counted(astuple(adds))
        if same:
            counted.duplicates = [each.span_id for each in same]
            counted.times_stream = all(each.library not in (None, SDK_HOOK) for each in same)
        may_be_elsewhere = not same and (ids or self._span is not None)
        if self._elsewhere or (may_be_elsewhere and self._is_reported_elsewhere(call)):
            self._elsewhere = call.exported_elsewhere = True
            counting.restate(record, observed, Usage(cost_usd=adds.cost_usd))
        elif same:
            counting.restate(record, observed, adds)
        if self._decorates and observed == NO_USAGE and not (same or self._turn.other_spans):
            self._mention_missing_usage()
        if accumulator is not None and not accumulator.open_readers():
            self._accumulator = None

    def _mention_missing_usage(self) -> None:
        """A decorator that finds nothing would otherwise fail without a word."""
        if not (
            self._left_at or self._reading().answers or names.OUTCOME in self._record.attributes
        ):
            _streams().say_no_usage(f"the result of `{self._record.name}`")

    def _is_reported_elsewhere(self, call: Call) -> bool:
        """We cannot change what the host's provider sends, nor a span that ended in no turn."""
        if self._span is not None:
            others = filter(None, (*self._turn.other_spans, self._other))
            if any(other.will_report(self, call) for other in others):
                return True
        outside = counting.reported_outside
        return bool(outside) and any(key in outside for key in call.ids)
