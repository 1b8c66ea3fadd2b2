"""Gives each kind of span its own copy of the methods that every span runs.

CPython speeds up an attribute access by remembering the type that it last saw there. A method
shared by many classes keeps missing that memory, and every span pays for it.
"""

from __future__ import annotations

from types import FunctionType

_HOT = ("__enter__", "__exit__", "_begin", "_start", "_join", "_title", "_left", "_end")


def copy_hot_methods(kind: type) -> None:
    for name in _HOT:
        shared = getattr(kind, name)
        code = shared.__code__.replace()  # The memory lives in the code object.
        copy = FunctionType(code, shared.__globals__, name, shared.__defaults__, shared.__closure__)
        setattr(kind, name, copy)
