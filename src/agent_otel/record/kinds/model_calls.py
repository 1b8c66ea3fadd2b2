"""Spans for model calls, and the rule that each call's tokens are counted once."""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from agent_otel import conventions as names
from agent_otel.journal.records import KIND_CLIENT
from agent_otel.record import checks, runtime
from agent_otel.record.guard import UsageError, report
from agent_otel.record.kinds import open_streams
from agent_otel.record.scope import ENDED, OFF, OPEN, Scope, recording

if TYPE_CHECKING:
    from agent_otel.record.usage.accumulator import Accumulator

Response = TypeVar("Response")

_OLDER_USAGE = ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens")

# Ids of recent responses whose usage another instrumentor's span has already reported.
reported_elsewhere: deque[object] = deque(maxlen=256)


@functools.cache
def _intake() -> Any:
    """Loaded with the first response, so that start-up does not pay for it."""
    from agent_otel.record.usage import intake

    return intake


def has_usage(attributes: Mapping[str, object]) -> bool:
    return any(name in attributes for name in (*names.USAGE.values(), *_OLDER_USAGE))


class Model(Scope):
    _KIND = "model"
    _OPERATION = _TITLE = "chat"
    _SPAN_KIND = KIND_CLIENT
    _NAMED = False

    # Other instrumentors' spans that started beneath this one.
    _beneath: deque[Any] | None = None
    # A model span of ours beneath this one has counted the call.
    _counted_beneath: bool = False
    # What it adds to the count of model calls: nothing if it continues another span's call.
    _calls: int = 1
    _shadowed: bool = False
    _accumulator: Accumulator | None = None
    # When the block was left, if a stream has kept the span open since.
    _left_at: int | None = None
    # The decorated function returned its stream, so somebody means to read on.
    _handed_on: bool = False
    _decorates: bool = False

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
        counts = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "reasoning_tokens": reasoning_tokens,
        }
        attributes = self._record.attributes
        for field, count in counts.items():
            if count is not None and (count := checks.integer(field, count)) is not None:
                attributes[names.USAGE[field]] = count
        if cost_usd is not None:
            self._set(names.COST, checks.number("cost_usd", cost_usd, 0))

    @recording
    def counted_elsewhere(self) -> None:
        """Say that a span which we cannot see, such as a gateway's, reports this call's tokens.

        This one then has them under `agent_otel.usage.*`, so a backend adds them up once.
        """
        self._shadowed = True

    def _describe(self, name: object = None, provider: object = None) -> None:
        self._title(names.REQUEST_MODEL, name)
        self._label(names.PROVIDER, provider)

    def _take(self, value: Response, step: str | None) -> Response:
        """Read or watch `value`. `step` is the method that was called, if the harness did."""
        if self._state == OPEN:
            try:
                return cast(Response, _intake().take(self, self._reading(), value, step))
            except Exception as error:
                report("a model's response", error)
        elif step and self._state < OFF and runtime.recorder().enabled:
            report(step, UsageError(f"{step} was called on a span that is not open"))
        return value

    def _reading(self) -> Accumulator:
        if self._accumulator is None:
            self._accumulator = _intake().Accumulator(self._recorder.captures_all)
        return self._accumulator

    def _returned(self, value: Any) -> Any:
        self._decorates = True
        return self._take(value, None)

    def _yielded(self, item: object) -> None:
        reader = self._reading().readers[0]
        reader.streamed = self._decorates = True
        reader.chunk(item)

    def _left(self, error: BaseException | None) -> None:
        """Stay open for a stream that may yet be read.

        Nothing tells a stream that was peeked at and handed on from one that was abandoned, so
        such a stream gets until the end of the turn to be read again.
        """
        if self._accumulator is None or error is not None:
            self._end(error)
            return
        readers = self._accumulator.open_readers()
        wanted = any(self._handed_on or not reader.first_at for reader in readers)
        peeked = any(not reader.has_finish_reason() for reader in readers)
        if wanted or (peeked and open_streams.has_agent(self)):
            open_streams.hold(self)
            self._handed_on, self._left_at = wanted, time.time_ns()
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
        if not (missed := accumulator.uncounted()):
            return
        attributes = self._record.attributes
        facts = (attributes.get(names.REQUEST_MODEL), attributes.get(names.PROVIDER))
        rest = Model(facts, {"parent": self}).start(at=self._record.end)
        if rest._is_open():
            rest._beneath, rest._shadowed, rest._calls = self._beneath, self._shadowed, 0
            rest.usage(**missed)
            rest.end(at=at or None)

    def _ended(self) -> None:
        if self._left_at is not None:
            open_streams.release(self)

    def _ending(self) -> None:
        if self._accumulator is not None:
            self._accumulator.conclude(self)
        attributes = self._record.attributes
        used = {
            field: attributes[name] for field, name in names.USAGE.items() if name in attributes
        }
        watched = self._beneath or reported_elsewhere
        if used and (self._counted_beneath or self._shadowed or (watched and self._is_shadowed())):
            for field in used:
                attributes[names.SHADOWED_USAGE[field]] = attributes.pop(names.USAGE[field])
        if self._decorates and not used:
            self._mention_missing_usage()
        if used and isinstance(self._parent, Model):
            self._parent._counted_beneath = True
        if self._totals is not None and not self._counted_beneath:
            if names.COST in attributes:
                used["cost_usd"] = attributes[names.COST]
            used["model_calls"] = self._calls
            self._totals.add(used)
        if self._accumulator is None or not self._accumulator.open_readers():
            self._beneath = self._accumulator = None

    def _mention_missing_usage(self) -> None:
        """A decorator that finds nothing would otherwise fail without a word."""
        explained = self._counted_beneath or self._beneath or self._left_at
        if not (explained or self._reading().answers or names.OUTCOME in self._record.attributes):
            _intake().say_no_usage(f"the result of `{self._record.name}`")

    def _is_shadowed(self) -> bool:
        for span in tuple(self._beneath or ()):
            theirs = span.attributes or {}
            # A stream's span is still open, and has its usage still to come.
            if has_usage(theirs) or (span.end_time is None and names.REQUEST_MODEL in theirs):
                return True
        response_id = self._record.attributes.get(names.RESPONSE_ID)
        return response_id is not None and response_id in tuple(reported_elsewhere)
