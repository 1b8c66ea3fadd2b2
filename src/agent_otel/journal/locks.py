"""Advisory file locks, which the operating system releases when their holder dies.

A writer is alive while it holds its lock; a process id proves nothing, as ids are reused. The
`filelock` package would do, but importing it costs a third of our whole start-up.
"""

import contextlib
import os
import sys
from pathlib import Path

from agent_otel.journal import folders
from agent_otel.process import descriptors

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _FAIL_IMMEDIATELY, _EXCLUSIVE, _LOCK_VIOLATION = 1, 2, 33
    _lock_file = ctypes.WinDLL("kernel32", use_last_error=True).LockFileEx

    def _lock(descriptor: int, *, shared: bool) -> None:
        """`msvcrt.locking` has no shared lock."""
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        flags = _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE)
        first_byte = ctypes.create_string_buffer(32)  # An OVERLAPPED of zeros.
        if not _lock_file(handle, flags, 0, 1, 0, first_byte):
            code = ctypes.get_last_error()
            raise BlockingIOError if code == _LOCK_VIOLATION else ctypes.WinError(code)

    def mark_in_use(descriptor: int) -> None:
        """Windows lets nobody delete the open file that says that a writer is alive."""
else:
    import fcntl

    def _lock(descriptor: int, *, shared: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def mark_in_use(descriptor: int) -> None:
        """Lock a writer's latest data file, which speaks for it if a cleaner empties `state/`."""
        with contextlib.suppress(OSError):
            _lock(descriptor, shared=False)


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
    with contextlib.suppress(FileNotFoundError):
        return _is_held(folders.state_file(folder, writer, "alive"))
    with contextlib.suppress(FileNotFoundError):
        return _is_held(folders.data_file(folder, writer, folders.last_sequence(folder, writer)))
    return False


def _is_held(path: Path) -> bool:
    if (descriptor := try_lock(path, probe=True)) is not None:
        os.close(descriptor)
    return descriptor is None


class Hold:
    """An exclusive lock that a forked child can let go of, whichever thread took it."""

    def __init__(self, path: Path) -> None:
        number = try_lock(path)
        self._descriptor = None if number is None else descriptors.kept(number)
        if number is not None:
            _held.add(self)

    def __enter__(self) -> bool:
        return self._descriptor is not None

    def __exit__(self, *_: object) -> None:
        self.release()

    def is_seen(self) -> bool:
        """Whether it is held, on a file that others can still find."""
        held = self._descriptor
        return held is not None and held.is_ours() and os.fstat(held.number).st_nlink > 0

    def release(self) -> None:
        # Closing leaves a parent's lock in place, where unlocking would take it away.
        descriptor, self._descriptor = self._descriptor, None
        _held.discard(self)
        if descriptor is not None:
            descriptor.close()


_held: set[Hold] = set()


def release_inherited() -> None:
    """After a fork. A child that kept these would make a dead parent look alive."""
    for hold in list(_held):
        hold.release()
