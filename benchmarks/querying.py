"""How long `agent-otel query` takes, beside DuckDB's own scan of the same journal files.

python -m benchmarks.querying [SPANS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.journals import write_journal
from benchmarks.tables import print_table
from support.isolation import inherited_names

GROUP_BY = "SELECT name, count(*) AS n, avg(duration_ms) AS ms FROM spans GROUP BY name"
QUERY = [sys.executable, "-m", "agent_otel", "query", "--json", GROUP_BY]
# Told the format and only the four fields that it needs, which is its fastest way.
SCAN = """
import duckdb, json, sys
files = duckdb.read_json(sys.argv[1] + "/*.jsonl", format="newline_delimited",
    columns={"type": "VARCHAR", "name": "VARCHAR", "start": "BIGINT", "end": "BIGINT"})
spans = duckdb.sql('''SELECT name, ("end" - start) / 1e6 AS duration_ms FROM files
    WHERE type = 'span' ''')
duckdb.execute("SET enable_progress_bar = false")
print(json.dumps([{"name": name, "n": n} for name, n, _ in duckdb.sql(sys.argv[2]).fetchall()]))
"""
ONE_TURN = "from agent_otel import agent_trace; agent_trace.interaction().start().end()"
REPEATS = 3


def timed(command, folder):
    """Wall and CPU seconds, the peak MiB of its largest process, and its output."""
    env = {name: os.environ[name] for name in os.environ.keys() - inherited_names()}
    # The usual cap would delete most of the largest journal.
    env |= {"AGENT_OTEL_DIR": str(folder), "AGENT_OTEL_MAX_SIZE": "100GiB"}
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        output = process.stdout.read()
        _, process.returncode, used = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{command} failed")
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return wall, used.ru_utime + used.ru_stime, peak, output


def measure(command, folder):
    *figures, output = timed(command, folder)
    return *figures, {row["name"]: row["n"] for row in json.loads(output or "[]")}


def rows(spans, writers):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_journal(folder, spans, writers)
        scan = [sys.executable, "-c", SCAN, scratch, GROUP_BY]

        def best(command):
            return min((measure(command, folder) for _ in range(REPEATS)), key=lambda m: m[0])

        def after_a_turn():
            measure([sys.executable, "-c", ONE_TURN], folder)
            return measure(QUERY, folder)

        own = best(scan)
        found = {"DuckDB's own scan": own, "first query": measure(QUERY, folder)}
        found["repeated query"] = best(QUERY)
        if any(result[3] != own[3] for result in found.values()) or sum(own[3].values()) != spans:
            sys.exit("the answers differ")
        found["query after one more turn"] = after_a_turn()
        if sum(found["query after one more turn"][3].values()) != spans + 1:
            sys.exit("the new turn is missing")
    for name, (wall, cpu, peak, _) in found.items():
        yield f"{writers:,} writers: {name}", wall, cpu, peak, wall / own[0]


def main(quick=False, spans=None):
    spans = spans or (100_000 if quick else 1_000_000)
    header = (f"A group-by over {spans:,} spans", "Seconds", "CPU seconds", "Peak MiB", "x scan")
    print_table(header, [row for writers in (2, spans // 200) for row in rows(spans, writers)])


if __name__ == "__main__":
    main(spans=int(sys.argv[1]) if sys.argv[1:] else None)
