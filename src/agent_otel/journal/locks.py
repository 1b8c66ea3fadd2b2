"""Advisory file locks, which the operating system releases when their holder dies.

A writer is alive while it holds its lock; a process id proves nothing, as ids are reused. The
`filelock` package would do, but importing it costs a third of our whole start-up.
"""

import os
import sys
from pathlib import Path

from agent_otel.journal.folders import state_file

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, *, shared: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int, *, shared: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


def try_lock(path: Path, *, probe: bool = False) -> int | None:
    """Return a descriptor that holds the lock until it is closed, or None if it is taken.

    A probe creates no file, and two probes do not mistake each other for a holder.
    """
    descriptor = os.open(path, os.O_RDONLY if probe else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(descriptor, shared=probe)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    return descriptor


def is_alive(folder: Path, writer: str) -> bool:
    try:
        descriptor = try_lock(state_file(folder, writer, "alive"), probe=True)
    except FileNotFoundError:
        return False
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


class Hold:
    """An exclusive lock that a forked child can let go of, whichever thread took it."""

    def __init__(self, path: Path) -> None:
        self.descriptor = try_lock(path)
        if self.descriptor is not None:
            _held.add(self)

    def __enter__(self) -> bool:
        return self.descriptor is not None

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        # Closing leaves a parent's lock in place, where unlocking would take it away.
        descriptor, self.descriptor = self.descriptor, None
        _held.discard(self)
        if descriptor is not None:
            os.close(descriptor)


_held: set[Hold] = set()


def release_inherited() -> None:
    """After a fork. A child that kept these would make a dead parent look alive."""
    for hold in list(_held):
        hold.release()
