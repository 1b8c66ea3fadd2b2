"""Wraps a library's methods and functions, in a way that can be undone."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol


class Block(Protocol):
    """What is open while a wrapped call runs."""

    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...

    def answered(self, value: Any, /) -> Any:
        """Take what the call returned, and give what its caller gets."""


# Takes the call's own arguments. None leaves the call alone.
Opening = Callable[..., Block | None]


class Patches:
    def __init__(self) -> None:
        # Another library may have wrapped our wrapper, which then stays and does nothing.
        self.on = True
        self._undoing: list[Callable[[], object]] = []

    def around(self, owner: Any, name: str, opening: Opening) -> None:
        """Run each call of a method, or of a module's function, inside a block."""
        original = getattr(owner, name)

        def opened(args: Any, kwargs: Any) -> Block | None:
            try:
                return opening(*args, **kwargs) if self.on else None
            except Exception as error:
                from agent_otel.record.guard import report

                report(f"a call of {name}()", error)
                return None

        def call(*args: Any, **kwargs: Any) -> Any:
            if (block := opened(args, kwargs)) is None:
                return original(*args, **kwargs)
            with block:
                return block.answered(original(*args, **kwargs))

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            if (block := opened(args, kwargs)) is None:
                return await original(*args, **kwargs)
            with block:
                return block.answered(await original(*args, **kwargs))

        self._set(owner, name, awaited if inspect.iscoroutinefunction(original) else call)

    def instead(self, owner: Any, name: str, advice: Callable[..., Any]) -> None:
        """Call `advice` with the original and its arguments. It returns what the original does."""
        original = getattr(owner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            return advice(original, *args, **kwargs) if self.on else original(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        self._set(owner, name, awaited if inspect.iscoroutinefunction(original) else call)

    def set(self, owner: type, name: str, value: object) -> None:
        had = vars(owner).get(name)
        setattr(owner, name, value)

        def restore() -> None:
            if vars(owner).get(name) is value:
                delattr(owner, name) if had is None else setattr(owner, name, had)

        self.on_undo(restore)

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undoing.append(step)

    def undo(self) -> None:
        self.on = False
        while self._undoing:
            self._undoing.pop()()

    def _set(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        functools.update_wrapper(wrapper, original)
        if isinstance(owner, ModuleType):
            _rebind(original, wrapper)
            self.on_undo(lambda: _rebind(wrapper, original))
        else:
            self.set(owner, name, wrapper)


def _rebind(old: object, new: object) -> None:
    """Replace a function also in the modules that have imported it by name."""
    for module in list(sys.modules.values()):
        # Asking a lazy module for anything would load it.
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            names.update({name: new for name, value in list(names.items()) if value is old})
