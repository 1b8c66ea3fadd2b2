"""The cost of each recording feature through each interface, at a small and a large size.

Each row runs in a process of its own that exports to a loopback receiver. Work that is not ours,
such as starting a process, is timed without us as well, and only the difference is given.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from opentelemetry import trace

from agent_otel import agent_trace, configure
from benchmarks import ROOT
from benchmarks.sink import Sink
from benchmarks.tables import print_table

LINE = "def handler(request): return fetch(url=request.url, retries=3)  # see notes\n"
CONTENT = {"AGENT_OTEL_CONTENT": "export"}
SIGNALS = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_LOGS_EXPORTER": "otlp"}


def block(size):
    attributes = {f"label.{n}": f"value {n}" for n in range(size)}

    def once():
        with agent_trace.step("plan", attributes=attributes):
            pass

    return once


def start_and_end(size):
    attributes = {f"label.{n}": n for n in range(size)}
    return lambda: agent_trace.step("plan", attributes=attributes).start().end()


def decorator(size):
    text = (LINE * (size // len(LINE) + 1))[:size]

    @agent_trace.tool(keep=["limit"])
    def write(path, text, limit=20):
        return text

    return lambda: write("notes.py", text)


def many_arguments(size):
    arguments = {"rows": [{"id": n, "name": f"row {n}"} for n in range(size)]}
    return lambda: agent_trace.tool("insert", arguments=arguments).start().end()


def coroutine(size):
    @agent_trace.step
    async def work():
        for _ in range(size):
            await asyncio.sleep(0)

    def once(work=work):
        steps = work().__await__()
        for _ in steps:
            pass

    return once, lambda: once(work.__wrapped__)


def generator(size):
    @agent_trace.step
    def items():
        yield from range(size)

    return lambda: sum(items()), lambda: sum(items.__wrapped__())


def tool_call(size):
    def once():
        with agent_trace.tool("bash"):
            with agent_trace.permission_wait() as wait:
                wait.allow(by="rule")
            for _ in range(size):
                with agent_trace.execution() as run:
                    run.exited(0)

    return once


def context(size):
    refs = [f"rules/{n}" for n in range(size)]

    def once():
        with agent_trace.context_assembly() as assembly:
            for ref in refs:
                assembly.include(ref, version=3, tokens=120)

    return once


def decision(size):
    evidence = [agent_trace.tool("query").start() for _ in range(size)]

    def once():
        with agent_trace.decision("next", evidence=evidence) as made:
            made.choose("retry", confidence=0.6)

    return once


def pool_task(size):
    pool = ThreadPoolExecutor(2)
    submit = ThreadPoolExecutor.submit

    def once(submit=submit):
        for future in [submit(pool, int) for _ in range(size)]:
            future.result()

    return once, lambda: once(submit.__wrapped__)


def child_process(size):
    os.environ.update({f"VARIABLE_{n}": "x" * 40 for n in range(size)})

    class Untraced(subprocess.Popen):
        __init__ = subprocess.Popen.__init__.__wrapped__

    return lambda: subprocess.Popen("true").wait(), lambda: Untraced("true").wait()


def other_librarys_span(size):
    configure()
    tracer = trace.get_tracer("library")
    attributes = {"gen_ai.request.model": "m", **{f"text.{n}": LINE for n in range(size)}}
    return lambda: tracer.start_span("chat m", attributes=attributes).end()


def carrier(size):
    entries = ",".join(f"key{n}=value" for n in range(size))
    headers = {**agent_trace.carrier(), "baggage": entries}

    def once():
        with agent_trace.step("request", parent=headers):
            agent_trace.carrier()

    return once


# Title, case, the small and the large size, and settings.
CASES = [
    ("Block, with 0 / 100 attributes", block, 0, 100, {}),
    ("`start()` and `end()`, with 0 / 100 attributes", start_and_end, 0, 100, {}),
    ("Decorated tool, 100 B / 1 MB argument", decorator, 100, 10**6, {}),
    ("The same with content on", decorator, 100, 10**6, CONTENT),
    ("Tool with 3 / 100,000 rows as arguments", many_arguments, 3, 10**5, {}),
    ("The same with content on", many_arguments, 3, 10**5, CONTENT),
    ("Decorated coroutine, 1 / 1,000 awaits", coroutine, 1, 1000, {}),
    ("Decorated generator, 1 / 1,000 items", generator, 1, 1000, {}),
    ("Tool, wait and 1 / 100 executions", tool_call, 1, 100, {}),
    ("The same with metrics and events on", tool_call, 1, 100, SIGNALS),
    ("The same with retention on", tool_call, 1, 100, {"AGENT_OTEL_RETAIN": "10%"}),
    ("Decision, 1 / 100 spans as evidence", decision, 1, 100, {}),
    ("Context assembly, 3 / 100 references", context, 3, 100, {}),
    (
        "Another library's span, the SDK's part included, 3 / 100 attributes",
        other_librarys_span,
        2,
        99,
        {},
    ),
    ("`parent=` and `carrier()`, 0 / 20 entries of baggage", carrier, 0, 20, {}),
    ("Thread pool, 1 / 100 tasks", pool_task, 1, 100, {}),
    ("Subprocess, 10 / 200 variables", child_process, 10, 200, {}),
]


def microseconds(work):
    """The caller's CPU for one call: the best of several batches of about 20 ms."""
    best, calls = float("inf"), 1
    for _ in range(12):
        began = time.thread_time()
        for _ in range(calls):
            work()
        each = max(time.thread_time() - began, 1e-7) / calls
        best, calls = min(best, each), max(1, int(0.02 / each))
    return best * 1e6


def measure(index, size):
    with agent_trace.interaction():
        case = CASES[index][1](size)
        traced, plain = case if isinstance(case, tuple) else (case, None)
        return microseconds(traced) - (microseconds(plain) if plain else 0)


def in_own_process(index, size):
    with Sink() as sink, tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}
        command = [sys.executable, "-m", "benchmarks.features", str(index), str(size)]
        output = subprocess.check_output(command, env={**env, **CASES[index][4]}, cwd=ROOT)
    return json.loads(output)


def main(quick=False):
    rows = [
        [title, in_own_process(index, small), in_own_process(index, large)]
        for index, (title, _, small, large, _) in enumerate(CASES)
    ]
    print_table(["Feature", "Small, µs", "Large, µs"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure(int(sys.argv[1]), int(sys.argv[2])))
    else:
        main()
