"""The CPU that each library adds to a real SDK call and to a LangGraph turn, and our start-up.

A traced and an untraced process take turns on one core, so that both meet the same machine.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import ROOT
from benchmarks.environments import sdk_python_for
from benchmarks.sink import Sink
from benchmarks.tables import print_table

OURS, FLOOR = "agent-otel", "empty span"
# The libraries, and the SDKs that each can trace.
LIBRARIES = {
    OURS: ("openai", "anthropic", "langgraph"),
    FLOOR: ("openai", "anthropic"),
    "util-genai": ("openai", "anthropic", "langgraph"),
    "openinference": ("openai", "anthropic", "langgraph"),
    "openllmetry": ("openai", "anthropic", "langgraph"),
    "langfuse": ("openai", "langgraph"),
    "logfire": ("openai", "anthropic"),
}
# The SDK, the workload, and the calls in a batch.
WORKLOADS = [
    *(
        (sdk, *work)
        for sdk in ("openai", "anthropic")
        for work in (("small", 12), ("large", 4), ("stream", 2))
    ),
    ("langgraph", "turn", 2),
]
BATCHES = 30
GOAL = 0.5
SETTINGS = {
    "LANGSMITH_TRACING": "false",
    "TRACELOOP_TRACE_CONTENT": "false",
    **{
        f"OPENINFERENCE_HIDE_{part}": "true"
        for part in ("INPUTS", "OUTPUTS", "LLM_INVOCATION_PARAMETERS", "LLM_TOOLS")
    },
}


class Worker:
    def __init__(self, python, library, sdk, workload, sink, home, of_peer):
        env = {"PATH": os.environ["PATH"], "HOME": home, "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}
        # Each peer has its cheapest set-up. We are on our defaults.
        env |= SETTINGS | ({"ANTHROPIC_OPEN_TELEMETRY": "false"} if of_peer else {})
        command = [python, ROOT / "benchmarks/peers/sdk_worker.py", library, sdk, workload]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=env, cwd=home, text=True, **pipes)

    def ask(self, word):
        self._process.stdin.write(f"{word}\n")
        self._process.stdin.flush()
        if not (answer := self._process.stdout.readline()):
            raise SystemExit(f"{self._process.args} failed")
        return json.loads(answer)

    def stop(self):
        self._process.communicate()


def added(python, library, sdk, workload, size):
    """Microseconds a call: the median on the calling thread, and all of the other threads'."""
    with Sink() as sink, tempfile.TemporaryDirectory() as home:
        pair = [
            Worker(python, name, sdk, workload, sink, home, library not in (OURS, FLOOR))
            for name in (library, "none")
        ]
        warm_up = sum(worker.ask("ready") for worker in pair) // 2
        times = [[worker.ask(size) for worker in pair] for _ in range(BATCHES)]
        rest = [worker.ask("flush") for worker in pair]
        for worker in pair:
            worker.stop()
        calls = BATCHES * size
        if sink.spans() < (calls + warm_up) * (6 if workload == "turn" else 1):
            raise SystemExit(f"{library}, {sdk} {workload}: only {sink.spans()} spans arrived")
    caller = statistics.median(traced - plain for traced, plain in times) / size
    return (caller + (rest[0] - rest[1]) / calls) / 1000, statistics.median(
        t[1] for t in times
    ) / size / 1000


def start_up_ms(python, rounds):
    def wall(code):
        began = time.perf_counter()
        subprocess.run([python, "-c", code], check=True, env={"PATH": os.environ["PATH"]})
        return (time.perf_counter() - began) * 1000

    line = "import agent_otel; agent_otel.instrument()"
    return statistics.median(wall(line) - wall("pass") for _ in range(rounds))


def main(quick=False, only=None):
    names = only or ([OURS, "util-genai"] if quick else list(LIBRARIES))
    pythons = {name: sdk_python_for(OURS if name == FLOOR else name) for name in names}
    figures, untraced = {}, {}
    for _ in range(1 if quick else 5):
        for sdk, workload, size in WORKLOADS:
            print(f"Measuring {sdk} {workload}", file=sys.stderr)
            for name in (name for name in names if sdk in LIBRARIES[name]):
                more, plain = added(pythons[name], name, sdk, workload, size)
                figures.setdefault((name, sdk, workload), []).append(more)
                untraced.setdefault((sdk, workload), []).append(plain)
    median = {key: statistics.median(values) for key, values in figures.items()}

    rows = []
    for sdk, workload, _ in WORKLOADS:
        each = [median.get((name, sdk, workload)) for name in names]
        peers = [median.get((name, sdk, workload)) for name in names if name not in (OURS, FLOOR)]
        ratio = each[0] / min(filter(None, peers)) if any(peers) else None
        met = ratio and ("yes" if ratio <= GOAL else "no")
        rows.append(
            [f"{sdk}, {workload}", statistics.median(untraced[sdk, workload]), *each, ratio, met]
        )
    print_table(["Added µs", "Untraced", *names, "Ratio", "Met"], rows)
    took = start_up_ms(pythons[OURS], 10 if quick else 40)
    print_table(["Measure", "ms", "At most"], [["`instrument()`, with no SDK imported", took, 10]])


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
