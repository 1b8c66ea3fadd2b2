"""Makes a fork wait for the imports of our background threads.

A child that is forked in the middle of another thread's import can never import that module.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading

# The forking thread may itself hold a module that ours needs, so the wait has an end.
LONGEST_WAIT = 5.0

_lock = threading.RLock()


def importing() -> contextlib.AbstractContextManager[object]:
    return _lock


@functools.cache
def watch() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


def _before() -> None:
    _lock.acquire(timeout=LONGEST_WAIT)


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # The wait ran out.
        _lock.release()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
