"""Copies the command's stdout to ours, byte for byte and at once, and reads it in passing."""

import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from agent_otel.cli import terminal

STDOUT = 1
# A longer line is copied like any other, but not read.
MAX_LINE_BYTES = 64 << 20
# No less than a pipe can hold, so that one read empties it.
_CHUNK_BYTES = 1 << 20


class Relay:
    """Reads the pipe `source`, which it owns. `on_line` gets each line and when it arrived."""

    def __init__(self, source: int, on_line: Callable[[bytes, int], None]) -> None:
        self._source = source
        self._on_line = on_line
        self._line = bytearray()
        self._written = True
        self._exited, self._exit = os.pipe()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> bool:
        """The command has exited: wait for the rest. False if its output could not be written."""
        os.close(self._exit)
        self._thread.join()
        os.close(self._exited)
        return self._written

    def _run(self) -> None:
        try:
            while self._command_runs():
                if not self._copy():
                    break
            else:
                self._drain()
        except OSError as error:
            if not terminal.reader_left(error):  # If it has, closing the pipe tells the command.
                self._written = False
                terminal.notice(f"cannot write the command's output: {error.strerror}.")
        finally:
            os.close(self._source)
        self._end_line(time.time_ns())

    def _command_runs(self) -> bool:
        """Wait for output or for the exit. Windows cannot wait on pipes, and reads to the end."""
        if sys.platform == "win32":
            return True
        return self._exited not in select.select([self._source, self._exited], [], [])[0]

    def _drain(self) -> None:
        for _ in ("what is left", "the end"):
            if select.select([self._source], [], [], 0)[0] and not self._copy():
                return
        # A background process still has the pipe. It must neither hold us up nor lose its output.
        subprocess.Popen(["cat"], stdin=self._source, stderr=subprocess.DEVNULL)

    def _copy(self) -> bool:
        chunk = os.read(self._source, _CHUNK_BYTES)
        arrived = time.time_ns()
        _write(chunk)
        *ends, rest = chunk.split(b"\n")
        # With no JSON in sight, only the line that was begun earlier can matter.
        for end in ends if b"{" in chunk else ends[:1]:
            self._line += end
            self._end_line(arrived)
        if len(self._line) <= MAX_LINE_BYTES:
            self._line += rest
        return bool(chunk)

    def _end_line(self, arrived: int) -> None:
        if len(self._line) > MAX_LINE_BYTES:
            if self._line.startswith(b"{"):
                terminal.notice(f"a line of over {MAX_LINE_BYTES >> 20} MiB is not in the trace.")
        elif b"{" in self._line:
            self._on_line(bytes(self._line), arrived)
        self._line.clear()


def _write(data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(STDOUT, left) :]
        except BlockingIOError:  # Node.js leaves the descriptors that it shares non-blocking.
            select.select([], [STDOUT], [])
