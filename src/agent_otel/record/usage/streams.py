"""Stands in for an SDK's stream, and reads each chunk on its way to the harness.

The proxy has exactly the protocols of what it wraps, since frameworks choose between `for`
and `async for` by asking, and it passes `isinstance` for the SDK's own class.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from agent_otel.record.checks import is_mock
from agent_otel.record.guard import log, report
from agent_otel.record.usage.accumulator import Accumulator, Reader
from agent_otel.record.usage.providers.native import Converse, InvokeModel
from agent_otel.semantics.coerce import count

if TYPE_CHECKING:
    from agent_otel.record.kinds.model_calls import Model

_ITERATION = ("__iter__", "__aiter__", "__next__", "__anext__")
# The SDKs' helpers that read the rest of the stream without going through the proxy.
_DRAINING = (
    "until_done",
    "get_final_message",
    "get_final_text",
    "get_final_response",
    "get_final_completion",
)


class PendingResponse:
    """One response on its way. Only proxies hold it, so it goes when the harness drops them."""

    def __init__(self, call: Model, accumulator: Accumulator, reader: Reader) -> None:
        self.call, self.accumulator, self.reader = call, accumulator, reader
        self.reader.open = True
        accumulator.readers.append(self.reader)

    def finish(self, error: BaseException | None = None, at: int | None = None) -> None:
        if self.reader.open:
            self.reader.open = False
            exhausted = isinstance(error, StopIteration | StopAsyncIteration)
            self.accumulator.broke = None if exhausted else error
            try:
                self.call._stream_ended(at)
            except Exception as failure:
                report("the end of a model's stream", failure)

    def __del__(self) -> None:
        self.finish(at=self.reader.last_at)

    def follow(self, value: Any) -> Any:
        """Watch `value` if there is more to come from it. Otherwise read it, and finish."""
        try:
            if not read(self.reader, value) and is_pending(value):
                return self.wrap(value)
        except Exception as error:
            report("a model's response", error)
        self.finish()
        return value

    def wrap(self, value: Any) -> Any:
        kind: type = type(value)
        if inspect.iscoroutine(value):
            return self._awaited(value)
        if key := _stream_key(value):
            self.reader.begin(Converse if key == "stream" else InvokeModel, value)
            value[key] = self.wrap(value[key])
            return value
        self.reader.streamed |= any(hasattr(kind, name) for name in _ITERATION)
        self.reader.note_helper(value)
        return _proxy_for(kind)(value, self)

    def request(self, send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call what gives the response, with the model's span current for the SDK's own spans."""
        try:
            with self.call.use():
                value = send(*args, **kwargs)
        except BaseException as error:
            self.finish(error)
            raise
        return self.follow(value)

    async def _awaited(self, pending: Awaitable[Any]) -> Any:
        try:
            value = await _within(self.call, pending)
        except BaseException as error:
            self.finish(error)
            raise
        return self.follow(value)


def read(reader: Reader, value: Any) -> bool:
    """Read a response that has arrived in full. False if `value` is none."""
    if type(value) is dict:
        return _stream_key(value) is None and reader.whole(value)
    if not _is_raw(value):
        return reader.whole(value)
    response = value.http_response
    if arrived := response.is_closed and "json" in response.headers.get("content-type", ""):
        reader.whole(response.json())
    reader.retries = count(getattr(value, "retries_taken", None))
    return bool(arrived)


def is_pending(value: Any) -> bool:
    """Whether `value` is surely a stream, or something that will give a response."""
    kind = type(value)
    return not is_mock(value) and (
        any(hasattr(kind, name) for name in _ITERATION[1:])
        or (hasattr(kind, "__iter__") and hasattr(kind, "close"))
        or kind.__name__.endswith(("StreamManager", "ResponseContextManager"))
        or inspect.iscoroutine(value)
        or _stream_key(value) is not None
        or _is_raw(value)
    )


def may_stream(value: Any) -> bool:
    """Whether `value` can be a stream, given that the harness says it is one."""
    protocols = ("__iter__", "__enter__", "__aenter__")
    return not isinstance(value, str | bytes | dict) and any(
        hasattr(type(value), name) for name in protocols
    )


def _stream_key(value: Any) -> str | None:
    """Bedrock answers with a dict that has the events under one of two keys."""
    if type(value) is not dict:
        return None
    if hasattr(type(value.get("body")), "get_initial_response"):
        return "body"
    inner = value.get("stream")
    return "stream" if may_stream(inner) or hasattr(type(inner), "__aiter__") else None


def _is_raw(value: Any) -> bool:
    """What `with_raw_response` and `with_streaming_response` give."""
    return type(value).__name__.endswith("APIResponse") and hasattr(value, "http_response")


class StreamProxy:
    __slots__ = ("__weakref__", "_pending", "_read", "_wrapped")
    _pending: PendingResponse
    _read: Callable[[Any], None]
    _wrapped: Any

    def __init__(self, wrapped: Any, pending: PendingResponse) -> None:
        object.__setattr__(self, "_wrapped", wrapped)
        object.__setattr__(self, "_pending", pending)
        object.__setattr__(self, "_read", pending.reader.chunk)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._wrapped)

    def __getattr__(self, name: str) -> Any:
        if name in StreamProxy.__slots__:  # `copy` asks before the slots are filled.
            raise AttributeError(name)
        found = getattr(self._wrapped, name)
        if name == "text_stream":
            return self._pending.wrap(found)
        watched = _WATCHED.get(name)
        if watched is None or not callable(found):
            return found
        is_async = inspect.iscoroutinefunction(found) or name in ("asend", "athrow", "aclose")
        return functools.partial(watched[is_async], self, found)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._wrapped)

    def __repr__(self) -> str:
        return repr(self._wrapped)

    def _same(self, value: Any) -> Any:
        """Where the SDK's object would give itself, so does its proxy."""
        inner = value._wrapped if issubclass(type(value), StreamProxy) else value
        return self if inner is self._wrapped else value


