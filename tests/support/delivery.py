"""Harnesses and checks that the tests of delivery share."""

import contextlib
import json
import os
import subprocess
import textwrap
from collections import Counter

from support.processes import run, script

PRELUDE = """
import json, os, signal, subprocess, sys, threading, time
import msgspec
import agent_otel

def steps(count, name="work"):
    for number in range(count):
        with agent_trace.step(f"{name}-{number}"):
            pass

def turn(count=10, name="work"):
    with agent_trace.interaction():
        steps(count, name)

def report(**facts):
    print(json.dumps({**msgspec.structs.asdict(agent_trace.health()), **facts}), flush=True)

def pause():
    print("paused", flush=True)
    sys.stdin.readline()
"""


def harness(folder, source, name="harness.py"):
    """The command for a script that can use the functions of PRELUDE."""
    return script(folder, PRELUDE + textwrap.dedent(source), name)


def reported(command, env=None, **options):
    """What the harness passed to its last `report()`, with its stderr."""
    done = run(command, env, **options)
    return {**json.loads(done.stdout.splitlines()[-1]), "stderr": done.stderr}


@contextlib.contextmanager
def started(command, env=None, *, paused=True, **options):
    """A running process, once it has reached `pause()`. It is killed at the end of the block."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, **(env or {})}
    with subprocess.Popen(command, env=env, text=True, **pipes, **options) as process:
        try:
            if paused:
                assert process.stdout.readline() == "paused\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def assert_whole(spans, count):
    """`count` spans arrived, each once and each with its parent."""
    ids = Counter(span["span_id"] for span in spans)
    assert (len(ids), len(spans)) == (count, count), f"{len(spans)} arrived, {len(ids)} distinct"
    assert not orphans(spans)


def orphans(spans):
    known = {None, *(span["span_id"] for span in spans)}
    return [span for span in spans if span["parent_id"] not in known]


def unfinished(spans):
    return sorted(span["name"] for span in spans if span["attributes"].get("agent_otel.unfinished"))


def journal_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
