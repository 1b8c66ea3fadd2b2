"""Delivery at its limits: a burst, a long outage, a crowded folder, and exit with no collector.

`python -m benchmarks.limits` needs Linux, for the process's peak memory, and 1 GB of disk.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_table
from support.collector import SILENCE, Collector
from support.delivery import harness, reported
from support.isolation import inherited_names
from support.processes import cli

OUTAGE = """
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    turn(9)
    before = peak()
    for _ in range({turns} - 1):
        turn(9)
    agent_trace.flush(1)
    report(growth=peak() - before)
    """


def environment(folder, collector):
    return {**collector.env(), "AGENT_OTEL_DIR": tempfile.mkdtemp(dir=folder)}


def span_count(collector):
    requests = (request.message for request in collector.requests if request.accepted)
    scopes = (scope for r in requests for group in r.resource_spans for scope in group.scope_spans)
    return len({span.span_id for scope in scopes for span in scope.spans})


def burst(folder, spans):
    """How many of an unpaced burst arrive, with default settings and a plain exit."""
    with Collector() as collector:
        command = harness(folder, f"for _ in range({spans // 10}): turn(9)\nreport()")
        reported(command, environment(folder, collector))
    return span_count(collector)


def outage(folder, spans):
    """The growth in MiB while the collector is down, and how many spans `ship` then delivers."""
    with Collector(listening=False) as collector:
        env = environment(folder, collector)
        facts = reported(harness(folder, OUTAGE.format(turns=spans // 10)), env, timeout=900)
        collector.listen()
        cli("ship", env=env, timeout=900)
    return facts["growth"], span_count(collector)


def exit_seconds(folder, env, runs):
    """From the last statement to the end of the process."""
    command, seconds = harness(folder, "turn(15); report(at=time.time())"), []
    for _ in range(runs):
        last_statement = reported(command, env)["at"]
        seconds.append(time.time() - last_statement)
    return seconds


def exit_rows(folder, runs):
    for protocol in ("http/protobuf", "grpc"):
        with Collector(listening=False) as refusing, Collector(protocol) as silent:
            silent.respond = lambda request: SILENCE
            for name, collector, target in (("refused", refusing, 1), ("silent", silent, 3)):
                env = {**environment(folder, collector), "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
                longest = max(exit_seconds(folder, env, runs))
                yield f"Longest exit, {name}, {protocol} (s)", longest, f"at most {target}"


def crowd_rows(folder, processes):
    with Collector() as collector:
        env = environment(folder, collector)
        fork = "os.wait() if os.fork() else (turn(15), os._exit(0))"
        source = f"for _ in range({processes}): {fork}\nreport()"
        reported(harness(folder, source), env, timeout=900)
        cli("ship", env=env)
        both = (environment(folder, collector), env)
        pairs = [[exit_seconds(folder, each, 1)[0] for each in both] for _ in range(9)]
        first, later = map(statistics.median, zip(*pairs, strict=True))
    yield "Exit with a healthy collector, empty folder (s)", first, ""
    yield f"The same after {processes:,} processes (s)", later, "no slower"


def main(quick=False):
    for name in inherited_names():
        del os.environ[name]
    scale = 10 if quick else 1
    few, many = 100_000 // scale, 1_000_000 // scale
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        growth, shipped = outage(folder, many)
        rows = [
            (f"Spans that arrive, of a burst of {few:,}", f"{burst(folder, few):,}", "all"),
            (f"Growth over {many:,} spans, collector down (MiB)", growth, "under 30"),
            ("Of those, spans that `ship` delivers later", f"{shipped:,}", "all"),
            *exit_rows(folder, 1 if quick else 3),
            *crowd_rows(folder, 1000 // scale),
        ]
    print_table(("Measure", "Result", "Target"), rows)


if __name__ == "__main__":
    main()
