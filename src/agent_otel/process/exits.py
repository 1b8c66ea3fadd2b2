"""Runs a function as the process ends, by each way out that leaves the chance."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import NoReturn

from agent_otel.notices import say
from agent_otel.process import sigterm

# Among the flags in Linux's /proc/self/stat: the process was forked and has run no new program.
_PF_FORKNOEXEC = 0x40

_imported_in = os.getpid()
_finishers: list[Callable[[], None]] = []
_hooked_process: int | None = None
_catching = _finishing = _terminated = False
# The process is leaving by `os._exit`, and so expects to be gone at once.
abrupt = False


def register(finisher: Callable[[], None]) -> None:
    """Run `finisher` at a normal exit."""
    global _hooked_process
    _finishers.append(finisher)
    if _hooked_process != os.getpid():
        _hooked_process = os.getpid()
        atexit.unregister(finish)
        atexit.register(finish)
        if is_worker():
            # A worker leaves by `os._exit`, which skips `atexit` but not these.
            from multiprocessing.util import Finalize

            Finalize(None, finish, exitpriority=-100)


def catch_stops() -> None:
    """There is something to send, so also finish on SIGTERM, and when a fork calls `os._exit`."""
    global _catching
    if _finishers and not _catching:
        _catching = True
        # Python can miss a signal that comes just as the main thread blocks. A pool ends its
        # workers at that very moment, and would wait for ever.
        sigterm.catch(_on_sigterm, on_main_thread=not is_worker())
        if _is_forked():
            _wrap_exit()


def unregister(finisher: Callable[[], None]) -> None:
    global _catching
    with contextlib.suppress(ValueError):
        _finishers.remove(finisher)
    if not _finishers:
        _catching = False
        sigterm.release()


def is_worker(*, of_pool: bool = False) -> bool:
    """Whether `multiprocessing` started this process. A pool's are ended by SIGTERM."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return False
    return not of_pool or bool(multiprocessing.current_process().daemon)


def under_way() -> bool:
    """Whether the caller is an exit hook. One that is registered now would never run."""
    main = threading.main_thread()
    return threading.get_ident() == main.ident and not main.is_alive()


def in_finaliser() -> bool:
    """Whether the caller may run because an object was dropped, and so anywhere in the host."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == "__del__" or frame.f_globals.get("__name__") == "weakref":
            return True
        frame = frame.f_back
    return sys.exc_info()[0] is GeneratorExit


def reset_in_child() -> None:
    global _catching, _finishing, _terminated, abrupt
    _catching = _finishing = _terminated = abrupt = False
    _finishers.clear()
    sigterm.reset_in_child()


def finish() -> None:
    global _finishing
    _finishing = True
    try:
        for finisher in _finishers[::-1]:
            try:
                finisher()
            except Exception as error:
                say(f"the last delivery failed ({type(error).__name__}). Run `agent-otel ship`.")
    except KeyboardInterrupt:
        pass  # Ctrl-C ends the wait, and what is unsent stays in the journal.
    finally:
        _finishing = False
        if _terminated:
            sigterm.die()


def _on_sigterm() -> None:
    global _terminated
    _terminated = True
    # An exit that is under way may be in the middle of an import, so it is left to go on.
    if not _finishing:
        finish()


def _is_forked() -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
            return bool(int(flags) & _PF_FORKNOEXEC) or os.getpid() != _imported_in
    return os.getpid() != _imported_in


@functools.cache
def _wrap_exit() -> None:
    """`os._exit` is how a forked worker, such as Celery's or RQ's, ends in good order."""
    leave = os._exit

    @functools.wraps(leave)
    def finish_and_leave(status: int) -> NoReturn:
        global abrupt
        try:
            if _catching:
                abrupt = True
                # A master may also signal a worker that has said that it is leaving.
                with contextlib.suppress(ValueError, SystemExit):
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)
                finish()
        finally:
            leave(status)

    os._exit = finish_and_leave
