"""File descriptors that we keep open, in a process whose other code may close them.

A daemon closes every descriptor, and the next file that it opens gets one of our numbers. So a
number is used, and closed, only while it still stands for the file that we opened.
"""

import contextlib
import os
import sys

# The system hands out the lowest free number, so a host seldom gets one of these even between our
# check and our use. Past 63, Linux stops a threaded process for milliseconds to grow its table.
_HIGH = 40


class Descriptor:
    def __init__(self, number: int) -> None:
        self.number = number
        self._file = os.fstat(number) if number >= 0 else None

    def is_ours(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(os.fstat(self.number), self._file)
        except OSError:
            return False

    def close(self) -> None:
        is_ours, number, self.number = self.is_ours(), self.number, -1
        if is_ours:
            os.close(number)


NONE = Descriptor(-1)


def kept(number: int) -> Descriptor:
    """Take over a new descriptor, and move it out of the host's way."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):  # The process may have only a few.
            low, number = number, fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, _HIGH)
            os.close(low)
    return Descriptor(number)
