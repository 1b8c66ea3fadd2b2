"""Our one set of fork hooks. They keep a fork from catching work that a child cannot resume.

A child that is forked in the middle of another thread's import can never import that module, so
a fork waits for our imports. One forked in the middle of a gRPC call can repeat the request, hang
or abort, so a fork also waits for a call that has only just begun. If the collector is slower than
that, the fork goes ahead, and the child leaves its sending to its parent.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from time import monotonic, sleep

from agent_otel.process import exits, sigterm

# The forking thread may itself hold a module that ours needs, so the wait has an end.
LONGEST_WAIT = 5.0
YOUNG_CALL = 0.5

_lock = threading.RLock()
# The threads that are in a gRPC call, and when each began.
_grpc_calls: dict[int, float] = {}
_in_grpc_at_fork = False
grpc_is_unusable = False


def importing() -> contextlib.AbstractContextManager[object]:
    return _lock


@contextlib.contextmanager
def calling_grpc() -> Iterator[None]:
    with _lock:
        _grpc_calls[threading.get_ident()] = monotonic()
    try:
        yield
    finally:
        del _grpc_calls[threading.get_ident()]


@functools.cache
def watch(prepare: Callable[[], None], reset: Callable[[], None]) -> None:
    """The recorder's `prepare` runs first before a fork, and its `reset` last in the child."""

    def before() -> None:
        try:
            prepare()
        finally:
            sigterm.hold()
            _wait_for_threads()

    def in_parent() -> None:
        with contextlib.suppress(RuntimeError):  # The wait ran out.
            _lock.release()
        sigterm.admit()

    def in_child() -> None:
        global _lock, grpc_is_unusable
        grpc_is_unusable = grpc_is_unusable or _in_grpc_at_fork
        _grpc_calls.clear()
        _lock = threading.RLock()
        exits.reset_in_child()
        reset()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _wait_for_threads() -> None:
    global _in_grpc_at_fork
    _lock.acquire(timeout=LONGEST_WAIT)
    while any(monotonic() < began + YOUNG_CALL for began in list(_grpc_calls.values())):
        sleep(0.001)
    _in_grpc_at_fork = bool(_grpc_calls)
