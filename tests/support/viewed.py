"""Runs for the tests of the views: portable files, and real harnesses with stated times."""

import json
import textwrap
from datetime import datetime, timedelta, timezone

from agent_otel.runs import reading
from support.processes import run, script

MARKUP = "</script><img src=x onerror=alert(1)><!--{{7*7}}[red]"
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b31m\r\n\u202egnp"
HOSTILE = MARKUP + ESCAPES

# `with timed(opener, seconds)` moves a made-up clock on, so that every duration is exact.
_CLOCK = """
import contextlib, time
now = time.time_ns() - 3600 * 10**9

@contextlib.contextmanager
def timed(opener, seconds=0):
    global now
    handle = opener.start(at=now)
    with handle.use():
        yield handle
    now += round(seconds * 1e9)
    handle.end(at=now)

def think(cost, model="m", seconds=1, **options):
    with timed(agent_trace.model(model, **options), seconds) as call:
        call.usage(100, 10, cost_usd=cost)
    return call
"""


def record(folder, source, **options):
    """Run a harness that has `timed` and `think`."""
    return run(script(folder, _CLOCK + textwrap.dedent(source)), **options)


def record_hostile(folder, **options):
    """Two turns with hostile text wherever a harness can put any."""
    source = f"""
    H = {HOSTILE!r}
    for prompt_id in ("first", H):
        about = dict(agent=H, task=H, prompt=H, success_criteria=[H], config={{H: H}})
        with timed(agent_trace.interaction(prompt_id, **about)) as turn:
            with timed(agent_trace.step(H, attributes={{H: H}})):
                with timed(agent_trace.tool(H, arguments={{H: H}}, keep=[H]), 1) as tool:
                    tool.event(H, text=H)
                    tool.fail(H, attribution=H, confidence=0.1, action=H)
                think(0.5, H)
            turn.outcome("needs_review", reason=H)
    agent_trace.review("first", "failed", reason=H)
    """
    record(folder, source, **options)


def span(span_id, parent=None, kind="tool", name=None, at=None, ms=1, status="ok", **attributes):
    """One line of a portable file. `at` and `ms` are milliseconds."""
    line = {
        "trace_id": "t",
        "span_id": str(span_id),
        "parent_span_id": None if parent is None else str(parent),
        "kind": kind,
        "name": name or f"s{span_id}",
        "status": status,
        "attributes": attributes,
    }
    if at is not None:
        start = datetime(2026, 7, 23, tzinfo=timezone.utc) + timedelta(milliseconds=at)
        line["started_at"] = start.isoformat()
        line["ended_at"] = (start + timedelta(milliseconds=ms)).isoformat()
    return line


def portable(folder, spans):
    path = folder / "run.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in spans), "utf-8")
    return path


def turn_of(folder, spans):
    (turn,) = reading.read([portable(folder, spans)]).turns
    return turn


def wide_turn(count, failing=()):
    """An agent with `count` tool calls, a millisecond each."""
    calls = (
        span(n, 0, at=n - 1, status="error" if n in failing else "ok") for n in range(1, count + 1)
    )
    return [span(0, kind="agent", at=0, ms=count), *calls]


def deep_turn(depth):
    return [span(n, n - 1 if n else None, "step", at=0, ms=10) for n in range(depth)]
