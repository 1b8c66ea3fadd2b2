"""Everything that one model span has read, and how that goes onto the span."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR
from agent_otel.record.clock import steady
from agent_otel.record.guard import report
from agent_otel.record.usage.providers.detect import shape_of
from agent_otel.record.usage.response import Counts, ResponseParser, fields, label
from agent_otel.semantics import errors

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model

_SNAPSHOT = "current_message_snapshot"


class Reader:
    """Reads one sequence of chunks or responses into answers."""

    def __init__(self, accumulator: Accumulator) -> None:
        self._answers = accumulator.answers
        self._keeps_text, self._offset = accumulator.keeps_text, accumulator.offset
        self._helpers: list[Any] = []
        self.answer: ResponseParser | None = None
        self.streamed = False
        self._unwraps = False
        # Whether more may come.
        self.open = False
        self.first_at = self.last_at = 0

    def chunk(self, chunk: Any) -> None:
        self.last_at = now = steady() + self._offset
        self.first_at = self.first_at or now
        try:
            answer = None if self._unwraps else self.answer
            if not ((answer and answer.read(chunk)) or self.whole(chunk)):
                self.note_helper(chunk)  # A streaming tool runner yields these.
        except Exception as error:
            report("a chunk of a model's stream", error)

    def whole(self, value: Any) -> bool:
        """Read a value of any shape. False if it has none that we know."""
        # smolagents and LlamaIndex keep the provider's own response, which says more, in `raw`.
        raw = fields(value)("raw")
        if raw is not None and (shape := shape_of(raw)):
            value, self._unwraps = raw, True
        elif (shape := shape_of(value)) is None:
            return False
        if not (isinstance(self.answer, shape) and self.answer.read(value)):
            self.begin(shape, value)
        return True

    def begin(self, shape: type[ResponseParser], value: Any) -> None:
        self.answer = shape(self._keeps_text)
        self._answers.append(self.answer)
        self.answer.read(value)

    def note_helper(self, stream: Any) -> None:
        """Anthropic's stream helper can be read past us, but keeps the message so far."""
        if type(stream) is not str and hasattr(type(stream), _SNAPSHOT):
            self._helpers.append(stream)

    def catch_up(self) -> None:
        for helper in self._helpers:
            with suppress(AssertionError):  # Its way to say that no message has started.
                message = getattr(helper, _SNAPSHOT)
                finished = fields(message)("stop_reason")
                self.whole(message if finished else {"type": "message_start", "message": message})

    def has_finish_reason(self) -> bool:
        return self.answer is not None and bool(self.answer.finish_reasons)


class Accumulator:
    def __init__(self, keeps_text: bool, offset: int) -> None:
        self.keeps_text, self.offset = keeps_text, offset
        self.answers: list[ResponseParser] = []
        # The first takes what `record()` is given and what a decorated generator yields.
        self.readers = [Reader(self)]
        # The exception that the latest stream ended with.
        self.broke: BaseException | None = None
        self._counted: Counts = {}

    def open_readers(self) -> list[Reader]:
        return [reader for reader in self.readers if reader.open]

    def last_at(self) -> int:
        return max(reader.last_at for reader in self.readers)

    def count(self, call: Model) -> None:
        """Set the counts that have changed, so that a `usage()` in between keeps its say."""
        counts = self._counts()
        for field, amount in counts.items():
            if amount != self._counted.get(field):
                call._set(names.USAGE.get(field, names.COST), amount)
        self._counted = counts

    def counts_if_grown(self) -> Counts:
        """All the counts, if more has been read since they were last taken."""
        before, self._counted = self._counted, self._counts()
        return {} if self._counted == before else self._counted

    def conclude(self, call: Model) -> None:
        """Put all the rest on the span, which is ending."""
        record = call._record
        if len(self.readers) > 1 or self.readers[0].streamed:  # `record()` counts as it goes.
            self.count(call)
        if streams := [reader for reader in self.readers if reader.streamed]:
            call._set(names.REQUEST_STREAM, True)
            if firsts := [reader.first_at for reader in streams if reader.first_at]:
                call._set(names.TIME_TO_FIRST_CHUNK, max(0, min(firsts) - record.start) / 1e9)
        broke, self.broke = self.broke, None
        if broke is not None and names.OUTCOME not in record.attributes:
            call._interrupted(broke)
        for answer in self.answers:
            _describe(call, answer)
        if self.answers and (error := self.answers[-1].error) and record.status != STATUS_ERROR:
            call._fail(error, errors.error_class(error))
        if self.keeps_text and (messages := self._messages()):
            call._capture(names.OUTPUT_MESSAGES, messages)

    def _counts(self) -> Counts:
        """A response that was read twice counts once. Several, as from a retry, add up."""
        for reader in self.readers:
            reader.catch_up()
        by_response: dict[str | None, Counts] = {}
        for answer in self.answers:
            known = {field: n for field, n in answer.counts().items() if n is not None}
            by_response.setdefault(answer.id, {}).update(known)
        if len(by_response) == 1:
            return by_response.popitem()[1]
        sums: Counts = {}
        for counts in by_response.values():
            for field, amount in counts.items():
                sums[field] = sums.get(field, 0) + amount
        return sums

    def _messages(self) -> list[dict[str, Any]]:
        return [
            {
                "role": "assistant",
                **({"finish_reason": why} if (why := answer.finish_reasons.get(index)) else {}),
                "parts": [{"type": "text", "content": "".join(pieces)}],
            }
            for answer in {answer.id: answer for answer in self.answers}.values()
            for index, pieces in sorted(answer.text.items())
        ]


def _describe(call: Model, answer: ResponseParser) -> None:
    attributes = call._record.attributes
    call._label(names.RESPONSE_ID, answer.id)
    call._label(names.RESPONSE_MODEL, answer.model)
    reasons = (label(reason) for _, reason in sorted(answer.finish_reasons.items()))
    call._labels(names.FINISH_REASONS, [reason for reason in reasons if reason])
    call._elsewhere |= answer.will_be_traced()
    if names.PROVIDER not in attributes:
        call._label(names.PROVIDER, answer.provider)
    if answer.model and call._record.name == call._TITLE:
        call._title(names.RESPONSE_MODEL, answer.model)
