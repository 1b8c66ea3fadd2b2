"""Puts a last piece of work before the default action of SIGTERM, unseen by the host.

The host finds `SIG_DFL` where our handler is, and gets our handler when it asks for `SIG_DFL`. So
one that calls the previous handler, or that restores the default and signals itself as uvicorn
does, behaves as it would without us. A handler of the host's own is never touched.

Python installs and runs handlers on the main thread only, and not during a call into C. For those
times `faulthandler`, which any thread may register, wakes a thread of ours through a pipe.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import faulthandler
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from agent_otel.process import descriptors
from agent_otel.process.descriptors import Descriptor

# How long the main thread has to run the handler itself, which also stops the host's own work.
_MAIN_THREAD_SECONDS = 0.5
_POLL_MILLISECONDS = 500

# `signal` looks these two up at each call, however the host has imported it.
_real_set, _real_get = _signal.signal, _signal.getsignal
_last_work: Callable[[], None] | None = None
_may_handle = False
_pipe: tuple[Descriptor, Descriptor] | None = None
_lock = threading.RLock()
_signalled = False
_forking = threading.local()


def catch(last_work: Callable[[], None], *, on_main_thread: bool) -> None:
    """`last_work` runs once, with the default action back in place, and has to end the process."""
    global _last_work, _may_handle
    # The default action does not apply to process 1, so there SIGTERM is not a way out.
    if os.getpid() != 1:
        with _lock:
            _last_work, _may_handle = last_work, on_main_thread
            if _signal.signal is _real_set:
                _signal.signal, _signal.getsignal = _set, _get
            _stand_in()


def release() -> Callable[[], None] | None:
    """Stop catching, and return the work if nobody has taken it yet."""
    global _last_work
    with _lock:
        work, _last_work = _last_work, None
        _unwatch()
        if _real_get(signal.SIGTERM) is _handle:
            with contextlib.suppress(ValueError):  # Only the main thread may.
                _real_set(signal.SIGTERM, _signal.SIG_DFL)
    return work


def die() -> None:
    _restore_default()
    os.kill(os.getpid(), signal.SIGTERM)


def hold() -> None:
    """Python forgets a signal that a new child catches before it runs, so let none in till then."""
    if sys.platform != "win32" and _last_work is not None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def admit() -> None:
    if sys.platform != "win32" and (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def reset_in_child() -> None:
    global _lock, _signalled
    _lock, _signalled = threading.RLock(), False
    pipe = _pipe
    release()
    if pipe is not None:
        pipe[0].close()
    admit()


def _get(number: int, /) -> Any:
    handler = _real_get(number)
    return _signal.SIG_DFL if handler is _handle else handler


def _set(number: int, handler: Any, /) -> Any:
    if number != signal.SIGTERM:
        return _real_set(number, handler)
    with _lock:
        previous = _get(number)
        _unwatch()
        try:
            # The default is never in place for a moment: a master may signal twice in a row.
            is_default = _last_work is not None and handler == _signal.SIG_DFL
            _real_set(number, _handle if is_default else handler)
        finally:
            _stand_in()
    return previous


def _stand_in() -> None:
    if _last_work is not None and _get(signal.SIGTERM) == _signal.SIG_DFL:
        _unwatch()
        if _may_handle:
            with contextlib.suppress(ValueError):
                _real_set(signal.SIGTERM, _handle)
        # With no descriptor, thread or `ctypes` to be had, there is no watching.
        with contextlib.suppress(OSError, RuntimeError, ImportError):
            _watch()


def _handle(number: int, frame: object) -> None:
    if (work := release()) is None:
        if not _signalled:  # Another thread stopped the catching, and could not remove this.
            die()
        return
    try:
        time.sleep(1e-6)
    except Exception:  # This is gevent's event loop, which may not wait. A new greenlet may.
        _thread.start_new_thread(work, ())
    else:
        work()


def _watch() -> None:
    global _pipe
    # Under gevent this makes a greenlet, whose read would stop the whole process.
    if sys.platform != "win32" and isinstance(_thread.start_new_thread, BuiltinFunctionType):
        handled = _real_get(signal.SIGTERM) is _handle
        if sys.platform == "linux" and not handled:
            from agent_otel.process import one_shot
        reading, writing = map(descriptors.kept, os.pipe())
        _pipe = (reading, writing)
        # A thread that is still starting can take the signal, and then nothing is written.
        starting = _thread.allocate_lock()
        starting.acquire()
        _thread.start_new_thread(_wait, (_pipe, handled, starting.release))
        starting.acquire(timeout=_MAIN_THREAD_SECONDS)
        faulthandler.register(signal.SIGTERM, writing.number, all_threads=False, chain=handled)
        signal.siginterrupt(signal.SIGTERM, True)
        if sys.platform == "linux" and not handled:
            one_shot.arm(signal.SIGTERM)


def _unwatch() -> None:
    global _pipe
    pipe, _pipe = _pipe, None
    if sys.platform != "win32" and pipe is not None:
        faulthandler.unregister(signal.SIGTERM)
        pipe[1].close()


def _wait(pipe: tuple[Descriptor, Descriptor], handled: bool, started: Callable[[], None]) -> None:
    global _signalled
    started()
    with contextlib.suppress(OSError):
        if _is_signalled(pipe, handled):
            _signalled = True
            time.sleep(_MAIN_THREAD_SECONDS if handled else 0)
            if work := release():
                _restore_default()
                work()
            elif not handled:
                die()
    with _lock:
        if _pipe is pipe:  # The host has closed it, and its number may soon be another file's.
            _unwatch()
    pipe[0].close()


def _is_signalled(pipe: tuple[Descriptor, Descriptor], handled: bool) -> bool:
    """Wait for the signal. False if the pipe is closed first."""
    if sys.platform == "linux" and not handled:
        from agent_otel.process import one_shot

        waiting = select.poll()
        waiting.register(pipe[0].number, select.POLLIN)
        while _pipe is pipe and not waiting.poll(_POLL_MILLISECONDS):
            if one_shot.has_fired(signal.SIGTERM):
                return True
    return pipe[0].is_ours() and bool(os.read(pipe[0].number, 1))


def _restore_default() -> None:
    """Unlike `signal.signal`, the C library does this for any thread."""
    if _real_get(signal.SIGTERM) is _handle:
        import ctypes

        ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)
