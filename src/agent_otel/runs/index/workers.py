"""Runs functions in other processes, one for each core.

These are plain children and not `multiprocessing`'s, which would fork a host's threads or import
its main module again.
"""

import contextlib
import gc
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, TypeVar, cast

from agent_otel.notices import SourceError

_T = TypeVar("_T")
_MOST = 8


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, _MOST)


class Workers:
    """Each process starts when it is first needed. Use it as a context manager."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        while self._processes:
            process = self._processes.pop()
            process.kill()
            with contextlib.suppress(OSError):
                process.communicate()

    def map(
        self, function: Callable[..., _T], common: tuple[Any, ...], tasks: Sequence[Any], many: bool
    ) -> Iterator[_T]:
        """`function(*common, task)` for each task in order. Without `many`, it is run here."""
        if not many or cores() == 1 or len(tasks) == 1:
            yield from (function(*common, task) for task in tasks)
            return
        from concurrent.futures import ThreadPoolExecutor

        self._processes += [_start() for _ in range(cores() - len(self._processes))]
        idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        for process in self._processes:
            _send(process, (function, common))
            idle.put(process)

        def ask(task: Any) -> _T:
            process = idle.get()
            try:
                _send(process, [task])
                result, error = pickle.load(cast(IO[bytes], process.stdout))
            except (EOFError, pickle.UnpicklingError):
                raise SourceError(
                    f"a reading process ended with status {process.wait()}."
                ) from None
            finally:
                idle.put(process)
            if error is not None:
                raise error
            return cast(_T, result)

        threads = ThreadPoolExecutor(len(self._processes))
        try:
            yield from threads.map(ask, tasks)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _start() -> subprocess.Popen[bytes]:
    # The working folder is a user's project, and must not come first on the path.
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as this; this.serve()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(os.path.abspath, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _send(process: subprocess.Popen[bytes], message: object) -> None:
    with contextlib.suppress(OSError, ValueError):  # It has ended, which its answer shows.
        pipe = cast(IO[bytes], process.stdin)
        pickle.dump(message, pipe)
        pipe.flush()


def serve() -> None:
    """A pair sets the function and its first arguments. A list holds one task for it."""
    gc.disable()  # Spans form no cycles.
    function, common = pickle.load(sys.stdin.buffer)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        message = pickle.load(sys.stdin.buffer)
        if isinstance(message, tuple):
            function, common = message
            continue
        answer: tuple[Any, Exception | None]
        try:
            answer = function(*common, *message), None
        except Exception as error:
            answer = None, error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
