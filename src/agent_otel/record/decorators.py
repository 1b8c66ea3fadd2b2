"""Openers as decorators: one span for each call, and the function keeps its kind and signature."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from agent_otel.record import context, generators, runtime
from agent_otel.record.guard import report, wrong

if TYPE_CHECKING:
    from agent_otel.record.scope import Scope

Function = TypeVar("Function", bound=Callable[..., Any])
# Makes the span of one call from that call's arguments. None when there is nothing to record.
Opening = Callable[[Any, Any], "Scope | None"]


def traced(function: Function, template: Scope) -> Function:
    if isinstance(function, staticmethod | classmethod):
        return cast(Function, type(function)(traced(function.__func__, template)))
    if isinstance(function, type) or not callable(function):
        wrong("what is decorated", "a function or a method")
        return function
    opening = _opening(function, template)
    body: Any = function
    while isinstance(body, functools.partial):
        body = body.func
    if not inspect.isroutine(body):
        body = type(body).__call__
    if inspect.isgeneratorfunction(body):
        wrapper: Any = GeneratorFunction(function, body, _stepped(opening, generators.generator))
    elif inspect.isasyncgenfunction(body):
        wrapper = GeneratorFunction(function, body, _stepped(opening, generators.async_generator))
    elif inspect.iscoroutinefunction(body):
        wrapper = _traced_coroutine_function(function, opening)
    else:
        wrapper = _traced_function(function, opening)
    return cast(Function, wrapper)


def _opening(function: Any, template: Scope) -> Opening:
    kind, facts, common = type(template), template._arguments, template._common
    if template._NAMED and facts[0] is None:
        named = function.func if isinstance(function, functools.partial) else function
        facts = (getattr(named, "__name__", type(named).__name__), *facts[1:])
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some functions written in C have none.
        signature = None

    def opening(args: Any, kwargs: Any) -> Scope | None:
        recorder = runtime.active
        if recorder is not None and not recorder.enabled and not kind._ANSWERS:
            return None
        scope = kind(facts, common)
        if signature is not None:
            try:
                scope._called(signature, args, kwargs)
            except Exception as error:
                report("the arguments of a call", error)
        return scope

    return opening


def _traced_function(function: Any, opening: Opening) -> Any:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope = opening(args, kwargs)
        if scope is None:
            return function(*args, **kwargs)
        with scope:
            value = function(*args, **kwargs)
            if type(value) is not types.CoroutineType:
                return scope._returned(value)
            # A plain function that hands back a coroutine, as some SDKs' async methods do, has
            # not done its work yet.
            own = generators.OwnContext(context.snapshot(), scope)
            scope._step_out()
            return generators.coroutine(own, value)

    return wrapper


def _traced_coroutine_function(function: Any, opening: Opening) -> Any:
    @functools.wraps(function)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope = opening(args, kwargs)
        if scope is None:
            return await function(*args, **kwargs)
        with scope:
            return scope._returned(await function(*args, **kwargs))

    return wrapper


def _stepped(opening: Opening, run: Any) -> Callable[[Any, Any, Any], Any]:
    def wrap(inner: Any, args: Any, kwargs: Any) -> Any:
        scope = opening(args, kwargs)
        if scope is None:
            return inner
        return run(generators.OwnContext(context.snapshot(pin=True), scope), inner)

    return wrap


class GeneratorFunction:
    """Passes for a generator function, yet runs code at the call.

    A generator belongs under the span that was current when it was made, which may have ended
    by the first `next`. A wrapper that is itself a generator function would start too late.
    """

    def __init__(self, function: Any, body: Any, wrap: Callable[[Any, Any, Any], Any]) -> None:
        functools.update_wrapper(self, function)
        self.__function, self.__body, self.__wrap = function, body, wrap

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inner = self.__function(*args, **kwargs)
        return self.__wrap(inner, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__body, name)

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    def __repr__(self) -> str:
        return repr(self.__function)

    # `inspect` and the frameworks that use it ask `isinstance` before they look at `__code__`.
    __class__ = cast(Any, property(lambda self: types.FunctionType))
