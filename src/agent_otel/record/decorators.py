"""Openers as decorators: one span for each call, and the function keeps its kind and signature."""

from __future__ import annotations

import functools
import inspect
import sys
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


def function_or_block(given: Any, template: Scope, caller: types.FrameType) -> Any:
    """What `tool(given)` gives. That may be `@tool`, or a block that is named after `given`."""
    if isinstance(given, staticmethod | classmethod):
        return traced(cast(Any, given), template)
    if isinstance(given, type) or not callable(given):
        # What is being decorated has no name yet, and has to come back as it is.
        home = getattr(sys.modules.get(getattr(given, "__module__", "")), "__dict__", {})
        if not any(
            given is value for names in (caller.f_locals, home) for value in [*names.values()]
        ):
            return traced(given, template)
        return _block(given, template)
    try:
        return _FunctionOrBlock(traced(given, template), _block(given, template))
    except Exception as error:  # It is no function that we can read.
        report("what is decorated", error)
        return _FunctionOrBlock(lambda *args, **kwargs: given(*args, **kwargs), template)


def _block(function: Any, template: Scope) -> Scope:
    """A new span like `template`, which takes the name of `function` if it has none."""
    facts = template._arguments
    if template._NAMED and facts[0] is None:
        named = function.func if isinstance(function, functools.partial) else function
        stated = (getattr(named, attribute, None) for attribute in ("__name__", "name"))
        name = next((name for name in stated if isinstance(name, str)), type(named).__name__)
        facts = (name, *facts[1:])
    return type(template)(facts, template._common)


def _opening(function: Any, template: Scope) -> Opening:
    kind, facts, common = type(template), _block(function, template)._arguments, template._common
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


class _FunctionLike:
    """Passes for the function `body`, with the name and signature of `function`."""

    __slots__ = ("__dict__", "__weakref__", "_body", "_function")

    def __init__(self, function: Any, body: Any) -> None:
        self._function, self._body = function, body
        functools.update_wrapper(cast(Any, self), function)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(cast(Any, self), instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    def __repr__(self) -> str:
        return repr(self._function)

    # `inspect` and the frameworks that use it ask `isinstance` before they look at `__code__`.
    __class__ = cast(Any, property(lambda self: types.FunctionType))


class _FunctionOrBlock(_FunctionLike):
    """A traced function, which can also be entered or started as the span that it describes."""

    __slots__ = ("_scope",)

    def __init__(self, function: Any, scope: Scope) -> None:
        self._scope = scope
        super().__init__(function, function)
        self.__wrapped__ = getattr(function, "__wrapped__", function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        is_a_handle = name in ("start", "use") or (self._scope._state and name[0] != "_")
        return getattr(self._scope if is_a_handle else self._body, name)

    def __enter__(self) -> Scope:
        return self._scope.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._scope.__exit__(*exception)

    async def __aenter__(self) -> Scope:
        return self._scope.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self._scope.__exit__(*exception)


class GeneratorFunction(_FunctionLike):
    """Passes for a generator function, yet runs code at the call.

    A generator belongs under the span that was current when it was made, which may have ended
    by the first `next`. A wrapper that is itself a generator function would start too late.
    """

    __slots__ = ("_wrap",)

    def __init__(self, function: Any, body: Any, wrap: Callable[[Any, Any, Any], Any]) -> None:
        self._wrap = wrap
        super().__init__(function, body)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrap(self._function(*args, **kwargs), args, kwargs)
