"""How fast `audit`, `list` and `show` read, in CPU time of whole processes.

python -m benchmarks.reading [--spans N] [FORMAT...]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.notices import counted
from agent_otel.runs.times import iso
from benchmarks.journals import SPANS_PER_TURN, TURN_NS, turn_records, write_journal
from benchmarks.tables import print_table

PLAIN_PARSE = """
import json, pathlib, sys
for file in pathlib.Path(sys.argv[1]).glob("*.jsonl"):
    with open(file, encoding="utf-8") as lines:
        for line in lines:
            json.loads(line)
"""
CLI = [sys.executable, "-m", "agent_otel"]
FIRST_START = 1_790_000_000 * 10**9


def turns(spans):
    rng = random.Random(spans)
    for index in range(spans // SPANS_PER_TURN):
        written = turn_records(rng, FIRST_START + index * TURN_NS)
        yield index, [record for record in written if isinstance(record, records.Span)]


def otlp_lines(spans):
    """As another library writes them: without our own names."""

    def pair(key, value):
        kind = {str: "stringValue", int: "intValue", float: "doubleValue"}[type(value)]
        return {"key": key, "value": {kind: str(value) if kind == "intValue" else value}}

    for _, turn in turns(spans):
        found = [
            {
                "traceId": span.trace_id,
                "spanId": span.span_id,
                "parentSpanId": span.parent_id or "",
                "name": span.name,
                "kind": 1,
                "startTimeUnixNano": str(span.start),
                "endTimeUnixNano": str(span.end),
                "attributes": [
                    pair(key, value)
                    for key, value in span.attributes.items()
                    if not key.startswith("agent_otel.")
                ],
                "status": {"code": span.status},
            }
            for span in turn
        ]
        resource = {"attributes": [pair("service.name", "benchmark")]}
        scopes = [{"scope": {"name": "benchmark"}, "spans": found}]
        yield {"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]}


def portable_lines(spans):
    known = {name: field for field, name in names.USAGE.items()}
    known |= {names.COST: "cost_usd", names.EXIT_CODE: "exit_code", names.ERROR_TYPE: "error.type"}
    known[names.OPERATION] = names.OPERATION
    for _, turn in turns(spans):
        for span in reversed(turn):
            yield {
                "trace_id": span.trace_id,
                "span_id": span.span_id,
                "parent_span_id": span.parent_id,
                "kind": span.attributes[names.KIND].replace("interaction", "agent"),
                "name": span.name,
                "status": "error" if span.status else "ok",
                "started_at": iso(span.start),
                "ended_at": iso(span.end),
                "attributes": {known[k]: v for k, v in span.attributes.items() if k in known},
            }


def codex_lines(spans):
    yield {"type": "thread.started", "thread_id": "0199a213-81c0-7800-8aa1-bbab2a035a53"}
    for turn in range(1, spans // SPANS_PER_TURN + 1):
        yield {"type": "turn.started"}
        for step in range(SPANS_PER_TURN - 1):
            code = int((turn + step) % 20 == 0)
            command = f"/bin/bash -lc 'python -m pytest tests/test_{step}.py -q'"
            item = {"id": f"item_{step}", "type": "command_execution", "command": command}
            running = {"aggregated_output": "", "exit_code": None, "status": "in_progress"}
            yield {"type": "item.started", "item": item | running}
            status = "failed" if code else "completed"
            done = {"aggregated_output": "1 passed\n" * 20, "exit_code": code, "status": status}
            yield {"type": "item.completed", "item": item | done}
        said = {"id": "item_9", "type": "agent_message", "text": "The tests pass now."}
        yield {"type": "item.completed", "item": said}
        usage = {"input_tokens": 900 * turn, "cached_input_tokens": 0, "output_tokens": 90 * turn}
        yield {"type": "turn.completed", "usage": usage}


def claude_lines(spans):
    model = "claude-sonnet-4-5"
    for turn in range(1, spans // SPANS_PER_TURN + 1):
        session = f"{turn:036}"

        def event(kind, step, session=session, turn=turn, **fields):
            stamp = iso(FIRST_START + turn * TURN_NS + step * 10**7)
            same = {"parent_tool_use_id": None, "session_id": session, "timestamp": stamp}
            return {"type": kind, **fields, **same, "uuid": f"{turn:030}{step:06}"}

        yield event("system", 0, subtype="init", model=model, permissionMode="default")
        for step in range(4):
            call = {"type": "tool_use", "id": f"toolu_{turn}_{step}", "name": "Bash"}
            call["input"] = {"command": f"pytest tests/test_{step}.py", "description": "Test"}
            usage = {"input_tokens": 9, "cache_read_input_tokens": 4000, "output_tokens": 1}
            usage |= {"cache_creation_input_tokens": 300, "service_tier": "standard"}
            for block in ({"type": "text", "text": "Next I will run these tests."}, call):
                message = {"id": f"msg_{turn}_{step}", "type": "message", "role": "assistant"}
                message |= {"model": model, "content": [block], "stop_reason": None, "usage": usage}
                yield event("assistant", 2 * step + 1, message=message)
            output = "1 passed\n" * 20
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
            message = {"role": "user", "content": [result]}
            yield event("user", 2 * step + 2, message=message, tool_use_result={"stdout": output})
        used = {"inputTokens": 36, "outputTokens": 400, "costUSD": 0.02}
        used |= {"cacheReadInputTokens": 16000, "cacheCreationInputTokens": 1200}
        totals = {"total_cost_usd": 0.02, "modelUsage": {model: used}, "duration_ms": 90}
        yield event("result", 9, subtype="success", is_error=False, **totals)


LINES = {
    "otlp": otlp_lines,
    "portable": portable_lines,
    "codex": codex_lines,
    "claude-code": claude_lines,
}
FORMATS = ("journal", *LINES, "browsing")


def write(folder, name, spans, writers=1):
    if name == "journal":
        return write_journal(folder, spans, writers)
    folder.mkdir()
    with open(folder / "run.jsonl", "w", encoding="utf-8") as file:
        for line in LINES[name](spans):
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


def measure(command, folder, repeats):
    """The least CPU seconds of `repeats` runs, the peak memory in MiB, and the output."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "AGENT_OTEL_"))}
    results = []
    for _ in range(repeats):
        shutil.rmtree(Path(folder, "cache"), ignore_errors=True)
        with tempfile.TemporaryFile() as output:
            env = {**kept, "AGENT_OTEL_DIR": str(folder)}
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=env)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = status
            if status:
                sys.exit(f"{command} failed")
            output.seek(0)
            peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            results.append((used.ru_utime + used.ru_stime, peak, output.read(4096)))
    return min(results)


