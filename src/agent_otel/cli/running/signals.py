"""Gives the command each signal that we are sent, once, on POSIX.

The command shares our process group, so that it keeps the terminal. Ctrl-C and `killpg` thus
reach it without us, and passing them on would make one Ctrl-C look like two. No portable call
says whether a signal was sent to a process or to its group, so we ask a probe in the group.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH", "TSTP", "CONT")
_PROBE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("signal_probe.py"))]


class Forwarder:
    """Signals are held from the start of the block, and passed on during `wait`."""

    def __enter__(self) -> Forwarder:
        # What our caller has us ignore, as `nohup` does, the command must inherit as ignored.
        numbers = [getattr(signal, f"SIG{name}") for name in _NAMES]
        caught = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignored, it would discard the exit status.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        self._probe = subprocess.Popen(
            _PROBE, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._arrivals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        signal.set_wakeup_fd(self._wakeup)
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in caught}
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(self._arrivals)
        os.close(self._wakeup)
        self._probe.kill()
        self._probe.communicate()

    def wait(self, child: subprocess.Popen[bytes]) -> int:
        """Return the command's exit code, or minus the signal that ended it."""
        self._tell(b"%d\n" % child.pid)
        forwarding = threading.Thread(target=self._forward, args=(child.pid,))
        forwarding.start()
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # The shell watches us, not the command. Away from a terminal, SIGSTOP is more likely
            # a debugger's, which would never continue us.
            stop = os.WSTOPSIG(status)
            if stop == signal.SIGTSTP or (stop == signal.SIGSTOP and os.isatty(0)):
                os.kill(os.getpid(), signal.SIGSTOP)
        child.returncode = os.waitstatus_to_exitcode(status)
        os.write(self._wakeup, b"\0")
        forwarding.join()
        return child.returncode

    def _forward(self, pid: int) -> None:
        assert self._probe.stdout is not None
        while (number := os.read(self._arrivals, 1)) != b"\0":
            self._tell(number)
            if self._probe.stdout.read(1) != b"\1":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number[0])

    def _tell(self, message: bytes) -> None:
        assert self._probe.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._probe.stdin.write(message)


def die_by(number: int) -> None:
    """End this process as the command ended, so that a shell stops its script on Ctrl-C."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the command's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
