"""Runs a function as the process ends, by each way out that leaves the chance."""

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable

from agent_otel.notices import say

_finishers: list[Callable[[], None]] = []
_hooked_process: int | None = None
_forking = threading.local()
_finishing = _terminated = False


def register(finisher: Callable[[], None]) -> None:
    global _hooked_process
    _finishers.append(finisher)
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing is not None and multiprocessing.parent_process() is not None

    if _hooked_process != os.getpid():
        _hooked_process = os.getpid()
        atexit.unregister(finish)
        atexit.register(finish)
        if is_worker:
            # A forked worker leaves by `os._exit`, which skips `atexit` but not these.
            from multiprocessing.util import Finalize

            Finalize(None, finish, exitpriority=-100)
    # The default action does not apply to process 1, so there SIGTERM is not a way out.
    # Python can miss a signal that comes just as a thread blocks. A pool ends its workers at that
    # very moment and waits for ever, so they keep the default, and their parent ships for them.
    if os.getpid() != 1 and not is_worker:
        _replace_handler(signal.SIG_DFL, _on_sigterm)


def unregister(finisher: Callable[[], None]) -> None:
    with contextlib.suppress(ValueError):
        _finishers.remove(finisher)
    if not _finishers:
        _replace_handler(_on_sigterm, signal.SIG_DFL)


def is_pool_worker() -> bool:
    """Whether this is a daemonic `multiprocessing` process, which its parent ends by SIGTERM."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and bool(multiprocessing.current_process().daemon)


def under_way() -> bool:
    """Whether the caller is an exit hook. One that is registered now would never run."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _replace_handler(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    if signal.getsignal(signal.SIGTERM) is old:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTERM, new)


def hold_sigterm() -> None:
    """Python forgets a signal that a new child catches before it runs, so let none in till then."""
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def admit_sigterm() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def reset_in_child() -> None:
    global _finishing, _terminated
    _finishing = _terminated = False
    _finishers.clear()
    _replace_handler(_on_sigterm, signal.SIG_DFL)
    admit_sigterm()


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
            os.kill(os.getpid(), signal.SIGTERM)


def _on_sigterm(number: int, frame: object) -> None:
    global _terminated
    if signal.getsignal(signal.SIGTERM) is not _on_sigterm:
        return  # The host's newer handler calls this one, and whether to die is its choice.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _terminated = True
    # An exit that is under way may be in the middle of an import, so it is left to go on.
    if not _finishing:
        finish()