def audit_rows(name, spans, repeats):
    seconds = {}
    for size in (spans // 10, spans):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            write(folder, name, size)
            seconds[size], peak, output = measure(
                [*CLI, "audit", "--json", folder], folder, repeats
            )
            if f'"spans": {size},'.encode() not in output:
                sys.exit(f"audit did not find the {size:,} spans of the {name} file")
            plain = measure([sys.executable, "-c", PLAIN_PARSE, folder], folder, repeats)[0]
    took = f"{seconds[spans]:.2f} s / {plain:.2f} s"
    yield f"audit {name}: against json.loads ({took})", seconds[spans] / plain, 3
    yield f"audit {name}: ten times the input", seconds[spans] / seconds[spans // 10], 12
    yield f"audit {name}: peak MiB", peak, 1024


def browsing_rows(spans, repeats):
    def seconds(size, writers):
        with tempfile.TemporaryDirectory() as folder:
            write_journal(folder, size, writers)
            return {verb: measure([*CLI, verb], folder, repeats)[0] for verb in ("list", "show")}

    small = seconds(SPANS_PER_TURN, 1)
    for writers in (1, max(2, spans // 200)):
        for verb, took in seconds(spans, writers).items():
            times = f"{took:.2f} s / {small[verb]:.2f} s"
            yield (
                f"{verb}, {counted(writers, 'writer')}: against one turn ({times})",
                took / small[verb],
                2,
            )


def main(quick=False, spans=None, formats=FORMATS):
    spans = spans or (100_000 if quick else 1_000_000)
    rows = []
    for name in formats:
        rows += browsing_rows(spans, 5) if name == "browsing" else audit_rows(name, spans, 2)
    verdicts = [(*row, "met" if row[1] <= row[2] else "missed") for row in rows]
    print_table((f"Reading {spans:,} spans", "Measured", "At most", "Target"), verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--spans", type=int)
    parser.add_argument("formats", nargs="*", default=FORMATS, help=", ".join(FORMATS))
    main(**vars(parser.parse_args()))
