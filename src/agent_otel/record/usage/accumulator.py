"""Everything that one model span has read, and how that goes onto the span."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR
from agent_otel.record.clock import steady
from agent_otel.record.guard import report
from agent_otel.record.usage import messages
from agent_otel.record.usage.providers.detect import shape_of
from agent_otel.record.usage.providers.frameworks import replies_in
from agent_otel.record.usage.providers.openai import LiteLLM
from agent_otel.record.usage.response import Counts, ResponseParser, fields, label
from agent_otel.semantics import errors, providers

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model

_KEYS = {**names.USAGE, "cost_usd": names.COST}
_SNAPSHOT = "current_message_snapshot"


class Reader:
    """Reads one sequence of chunks or responses into answers."""

    answer: ResponseParser | None = None
    streamed = False
    # How often the SDK sent the request again, as its raw response says.
    retries: int | None = None
    # Whether more may come.
    open = False
    first_at = last_at = 0
    _unwraps = False
    _helpers: tuple[Any, ...] = ()
    _is_plain: Callable[[Any], bool] | None = None

    def __init__(self, accumulator: Accumulator, *, hooked: bool = False) -> None:
        self.hooked, self._answers = hooked, accumulator.answers
        self._keeps_text, self._offset = accumulator.keeps_text, accumulator.offset

    def chunk(self, chunk: Any) -> None:
        self.last_at = now = steady() + self._offset
        if self._is_plain is not None:
            try:
                if self._is_plain(chunk):
                    return
            except Exception:
                self._is_plain = None
        is_first = self.answer is None
        self.first_at = self.first_at or now
        try:
            answer = None if self._unwraps else self.answer
            if not ((answer and answer.read(chunk)) or self.whole(chunk)):
                self.note_helper(chunk)  # A streaming tool runner yields these.
            elif is_first and self.answer and not (self._keeps_text or self._unwraps):
                self._is_plain = self.answer.is_plain
        except Exception as error:
            report("a chunk of a model's stream", error)

    def whole(self, value: Any) -> bool:
        """Read a value of any shape. False if it has none that we know."""
        # smolagents and LlamaIndex keep the provider's own response, which says more, in `raw`.
        raw = fields(value)("raw")
        if raw is not None and (shape := shape_of(raw)):
            value, self._unwraps = raw, True
        elif (shape := shape_of(value)) is None:
            return any([*map(self.whole, filter(None, replies_in(value)))])
        if not (isinstance(self.answer, shape) and self.answer.read(value)):
            self.begin(shape, value)
        return True

    def begin(self, shape: type[ResponseParser], value: Any) -> None:
        self.answer = shape(self._keeps_text)
        self.answer.hooked = self.hooked
        self._answers.append(self.answer)
        self.answer.read(value)

    def note_helper(self, stream: Any) -> None:
        """Anthropic's stream helper can be read past us, but keeps the message so far."""
        if type(stream) is not str and hasattr(type(stream), _SNAPSHOT):
            self._helpers += (stream,)

    def catch_up(self) -> None:
        for helper in self._helpers:
            with suppress(AssertionError):  # Its way to say that no message has started.
                message = getattr(helper, _SNAPSHOT)
                finished = fields(message)("stop_reason")
                self.whole(message if finished else {"type": "message_start", "message": message})

    def has_finish_reason(self) -> bool:
        return self.answer is not None and bool(self.answer.finish_reasons)


