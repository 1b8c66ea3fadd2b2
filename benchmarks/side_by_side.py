"""The 16-span turn on this library, the raw SDK and five agent libraries, interleaved in one run.

A measurement counts only if the receiver decoded exactly the spans that were made.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

from benchmarks import ROOT
from benchmarks.environments import REQUIREMENTS, python_for
from benchmarks.peers import measure
from benchmarks.sink import Sink
from benchmarks.tables import print_table

OURS = "agent-otel"
PEERS = [name for name in REQUIREMENTS if name not in (OURS, "sdk")]
CPU_SPANS = (measure.WARM_UP_TURNS + measure.GROUPS * measure.TURNS_PER_GROUP) * 16
LARGE_QUEUE = {"OTEL_BSP_MAX_QUEUE_SIZE": "16384"}
DISABLED = {"OTEL_SDK_DISABLED": "true", "LANGFUSE_TRACING_ENABLED": "false"}

COLUMNS = {
    "startup_ms": "Start-up ms",
    "process_ms": "One-turn process ms",
    "peak_mib": "Peak MiB",
    "caller_us": "Caller µs",
    "total_us": "Total µs",
    "disabled_us": "Disabled µs",
    "idle_ms": "Idle ms in 6 s",
    "exit_s": "Exit s, port refused",
    "burst": "Burst %",
}
# Our figure, the figure that it is compared with and whose, and the highest ratio allowed.
TARGETS = [
    ("Start-up to first span", "startup_ms", "startup_ms", PEERS, 0.5),
    ("Start-up to first span", "startup_ms", "startup_ms", ["sdk"], 0.75),
    ("CPU on the caller's thread per span", "caller_us", "caller_us", PEERS, 0.5),
    ("Whole-process CPU per span, sidecar", "sidecar_us", "total_us", PEERS, 0.3),
    ("Whole-process CPU per span, default export", "total_us", "total_us", PEERS, 0.5),
    ("Disabled span", "disabled_us", "disabled_us", ["sdk"], 0.25),
    ("Peak memory of a one-turn process", "peak_mib", "peak_mib", PEERS, 1.0),
]


def run(python, name, what, expected=None, extra=None, then=()):
    """Take one measurement in a fresh home folder, with nothing inherited but the path."""
    with Sink() as sink, tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}
        options = {"env": {**env, **(extra or {})}, "cwd": home, "capture_output": True}
        module = "with_" + name.replace("-", "_")
        began = time.time()
        done = subprocess.run(
            [python, ROOT / "benchmarks/peers/measure.py", module, what], **options
        )
        ended = time.time()
        if done.returncode:
            raise SystemExit(f"{name} failed at {what}:\n{done.stderr.decode()}")
        if then:
            subprocess.run([python, *then], check=True, **options)
        arrived = sink.spans()
    if expected not in (None, arrived):
        raise SystemExit(f"{name}, {what}: {arrived} of {expected} spans arrived")
    lines = (line.split() for line in done.stdout.decode().splitlines())
    figures = {words[1]: float(words[2]) for words in lines if words[:1] == ["measured"]}
    return {**figures, "began": began, "ended": ended, "arrived": arrived}


def each_round(python, name):
    yield "startup_ms", run(python, name, "startup")["startup_ms"]
    whole = run(python, name, "process", 16)
    yield "process_ms", (whole["ended"] - whole["began"]) * 1e3
    yield "peak_mib", run(python, name, "memory", 16)["peak_mib"]
    cpu = run(python, name, "cpu", CPU_SPANS, None if name == OURS else LARGE_QUEUE)
    yield "caller_us", cpu["caller_us"]
    yield "total_us", cpu["total_us"]
    yield "disabled_us", run(python, name, "cpu", 0, DISABLED)["caller_us"]
    if name == OURS:
        sidecar, ship = {"AGENT_OTEL_EXPORT": "sidecar"}, ("-m", "agent_otel", "ship")
        yield "sidecar_us", run(python, name, "cpu", CPU_SPANS, sidecar, ship)["total_us"]


def once(python, name):
    yield "idle_ms", run(python, name, "idle", 16)["idle_ms"]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        refused = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"}
        stalled = run(python, name, "process", 0, refused)
    yield "exit_s", stalled["ended"] - stalled["last_statement"]
    yield "burst", round(run(python, name, "burst")["arrived"] / 1000)


def main(quick=False):
    names = [OURS, "sdk", "util-genai"] if quick else list(REQUIREMENTS)
    pythons = {name: python_for(name) for name in names}
    samples = defaultdict(list)
    for measures in [each_round] * 3 if quick else [*[each_round] * 7, once]:
        for name, python in pythons.items():
            print(f"Measuring {name}", file=sys.stderr)
            for key, value in measures(python, name):
                samples[name, key].append(value)
    median = {key: statistics.median(values) for key, values in samples.items()}

    rows = [[name, *(median.get((name, key)) for key in COLUMNS)] for name in names]
    print_table(["Library", *COLUMNS.values()], rows)
    rows = []
    for title, ours, theirs, among, limit in TARGETS:
        best, whose = min((median[name, theirs], name) for name in among if name in names)
        ratio = median[OURS, ours] / best
        met = "yes" if ratio <= limit else "no"
        rows.append([title, median[OURS, ours], best, whose, ratio, limit, met])
    print_table(["Measure", "Ours", "Theirs", "Whose", "Ratio", "Target", "Met"], rows)


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
