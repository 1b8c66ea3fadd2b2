"""What is particular to Windows."""

import json
import os
import subprocess
import sys

import pytest

from agent_otel.cli.running.child import batch_command_line
from agent_otel.journal import locks
from support.delivery import harness
from support.processes import cli, run

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@windows_only
@pytest.mark.parametrize(
    "word", ["R&D", "a|b", "<a>b", "a^b", 'say "x&y"', "a b\\", "", "(a);b=c,!d!"]
)
def test_an_argument_passes_through_a_batch_file_as_text(tmp_path, word):
    (tmp_path / "words.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (tmp_path / "my agent.cmd").write_text(f'@"{sys.executable}" "%~dp0words.py" %*\n')
    done = cli("run", "--", tmp_path / "my agent.cmd", word, "next", cwd=tmp_path)
    assert json.loads(done.stdout) == [word, "next"]


@windows_only
@pytest.mark.parametrize("word", ["%OS%", "100%"])
def test_the_shell_expands_no_variable_in_an_argument(word):
    """Not through a batch file, as Wine's shell expands what `%*` gives a second time."""
    words = [sys.executable, "-c", "import sys; print(sys.argv[1])", word]
    line = batch_command_line(words, os.environ["COMSPEC"])
    assert subprocess.run(line, capture_output=True, text=True).stdout == word + "\n"


@windows_only
def test_a_batch_file_is_not_given_a_line_break(tmp_path):
    (tmp_path / "agent.cmd").write_text("@echo ran\n")
    done = cli("run", "--", tmp_path / "agent.cmd", "a\necho b", expect=126)
    assert (done.stdout, "line break" in done.stderr) == ("", True)


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    run(harness(tmp_path, "turn(3000)"))
    command = [sys.executable, "-m", "agent_otel", "show", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as showing:
        showing.stdout.close()
        assert (showing.stderr.read(), showing.wait()) == (b"", 0)


def test_the_null_device_is_no_terminal():
    source = "from agent_otel.cli.terminal import is_terminal; raise SystemExit(is_terminal())"
    with open(os.devnull, "w") as null:
        assert subprocess.run([sys.executable, "-c", source], stdout=null).returncode == 0


def test_two_probes_share_a_lock_and_keep_a_holder_out(tmp_path):
    (lock := tmp_path / "lock").touch()
    probes = [locks.try_lock(lock, probe=True) for _ in range(2)]
    assert None not in probes and locks.try_lock(lock) is None
    for descriptor in probes:
        os.close(descriptor)
    with locks.Hold(lock) as taken:
        assert taken and locks.try_lock(lock, probe=True) is None


def test_the_pytest_plugin_leaves_no_journal_behind(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    harness(tmp_path, "def test_it(): turn()", "test_it.py")
    env = {"AGENT_OTEL_DIR": "", **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))}
    run([sys.executable, "-m", "pytest", "test_it.py"], env, cwd=tmp_path)
    assert list(temporary.glob("agent-otel-*")) == []
