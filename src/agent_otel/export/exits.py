"""Runs a function as the process ends, by each way out that leaves the chance."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable

from agent_otel.export.notices import say

_finishers: list[Callable[[], None]] = []
_hooked_process: int | None = None


def register(finisher: Callable[[], None]) -> None:
    global _hooked_process
    _finishers.append(finisher)
    if _hooked_process != os.getpid():
        _hooked_process = os.getpid()
        atexit.unregister(finish)
        atexit.register(finish)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            # A forked worker leaves by `os._exit`, which skips `atexit` but not these.
            from multiprocessing.util import Finalize

            Finalize(None, finish, exitpriority=-100)
    # The default action does not apply to process 1, so there SIGTERM is not a way out.
    if os.getpid() != 1:
        _replace_handler(signal.SIG_DFL, _on_sigterm)


def unregister(finisher: Callable[[], None]) -> None:
    with contextlib.suppress(ValueError):
        _finishers.remove(finisher)
    if not _finishers:
        _replace_handler(_on_sigterm, signal.SIG_DFL)


def under_way() -> bool:
    """Whether the caller is an exit hook. One that is registered now would never run."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _replace_handler(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    if signal.getsignal(signal.SIGTERM) is old:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTERM, new)


def finish() -> None:
    # Ctrl-C ends the wait, and what is unsent stays in the journal.
    with contextlib.suppress(KeyboardInterrupt):
        for finisher in _finishers[::-1]:
            try:
                finisher()
            except Exception as error:
                say(f"the last delivery failed ({type(error).__name__}). Run `agent-otel ship`.")


def _on_sigterm(number: int, frame: object) -> None:
    if signal.getsignal(signal.SIGTERM) is not _on_sigterm:
        return  # The host's newer handler calls this one, and whether to die is its choice.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        finish()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
