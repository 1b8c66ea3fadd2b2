"""Runs scripts and the command line as real processes, in the test's isolated environment."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or fork")


def skip_without_extra(output):
    """Skip the test if the product said that it needs a package, and that really is absent."""
    if needed := re.search(r"this needs the (\w+) package", output):
        pytest.importorskip(needed[1])


def script(folder, source, name="harness.py"):
    """Write `source` to a file, with `agent_trace` imported, and return the command to run it."""
    path = folder / name
    path.write_text("from agent_otel import agent_trace\n" + textwrap.dedent(source), "utf-8")
    return [sys.executable, str(path)]


def run(command, env=None, expect=0, **options):
    """Run to the end with `env` added. `expect=None` accepts any exit status."""
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, "PYTHONUTF8": "1", **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=options.pop("timeout", 120),
        **options,
    )
    skip_without_extra(done.stdout + done.stderr)
    assert expect in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def cli(*arguments, **options):
    return run([sys.executable, "-m", "agent_otel", *arguments], **options)
