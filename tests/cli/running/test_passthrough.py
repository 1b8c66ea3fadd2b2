"""The command, and whoever started us, cannot tell that we are between them."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from agent_otel import conventions as names
from support.collector import wait_until
from support.journals import journal_spans, journal_text
from support.processes import cli, posix_only, run
from support.wrapped import WRAPPER, python

# Names each signal that it gets, and exits on SIGUSR2.
LISTENER = """
    import os, signal

    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    print('ready', flush=True)
    while (number := os.read(arrivals, 1)[0]) != signal.SIGUSR2:
        print(signal.Signals(number).name, flush=True)
"""


@contextmanager
def started(command, **options):
    """The wrapper, in a process group of its own, once the command has printed a line."""
    with subprocess.Popen(
        [*WRAPPER, *command], stdout=subprocess.PIPE, text=True, start_new_session=True, **options
    ) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_bytes_pass_unchanged_both_ways_and_so_does_the_exit_code(journal):
    data = bytes(range(256)) * 8000 + b'\r\n{"type": "no newline"'
    source = """
        import sys
        sys.stdout.buffer.write(sys.stdin.buffer.read())
        sys.stderr.write("only the command's")
        sys.exit(42)
    """
    done = subprocess.run([*WRAPPER, *python(source)], input=data, capture_output=True)

    assert (done.returncode, done.stdout, done.stderr) == (42, data, b"only the command's")
    (span,) = journal_spans(journal)
    assert span.name == f"interaction {os.path.basename(sys.executable)}"
    assert (span.attributes[names.EXIT_CODE], span.attributes[names.OUTCOME]) == (42, "failed")


def test_arguments_reach_the_command_and_never_the_journal(journal):
    words = ["--help", "--task", "*", "a b", "hunter2-horse", "--"]
    echo = python("import sys; print(sys.argv[1:])")
    done = cli("run", "--prompt-id", "p1", *echo, *words, env={"AGENT_OTEL_CONTENT": "local"})

    assert done.stdout.strip() == str(words)
    assert "hunter2" not in journal_text(journal)
    assert journal_spans(journal)[0].attributes[names.PROMPT_ID] == "p1"


def test_the_command_is_told_which_span_is_the_wrapper(journal):
    source = "import os; print(os.environ['TRACEPARENT'], os.environ['AGENT_OTEL_WRAPPER'])"
    traceparent, wrapper = run([*WRAPPER, *python(source)]).stdout.split()

    (span,) = journal_spans(journal)
    assert traceparent.split("-")[1:3] == [span.trace_id, span.span_id]
    assert wrapper == span.span_id and span.attributes[names.WRAPPER] is True


def test_when_disabled_it_only_runs_the_command(journal):
    source = "import os; print([name for name in os.environ if 'ENDPOINT' in name]); exit(3)"
    done = run([*WRAPPER, *python(source)], env={"OTEL_SDK_DISABLED": "true"}, expect=3)
    assert (done.stdout, journal.exists()) == ("[]\n", False)


def test_a_command_that_cannot_start_ends_as_in_a_shell(tmp_path):
    missing = run([*WRAPPER, "no-such-program"], expect=127)
    assert missing.stderr.startswith("agent-otel: cannot run no-such-program: ")
    run([*WRAPPER, tmp_path], expect=126)
    assert "Missing argument" in cli("run", expect=2).stderr


def test_output_arrives_before_its_line_is_complete():
    source = "import sys; print('first'); print('name? ', end='', flush=True); print(input())"
    with started(python(source), stdin=subprocess.PIPE) as process:
        assert process.stdout.read(6) == "name? "
        process.stdin.write("ada\n")
        process.stdin.close()
        assert process.stdout.read() == "ada\n"


@posix_only
def test_stdout_and_stderr_keep_their_order_in_one_file():
    loop = "for n in $(seq 200); do echo out $n; echo err $n >&2; done"
    merged = subprocess.check_output([*WRAPPER, "sh", "-c", loop], stderr=subprocess.STDOUT)
    assert merged == subprocess.check_output(["sh", "-c", loop], stderr=subprocess.STDOUT)


@posix_only
def test_other_descriptors_are_inherited():
    done = run(["sh", "-c", '"$@" 7>&1', "sh", *WRAPPER, "sh", "-c", "echo seven >&7"])
    assert done.stdout == "seven\n"


@posix_only
def test_a_reader_that_leaves_ends_the_command_by_sigpipe():
    with started(["yes"], stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (-signal.SIGPIPE, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_a_failure():
    done = run(["sh", "-c", '"$@" >/dev/full', "sh", *WRAPPER, "echo", "lost"], expect=1)
    assert "No space left" in done.stderr


@posix_only
def test_a_background_process_neither_holds_us_up_nor_loses_its_output(tmp_path):
    os.mkfifo(tmp_path / "go")
    with started(["sh", "-c", "cat go & echo first"], cwd=tmp_path) as process:
        assert process.wait() == 0
        (tmp_path / "go").write_text("late\n")
        assert process.stdout.read() == "late\n"


@posix_only
@pytest.mark.parametrize(
    ("name", "outcome"), [("TERM", "cancelled"), ("INT", "cancelled"), ("KILL", "failed")]
)
def test_death_by_a_signal_is_recorded_and_passed_on(journal, name, outcome):
    number = getattr(signal, f"SIG{name}")
    done = run([*WRAPPER, "sh", "-c", f"kill -{name} $$"], expect=-number)

    attributes = journal_spans(journal)[0].attributes
    assert (attributes[names.EXIT_CODE], attributes[names.OUTCOME]) == (-number, outcome)
    assert done.stderr == ""


@posix_only
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_each_signal_reaches_the_command_once(send):
    with started(python(LISTENER)) as process:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            getattr(os, send)(process.pid, getattr(signal, name))
            assert process.stdout.readline() == f"{name}\n"
            wait_until_passed_on(process)
        process.send_signal(signal.SIGUSR2)
        assert (process.stdout.read(), process.wait()) == ("", 0)


def wait_until_passed_on(process):
    """Signals are passed on in order, so a duplicate would come before this one."""
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "SIGUSR1\n"


@posix_only
def test_killing_us_outright_kills_the_command():
    # The command holds stderr's pipe open for as long as it lives.
    with started(python(LISTENER), stderr=subprocess.PIPE) as process:
        process.kill()
        assert process.stderr.read() == ""


@posix_only
def test_a_signal_that_we_were_told_to_ignore_stays_ignored():
    source = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
    done = run(["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *WRAPPER, *python(source)])
    assert done.stdout == "SIG_IGN\n"


@posix_only
def test_an_interactive_command_keeps_the_terminal_with_its_ctrl_c_and_ctrl_z():
    # Stands in for a shell: it runs a job in the foreground, and continues it once it has stopped.
    shell = """
        import fcntl, os, signal, sys, termios
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if (job := os.fork()) == 0:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(0, os.getpid())
            os.execv(sys.argv[1], sys.argv[1:])
        while os.WIFSTOPPED(status := os.waitpid(job, os.WUNTRACED)[1]):
            print("stopped", flush=True)
            os.killpg(job, signal.SIGCONT)
        sys.exit(os.waitstatus_to_exitcode(status))
    """
    program = """
        import os, signal
        interrupts = []
        signal.signal(signal.SIGINT, lambda *_: (interrupts.append(1), os.write(1, b"caught")))
        print("terminals", sum(map(os.isatty, (0, 1, 2))), flush=True)
        print("got", input(), len(interrupts))
    """
    keyboard, terminal = os.openpty()
    os.set_blocking(keyboard, False)
    screen = bytearray()

    def shows(text):
        with suppress(OSError):
            screen.extend(os.read(keyboard, 4096))
        return text in screen

    with subprocess.Popen(
        [*python(shell), *WRAPPER, *python(program)],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
    ) as process:
        try:
            for text, keys in [
                (b"terminals 3", b"\x03"),
                (b"caught", b"\x1a"),
                (b"stopped", b"a\n"),
            ]:
                wait_until(lambda text=text: shows(text))
                os.write(keyboard, keys)
            wait_until(lambda: shows(b"got a 1"))
            assert process.wait() == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
