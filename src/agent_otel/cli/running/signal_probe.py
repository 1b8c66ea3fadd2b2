"""A script that sits in the command's process group and tells `signals` what the group was sent.

It starts with those signals blocked, so each stays pending until it is asked about. It reads the
command's pid on a line, then a signal number a byte, and answers each with 1 or 0. If its input
ends, its parent was killed outright, and it kills the command likewise.
"""

import contextlib
import os
import signal
import sys


def watch() -> None:
    questions = sys.stdin.buffer
    pid = questions.readline()
    while question := questions.read(1):
        pending = question[0] in signal.sigpending()
        if pending:
            signal.sigwait([question[0]])
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), bytes([pending]))
    if pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


if __name__ == "__main__":
    watch()