def _step(stream: StreamProxy, method: Any, *args: Any) -> Any:
    try:
        chunk = method(*args)
    except BaseException as error:
        stream._pending.finish(error)
        raise
    stream._read(chunk)
    return chunk


async def _astep(stream: StreamProxy, method: Any, *args: Any) -> Any:
    try:
        chunk = await method(*args)
    except BaseException as error:
        stream._pending.finish(error)
        raise
    stream._read(chunk)
    return chunk


def _next(stream: StreamProxy) -> Any:
    """As `_step`, with a call less for each chunk."""
    try:
        chunk = next(stream._wrapped)
    except BaseException as error:
        stream._pending.finish(error)
        raise
    stream._read(chunk)
    return chunk


def _closing_next(stream: StreamProxy) -> Any:
    if not stream._pending.reader.has_finish_reason():
        return _step(stream, next, stream._wrapped)
    with stream._pending.call.use():
        return _step(stream, next, stream._wrapped)


def _closing_anext(stream: StreamProxy) -> Any:
    step = _astep(stream, anext, stream._wrapped)
    return (
        _within(stream._pending.call, step) if stream._pending.reader.has_finish_reason() else step
    )


async def _within(call: Model, step: Awaitable[Any]) -> Any:
    with call.use():
        return await step


def _close(stream: StreamProxy, method: Any, *args: Any) -> Any:
    try:
        return method(*args)
    finally:
        stream._pending.finish()


async def _aclose(stream: StreamProxy, method: Any, *args: Any) -> Any:
    try:
        return await method(*args)
    finally:
        stream._pending.finish()


def _drain(stream: Any, method: Any) -> Any:
    for _ in stream:
        pass
    return stream._same(method())


async def _adrain(stream: Any, method: Any) -> Any:
    async for _ in stream:
        pass
    return stream._same(await method())


def _parse(stream: StreamProxy, method: Any, **options: Any) -> Any:
    return stream._pending.request(method, **options)


def _enter(stream: StreamProxy) -> Any:
    return stream._same(stream._pending.request(stream._wrapped.__enter__))


async def _aenter(stream: StreamProxy) -> Any:
    return stream._same(await stream._pending._awaited(stream._wrapped.__aenter__()))


# By the name of a method: what stands in for it if it is plain, and if it is a coroutine.
_WATCHED: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("send", "throw", "asend", "athrow"), (_step, _astep)),
    **dict.fromkeys(("close", "aclose"), (_close, _aclose)),
    **dict.fromkeys(("parse", "json"), (_parse, _parse)),
    **dict.fromkeys(_DRAINING, (_drain, _adrain)),
}
_PROTOCOLS: dict[str, Any] = {
    "__iter__": lambda self: self._same(self._pending.wrap(iter(self._wrapped))),
    "__aiter__": lambda self: self._same(self._pending.wrap(aiter(self._wrapped))),
    "__next__": _next,
    "__anext__": lambda self: _astep(self, anext, self._wrapped),
    "__enter__": _enter,
    "__aenter__": _aenter,
    "__exit__": lambda self, *error: _close(self, self._wrapped.__exit__, *error),
    "__aexit__": lambda self, *error: _aclose(self, self._wrapped.__aexit__, *error),
    "__len__": lambda self: len(self._wrapped),
    "__getitem__": lambda self, key: self._wrapped[key],
}
# As its stream closes, LiteLLM's OpenTelemetry callback writes the usage onto whichever span is
# current. Were that the reader's span and not the model's, the call would count twice.
_LITELLM = {"__next__": _closing_next, "__anext__": _closing_anext}


@functools.lru_cache(maxsize=256)
def _proxy_for(kind: type) -> type[StreamProxy]:
    known = _PROTOCOLS | (_LITELLM if kind.__module__.startswith("litellm.") else {})
    protocols = {name: method for name, method in known.items() if hasattr(kind, name)}
    return type(kind.__name__, (StreamProxy,), {"__slots__": (), **protocols})


def take(call: Model, accumulator: Accumulator, value: Any, step: str | None) -> Any:
    """`step` is the method that the harness called, or None for a function's return value."""
    if issubclass(type(value), StreamProxy) and value._pending.call is call:
        call._handed_on |= step is None  # The SDK's hook has wrapped it already.
    elif read(accumulator.readers[0], value):
        accumulator.broke = None
        accumulator.count(call)
    elif step is None and accumulator.open_readers():
        # The function wrapped its stream itself, and returned it or something that holds it.
        call._handed_on = True
    elif is_pending(value) or (step == "stream()" and may_stream(value)):
        return PendingResponse(call, accumulator, Reader(accumulator)).wrap(value)
    elif step and value is not None and not call._requests:
        say_no_usage(f"the {type(value).__name__} given to {step}")
    return value


def take_from_sdk(call: Model, accumulator: Accumulator, value: Any) -> Any:
    """As `take`, for what an SDK is about to return from one request."""
    reader = Reader(accumulator, hooked=True)
    if read(reader, value):
        accumulator.broke, accumulator.is_counted = None, False
    elif is_pending(value):
        return PendingResponse(call, accumulator, reader).wrap(value)
    return value


@functools.lru_cache(maxsize=64)
def say_no_usage(where: str) -> None:
    # Not an error in strict mode, where a test's proxy for the model may answer with anything.
    log.warning("agent-otel found no usage in %s; give the counts to usage()", where)