class Accumulator:
    # The exception that the latest request or stream ended with.
    broke: BaseException | None = None
    # How often the SDK has said that it sends a request again.
    retries = 0
    # False if a whole response has been read since `count`.
    is_counted = True

    def __init__(self, keeps_text: bool, offset: int) -> None:
        self.keeps_text, self.offset = keeps_text, offset
        self.answers: list[ResponseParser] = []
        # The first takes what `record()` is given and what a decorated generator yields.
        self.readers = [Reader(self)]
        self._counted: Counts = {}

    def open_readers(self) -> list[Reader]:
        return [reader for reader in self.readers if reader.open]

    def last_at(self) -> int:
        return max(reader.last_at for reader in self.readers)

    def count(self, call: Model) -> None:
        """Set the counts that have changed, so that a `usage()` in between keeps its say."""
        counts, before, attributes = self._counts(), self._counted.get, call._record.attributes
        for field, amount in counts.items():
            if amount is not None and amount != before(field):
                attributes[_KEYS[field]] = amount
        self._counted, self.is_counted = counts, True

    def counts_if_grown(self) -> Counts:
        """All the counts, if more has been read since they were last taken."""
        before, self._counted = self._counted, self._counts()
        return (
            {}
            if self._counted == before
            else {f: n for f, n in self._counted.items() if n is not None}
        )

    def conclude(self, call: Model) -> None:
        """Put all the rest on the span, which is ending."""
        record = call._record
        first = self.readers[0]
        raw_retries = first.retries or 0
        if len(self.readers) > 1 or first.streamed:
            self._conclude_streams(call)
            raw_retries = sum(reader.retries or 0 for reader in self.readers if not reader.hooked)
        elif not self.is_counted:  # `record()` counts as it goes.
            self.count(call)
        broke, self.broke = self.broke, None
        if broke is not None and names.OUTCOME not in record.attributes:
            call._interrupted(broke)
        answers = self._distinct()
        for answer in answers.values():
            _describe(call, answer)
        _add_up(call, answers.values(), self.retries or raw_retries)
        if self.answers and (error := self.answers[-1].error) and record.status != STATUS_ERROR:
            call._fail(error, errors.error_class(error))
        if self.keeps_text and (said := [m for a in answers.values() for m in messages.replies(a)]):
            call._replied(said)

    def _conclude_streams(self, call: Model) -> None:
        self.count(call)
        if streams := [reader for reader in self.readers if reader.streamed]:
            call._set(names.REQUEST_STREAM, True)
            if firsts := [reader.first_at for reader in streams if reader.first_at]:
                call._set(names.TIME_TO_FIRST_CHUNK, max(0, min(firsts) - call._record.start) / 1e9)

    def _distinct(self) -> dict[Any, ResponseParser]:
        """The last reading of each response."""
        if len(self.answers) == 1:
            return {None: self.answers[0]}
        return dict(self._readings())

    def _readings(self) -> Iterator[tuple[Any, ResponseParser]]:
        """Each answer, by its response. What was read inside the SDK needs no second reading."""
        hooked = [answer for answer in self.answers if answer.hooked]
        complete = {answer.id for answer in hooked if any(answer.counts().values())}
        by_id = {answer.id: answer for answer in hooked}
        for answer in self.answers:
            if answer.hooked:
                yield answer, answer
            elif not hooked or not (answer.relayed or answer.id in (None, *by_id)):
                yield answer.key(), answer
            elif not complete:
                yield by_id.get(answer.id, hooked[-1]), answer

    def _counts(self) -> Counts:
        """A response that was read twice counts once. Several, as from a retry, add up."""
        for reader in self.readers:
            reader.catch_up()
        if len(self.answers) == 1:
            return self.answers[0].counts()
        by_response: dict[Any, Counts] = {}
        for key, answer in self._readings():
            known = {field: n for field, n in answer.counts().items() if n is not None}
            by_response.setdefault(key, {}).update(known)
        sums: Counts = {}
        for counts in by_response.values():
            for field, amount in counts.items():
                sums[field] = sums.get(field, 0) + amount
        return sums


def _add_up(call: Model, answers: Collection[ResponseParser], retries: int) -> None:
    requested = one_hour = stated_retries = 0
    for answer in answers:
        requested += len(answer.tool_calls)
        one_hour += answer.one_hour_writes() or 0
        stated_retries += answer.retries or 0
        if answer.hides_tool_calls:
            call._set(names.TOOL_CALLS_HIDDEN, True)
    attributes = call._record.attributes
    if requested:
        attributes[names.TOOL_CALLS_REQUESTED] = requested
    if one_hour:
        attributes[names.CACHE_WRITE_1H] = one_hour
    if retries or stated_retries:
        attributes[names.RETRIES] = retries or stated_retries
    if len(answers) > 1:
        attributes[names.SUMMED] = True


def _describe(call: Model, answer: ResponseParser) -> None:
    attributes = call._record.attributes
    name = call._clean.name
    if answer.id is not None:
        attributes[names.RESPONSE_ID] = name(answer.id)
    if answer.model is not None:
        attributes[names.RESPONSE_MODEL] = name(answer.model)
    if reasons := [name(why) for _, why in sorted(answer.finish_reasons.items()) if label(why)]:
        attributes[names.FINISH_REASONS] = reasons[: call._recorder.settings.attribute_count_limit]
    if answer.relayed:
        call._elsewhere |= answer.will_be_traced()
    if names.PROVIDER not in attributes:
        call._label(names.PROVIDER, answer.provider or _prefix(answer, attributes))
    if answer.operation or names.REQUEST_MODEL not in attributes:
        call._rename(answer.operation)


def _prefix(answer: ResponseParser, attributes: dict[str, Any]) -> str | None:
    """LiteLLM is asked for `provider/model`, and does not always say whom it called."""
    provider, slash, _ = attributes.get(names.REQUEST_MODEL, "").partition("/")
    return providers.standard(provider) if slash and isinstance(answer, LiteLLM) else None
