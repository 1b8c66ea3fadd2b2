"""The wall time of each command, on a journal of one turn and on a large one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.journals import SPANS_PER_TURN, write_journal
from benchmarks.sink import Sink
from benchmarks.tables import print_table

RULES = '[[rule]]\nname = "quick"\nexpect = "duration_ms < 60000"\n'
QUERY = "SELECT kind, count(*) FROM spans GROUP BY kind"


def commands(turn):
    """In an order that lets each find what it needs: the last ones change the journal."""
    yield "`list`", ["list"]
    yield "`show`", ["show"]
    yield "`show --html`", ["show", "--html", "turn.html"]
    yield "`audit`", ["audit"]
    yield "`report`", ["report"]
    yield "`report --html`", ["report", "--html", "report.html"]
    yield "`query`, first", ["query", QUERY]
    yield "`query`, again", ["query", QUERY]
    yield "`check`", ["check", "rules.toml"]
    yield "`case`", ["case", turn]
    yield "`mcp`, start and stop", ["mcp"]
    yield "`review`", ["review", turn, "partial"]
    yield "`run -- true`", ["run", "--", "true"]
    yield "`doctor`", ["doctor"]
    yield "`ship --local`", ["ship", "--local"]
    yield "`clean`", ["clean"]


def seconds_for(spans):
    with Sink() as sink, tempfile.TemporaryDirectory() as home:
        journal = Path(home, "journal")
        write_journal(journal, spans)
        Path(home, "rules.toml").write_text(RULES)
        env = {"PATH": os.environ["PATH"], "HOME": home, "AGENT_OTEL_DIR": str(journal)}

        def run(arguments):
            sends = arguments[0] in ("doctor", "ship")
            endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url} if sends else {}
            command = [sys.executable, "-m", "agent_otel", *arguments]
            options = {"cwd": home, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            return subprocess.check_output(command, env={**env, **endpoint}, **options)

        took = {}
        for title, arguments in commands(json.loads(run(["list", "--json"]))[0]["id"]):
            began = time.perf_counter()
            run(arguments)
            took[title] = time.perf_counter() - began
        if sink.spans() < spans:
            sys.exit(f"ship delivered {sink.spans()} of {spans} spans")
    return took


def main(quick=False):
    size = 10_000 if quick else 100_000
    small, large = seconds_for(SPANS_PER_TURN), seconds_for(size)
    rows = [[title, small[title], large[title]] for title in small]
    print_table(["Command", "One turn, s", f"{size:,} spans, s"], rows)


if __name__ == "__main__":
    main()
