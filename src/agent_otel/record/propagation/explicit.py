"""The explicit ways to carry a turn elsewhere: to a child, a queue or a callback."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from opentelemetry.context import Context, attach, detach
from opentelemetry.trace import INVALID_SPAN, NonRecordingSpan

from agent_otel import conventions as names
from agent_otel.record import context, runtime
from agent_otel.record.context import Activation
from agent_otel.record.guard import report, wrong
from agent_otel.record.propagation import carriers, parents
from agent_otel.record.propagation.carriers import Baggage, SpanRef

Work = TypeVar("Work")


def carrier() -> dict[str, str]:
    """The current span as a dict, for a queue, HTTP headers or MCP's `params._meta`.

    The other side passes it as `parent=`. It is empty outside any trace.
    """
    try:
        origin = parents.outgoing(ambient := context.current())
        return origin.carrier(ambient) if origin else {}
    except Exception as error:
        report("carrier()", error)
        return {}


def child_env(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """A copy of `env`, by default of `os.environ`, that puts a child under the current span."""
    result = dict(os.environ if env is None else env)
    try:
        recorder = runtime.recorder()
        if recorder.enabled:
            _add_trace(result, context.current(), recorder.sink.child_variables())
    except Exception as error:
        report("a child's environment", error)
    return result


def _add_trace(env: dict[Any, Any], ambient: Context, journal: dict[str, str]) -> None:
    """What we inherited is stale and is replaced. What the caller chose is kept."""
    as_bytes = isinstance(next(iter(env), ""), bytes)

    def key(name: str) -> str | bytes:
        return os.fsencode(name) if as_bytes else name

    def chosen(name: str) -> str | None:
        value = os.fsdecode(env.get(key(name), ""))
        return value if value != os.environ.get(name, "") else None

    origin = parents.outgoing(ambient)
    if context.activation_of(ambient) is None:
        ambient = carriers.with_baggage(ambient, parents.baggage(None, ambient))
    wanted = {**journal, **(origin.variables(ambient) if origin else {})}
    ours = [names.ENV_DIR, names.ENV_DESTINATION]
    traceparent = chosen(names.ENV_TRACEPARENT)
    if not traceparent:
        ours += carriers.context_variables() - (set() if origin else {names.ENV_BAGGAGE})
    if not traceparent or (origin and origin.trace_id in traceparent):
        ours += carriers.ID_VARIABLES
    for name in ours:
        if chosen(name):
            continue
        if name in wanted:
            env[key(name)] = key(wanted[name])
        else:
            env.pop(key(name), None)


class Carried:
    """A function that runs in the context that it was given, on any thread or in any process."""

    def __init__(self, function: Callable[..., Any], inside: Context) -> None:
        self.__function = function
        self.__inside = inside

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = attach(self.__inside)
        try:
            return self.__function(*args, **kwargs)
        finally:
            detach(token)

    def __reduce__(self) -> tuple[Any, ...]:
        recorder = runtime.recorder()
        variables = recorder.sink.child_variables() if recorder.enabled else {}
        baggage = {key: str(value) for key, value in carriers.baggage_in(self.__inside).items()}
        return _arrive, (self.__function, parents.outgoing(self.__inside), baggage, variables)


context.boundaries.add(id(Carried.__call__.__code__))


def _arrive(
    function: Callable[..., Any],
    origin: SpanRef | None,
    baggage: Baggage,
    variables: dict[str, str],
) -> Carried:
    runtime.inherited_variables.update(variables)
    outer = carriers.with_baggage(context.EMPTY, baggage)
    if origin is None:
        return Carried(function, Activation(None, INVALID_SPAN, outer).context())
    origin.remote = True
    span = NonRecordingSpan(origin.span_context())
    return Carried(function, Activation(None, span, outer, origin).context())


def bind(function_or_generator: Work) -> Work:
    """Tie a function, generator or coroutine to the current span, wherever it later runs."""
    from agent_otel.record import decorators, generators

    work = function_or_generator
    inside = context.snapshot(pin=inspect.isgenerator(work) or inspect.isasyncgen(work))

    def tie(running: Any, *_call: object) -> Any:
        own = generators.OwnContext(inside)
        if inspect.isgenerator(running):
            return generators.generator(own, running)
        if inspect.isasyncgen(running):
            return generators.async_generator(own, running)
        return generators.coroutine(own, running)

    bound: Any = work
    if inspect.isgenerator(work) or inspect.isasyncgen(work) or inspect.iscoroutine(work):
        bound = tie(work)
    elif inspect.isgeneratorfunction(work) or inspect.isasyncgenfunction(work):
        bound = decorators.GeneratorFunction(work, work, tie)
    elif inspect.iscoroutinefunction(work):

        @functools.wraps(work)
        async def bound(*args: Any, **kwargs: Any) -> Any:
            return await tie(work(*args, **kwargs))

    elif callable(work):
        bound = functools.update_wrapper(Carried(work, inside), work, updated=())
    else:
        wrong("what is bound", "a function, a generator or a coroutine")
    return cast(Work, bound)
