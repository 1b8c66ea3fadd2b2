"""Runs the command as if we were not there: the same terminal, descriptors and signals."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

from agent_otel.cli import terminal
from agent_otel.cli.running.output import STDOUT, Relay

_STDERR = 2
# What a shell answers when it cannot start a command.
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127

if sys.platform != "win32":
    from agent_otel.cli.running import signals


def run(
    command: Sequence[str], env: Mapping[str, str], on_line: Callable[[bytes, int], None] | None
) -> int:
    """Return the exit code, or minus a fatal signal. With `on_line`, stdout goes through us."""
    source, sink = os.pipe() if on_line else (None, None)
    # Where stdout and stderr are one file, only one pipe for both keeps their order.
    merged = on_line and not terminal.is_terminal() and _is_stdout(_STDERR)
    with _signals_passed_on() as wait:
        try:
            child = subprocess.Popen(
                _resolved(command),
                env=env,
                stdout=sink,
                stderr=sink if merged else None,
                close_fds=False,  # For `3<file` and `<(...)`. Our own are not inheritable.
            )
        except OSError as error:
            terminal.notice(f"cannot run {command[0]}: {error.strerror}.")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        finally:
            if sink is not None:
                os.close(sink)
        relay = Relay(source, on_line) if on_line and source is not None else None
        code = wait(child)
    if relay and not relay.finish():
        return code or 1  # The command's own write would have failed.
    return code


def exit_like(code: int) -> NoReturn:
    """End this process the way that the command ended. Death by a signal runs no exit hook."""
    if sys.platform != "win32" and code < 0:
        signals.die_by(-code)
        code = 128 - code  # We are still here as process 1, or with that signal blocked.
    # Windows' codes are unsigned, and `exit` takes them signed.
    sys.exit(code - 2**32 if code >= 2**31 else code)


@contextmanager
def _signals_passed_on() -> Iterator[Callable[[subprocess.Popen[bytes]], int]]:
    if sys.platform == "win32":
        # The console sends these to the command too. We only have to outlive it.
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        yield subprocess.Popen.wait
    else:
        with signals.Forwarder() as forwarder:
            yield forwarder.wait


def _resolved(command: Sequence[str]) -> Sequence[str] | str:
    if sys.platform == "win32":
        # Windows itself looks only for `.exe`, and npm installs its commands as `.cmd`.
        command = [shutil.which(command[0]) or command[0], *command[1:]]
        if command[0].lower().rstrip(". ").endswith((".cmd", ".bat")):
            return batch_command_line(command, os.environ.get("COMSPEC", "cmd.exe"))
    return command


def batch_command_line(command: Sequence[str], shell: str) -> str:
    """cmd.exe reads a batch file's arguments as its own language, so each is made plain text."""
    words = []
    for word in command:
        if "\n" in word or "\r" in word:
            raise OSError(errno.EINVAL, "a batch file cannot take an argument with a line break")
        if not re.fullmatch(r"[\w./:@+-]+", word, re.ASCII):
            # A doubled quote leaves cmd.exe inside the quotes. Nothing escapes a percent sign
            # there, but an empty expansion after it keeps it from opening a variable's name.
            word = re.sub(r'(\\*)("|$)', lambda found: found[1] * 2 + found[2] * 2, word)
            word = '"' + word.replace("%", "%%cd:~,%") + '"'
        words.append(word)
    return f'"{shell}" /e:on /v:off /d /s /c "{" ".join(words)}"'


def _is_stdout(descriptor: int) -> bool:
    # On Windows all pipes look alike to `fstat`.
    return sys.platform != "win32" and os.path.sameopenfile(STDOUT, descriptor)
