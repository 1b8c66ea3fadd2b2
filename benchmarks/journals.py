"""Generates large journals quickly, with the records that the recorder writes.

python -m benchmarks.journals FOLDER SPANS [WRITERS]
"""

import os
import random
import sys
import time
from pathlib import Path

from agent_otel import conventions as names
from agent_otel.journal import folders, records

SPANS_PER_TURN = 10
FILE_BYTES = 4 << 20
MS = 1_000_000
TURN_NS = 1000 * MS
TOOLS = ("bash", "read_file", "edit_file", "search")


def turn_records(rng, start):
    """One turn in the order written: three model calls, and two tools that wait and run."""
    trace_id = f"{rng.getrandbits(128):032x}"
    session_id = f"session-{start // (50 * TURN_NS)}"
    identity = {
        names.PROMPT_ID: f"{rng.getrandbits(128):032x}",
        names.SESSION_ID: session_id,
        names.CONVERSATION_ID: session_id,
    }

    def opened(name, kind, parent, at, attributes):
        attributes = {names.KIND: kind, **identity, **attributes}
        span_id = f"{rng.getrandbits(64):016x}"
        parent_id = parent and parent.span_id
        return records.Start(trace_id, span_id, parent_id, name, start + at * MS, attributes)

    def closed(span, at, attributes=(), failed=False):
        attributes = {**span.attributes, **dict(attributes)}
        if failed:
            attributes |= {names.ERROR_TYPE: "exit_1", names.ERROR_CLASS: "process_exit"}
        fields = (trace_id, span.span_id, span.parent_id, span.name, span.start, attributes)
        status = records.STATUS_ERROR if failed else records.STATUS_UNSET
        return records.Span(*fields, end=start + at * MS, status=status)

    task = {names.OPERATION: "invoke_agent", names.TASK: rng.choice(("fix", "review", "explain"))}
    yield (root := opened("interaction", "interaction", None, 0, task))
    for step in range(3):
        at = 300 * step
        request = {
            names.OPERATION: "chat",
            names.PROVIDER: "anthropic",
            names.REQUEST_MODEL: "claude-sonnet-4-5",
        }
        yield (call := opened("chat claude-sonnet-4-5", "model", root, at, request))
        reply = {
            names.RESPONSE_ID: f"msg_{rng.getrandbits(64):016x}",
            names.USAGE["input_tokens"]: rng.randrange(1000, 9000),
            names.USAGE["cache_read_tokens"]: rng.randrange(1000),
            names.USAGE["output_tokens"]: rng.randrange(20, 500),
            names.COST: rng.randrange(1, 200) / 10_000,
        }
        yield closed(call, at + rng.randrange(50, 200), reply)
        if step == 2:
            break
        name, failed = rng.choice(TOOLS), rng.random() < 0.05
        about = {
            names.OPERATION: "execute_tool",
            names.TOOL_NAME: name,
            names.TOOL_CALL_ID: f"toolu_{rng.getrandbits(64):016x}",
        }
        yield (tool := opened(f"execute_tool {name}", "tool", root, at + 200, about))
        yield (wait := opened("permission_wait", "permission_wait", tool, at + 200, {}))
        allowed = {names.PERMISSION_DECISION: "allow", names.PERMISSION_BY: "rule"}
        yield closed(wait, at + 205, allowed)
        yield (execution := opened("execution", "execution", tool, at + 205, {}))
        done = at + rng.randrange(210, 300)
        yield closed(execution, done, {names.EXIT_CODE: int(failed)}, failed)
        yield closed(tool, done, failed=failed)
    yield closed(root, 900, {names.OUTCOME: "completed"})


def write_journal(folder, spans, writers=1):
    """Write `spans` spans, a turn a second up to now, as `writers` processes one after another."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(spans)
    turns = max(1, spans // SPANS_PER_TURN)
    first = time.time_ns() - turns * TURN_NS
    for index in range(writers):
        writer, sequence = f"{rng.getrandbits(64):016x}", 0
        todo = range(turns * index // writers, turns * (index + 1) // writers)
        data = bytearray()
        for turn in todo:
            start = first + turn * TURN_NS
            if not data:
                resource = {"service.name": "benchmark"}
                header = records.Header(records.FORMAT, records.VERSION, writer, start, resource)
                data += records.encode(header) + b"\n"
            data += b"".join(records.encode(record) + b"\n" for record in turn_records(rng, start))
            if len(data) > FILE_BYTES or turn == todo[-1]:
                sequence += 1
                file = folders.data_file(folder, writer, sequence)
                file.write_bytes(data)
                os.utime(file, ns=(start + 901 * MS,) * 2)
                data.clear()


if __name__ == "__main__":
    write_journal(sys.argv[1], *map(int, sys.argv[2:]))
