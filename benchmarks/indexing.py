"""The time and memory of each way to read a large source, at first and after one more turn.

python -m benchmarks.indexing [--spans N] [--folder GENERATED] [--only COMMAND] [FORMAT...]
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import querying, reading
from benchmarks.tables import print_table

RULES = """
[[rule]]
name = "no slow span"
expect = "duration_ms < 1e9"

[[rule]]
name = "failed tools"
measure = "SELECT avg(failed_tool_calls) FROM turns"
max = 9
allow_empty = true
"""
READ = """
import agent_otel, sys
assert sum(len(turn.spans) for turn in agent_otel.read(sys.argv[1])) >= {spans}
"""


def rows(name, spans, source, scratch, only):
    rules = scratch / "rules.toml"
    rules.write_text(RULES, "utf-8")
    journal = source if name == "journal" else scratch / "journal"

    def one_more_turn():
        if name == "journal":
            querying.timed([sys.executable, "-c", querying.ONE_TURN], journal)
        else:
            with open(source / "run.jsonl", "a", encoding="utf-8") as file:
                file.write(json.dumps(next(reading.otlp_lines(spans + 1))) + "\n")

    commands = {
        "`audit`": [*reading.CLI, "audit"],
        "`report`": [*reading.CLI, "report"],
        "`check`": [*reading.CLI, "check", rules],
        "`read()`": [sys.executable, "-c", READ.format(spans=spans)],
    }
    for label, command in commands.items():
        if only and only not in label:
            continue
        shutil.rmtree(journal / "cache", ignore_errors=True)
        wall, cpu, peak, _ = querying.timed([*command, source], journal)
        again = None
        if label != "`read()`":
            one_more_turn()
            again, _, more, _ = querying.timed([*command, source], journal)
            peak = max(peak, more)
        yield f"{name}, {label}", wall, cpu, peak, again, again and again / wall


def main(quick=False, spans=None, folder=None, only=None, formats=("journal", "otlp")):
    spans = spans or (100_000 if quick else 1_000_000)
    found = []
    for name in formats:
        with tempfile.TemporaryDirectory() as scratch:
            source = folder or Path(scratch, "source")
            if not source.exists():
                reading.write(source, name, spans, writers=2)
            found += rows(name, spans, source, Path(scratch), only)
    header = (f"{spans:,} spans", "First, s", "CPU s", "Peak MiB", "Again, s", "Ratio")
    print_table(header, found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--spans", type=int)
    parser.add_argument("--folder", type=Path, help="where one format's data is, or is to be kept")
    parser.add_argument("--only", help="one way to read, such as report")
    parser.add_argument("formats", nargs="*", default=("journal", "otlp"))
    main(**vars(parser.parse_args()))
