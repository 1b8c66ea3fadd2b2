"""One request of a provider's SDK, which fills the model span around it or else gets its own."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from agent_otel import conventions as names
from agent_otel.record import context, runtime
from agent_otel.record.context import Activation
from agent_otel.record.guard import report
from agent_otel.record.kinds.model_calls import Model
from agent_otel.record.kinds.tools import other_librarys_call
from agent_otel.record.scope import OPEN
from agent_otel.record.usage import counting, streams

_sending: ContextVar[Request | None] = ContextVar("agent_otel_request", default=None)


def being_sent() -> Model | None:
    """The span of the request that the calling code is part of."""
    request = _sending.get()
    return request.call if request else None


class Request:
    """A block around the SDK's own method, whose result goes through `answered`.

    It records nothing within another request, since one SDK may call another.
    """

    __slots__ = ("_about", "_activation", "_is_own", "call")

    def __init__(
        self,
        model: object,
        provider: str | None,
        host: str | None = None,
        operation: str | None = None,
        messages: object = None,
        instructions: object = None,
    ) -> None:
        self._about = (model, provider, host, operation, messages, instructions)
        self.call: Model | None = None

    def __enter__(self) -> Request:
        try:
            if being_sent() is None and (runtime.active or runtime.recorder()).enabled:
                self._begin(sys._getframe(1), *self._about)
        except Exception as error:
            report("an SDK's request", error)
        return self

    def _begin(
        self,
        caller: Any,
        model: Any,
        provider: Any,
        host: Any,
        operation: Any,
        messages: Any,
        given: Any,
    ) -> None:
        ambient = context.current()
        call = _open_call(ambient, model, operation)
        activation: object
        self._is_own = call is None
        if call is None:
            call = Model((model, provider), {})
            call._automatic = True
            activation = call._start(ambient, None)
        elif call._in_batch:
            return
        else:
            activation = call._begin(ambient)
            # What the harness said stands. An adapter knows less than the SDK does.
            known = () if call._automatic else call._record.attributes
            call._describe(
                None if names.REQUEST_MODEL in known else model,
                None if names.PROVIDER in known else provider,
            )
            if call._accumulator is not None and call._accumulator.broke is not None:
                call._accumulator.retries += 1
        if not isinstance(activation, Activation):
            return
        call._requests += 1
        call._label(names.SERVER_ADDRESS, host)
        if operation is not None:
            call._rename(operation)
        if call._recorder.captures_all and operation != "embeddings":
            call.input(messages, given)
        activation.enter(caller)
        self._activation, self.call = activation, call
        _sending.set(self)

    def answered(self, value: Any) -> Any:
        """Read the response, or watch the stream, and give what the SDK is to return."""
        call = self.call
        if call is not None and call._is_open():
            try:
                return streams.take_from_sdk(call, call._reading(), value)
            except Exception as error:
                report("a model's response", error)
        return value

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        call, self.call = self.call, None
        if call is None:
            return
        self._activation.leave()
        if _sending.get() is self:  # A coroutine that is collected leaves in another context.
            _sending.set(None)
        if self._is_own:
            call._left(error)
            if call._state == OPEN:
                call._hold_weakly()
        elif error is not None:
            call._reading().broke = error


def wants_content() -> bool:
    return runtime.recorder().captures_all


def note_retry() -> None:
    if (call := being_sent()) is not None:
        call._reading().retries += 1


def _open_call(ambient: Any, model: object, operation: str | None) -> Model | None:
    activation = context.activation_of(ambient)
    call = activation.scope if activation else None
    if not isinstance(call, Model) or not call._is_open() or call._left_at is not None:
        return None
    if counting.other_spans and other_librarys_call(ambient):
        return None
    get = call._record.attributes.get
    # A chat may look something up on its way, with another model.
    is_aside = operation == "embeddings" != get(names.OPERATION) and model != get(
        names.REQUEST_MODEL
    )
    return None if is_aside else call
