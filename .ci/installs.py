"""Installs the project in each way that a user might, and runs every command outside the checkout.

    python .ci/installs.py OLDEST_PYTHON NEWEST_PYTHON

The git install takes the last commit. The wheel and the sdist are built from the working tree.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_OTEL = [f"opentelemetry-{part}==1.35.0" for part in ("api", "sdk", "exporter-otlp")]
RULES = '[[rule]]\nname = "quick"\nexpect = "duration_ms < 60000"\n'
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "installs", "version": "1"},
    },
}


def main(oldest, newest):
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        builder = environment(newest, scratch / "builder", "build")
        subprocess.run([builder / "python", "-m", "build", "-qqo", scratch, ROOT], check=True)
        (wheel,), (sdist,) = scratch.glob("*.whl"), scratch.glob("*.tar.gz")
        git = "git+" + ROOT.as_uri().replace("//", "//localhost", 1)  # Older pips want a host.
        cases = [
            *((oldest, source, OLDEST_OTEL) for source in (wheel.as_uri(), sdist.as_uri(), git)),
            *((newest, source, []) for source in (wheel.as_uri(), sdist.as_uri(), git)),
            (oldest, wheel.as_uri(), ["logfire"]),
            (newest, wheel.as_uri(), ["langfuse"]),
        ]
        for python, source, beside in cases:
            home = scratch / "home"
            tools = environment(python, home / "venv", f"agent-otel[mcp] @ {source}", *beside)
            subprocess.run([tools / "python", "-m", "pip", "check", "--quiet"], check=True)
            exercise(tools, home)
            print("ok:", python, source.rpartition("/")[2], *beside, flush=True)
            shutil.rmtree(home)


def environment(python, folder, *requirements):
    subprocess.run([python, "-m", "venv", folder], check=True)
    install = [folder / "bin/python", "-m", "pip", "install", "-qq", "--no-compile"]
    subprocess.run([*install, *requirements], check=True)
    return folder / "bin"


def exercise(tools, home):
    env = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "HOME": str(home)}

    def run(line, shows="", extra=None):
        options = {"cwd": home, "env": {**env, **(extra or {})}, "capture_output": True}
        done = subprocess.run(line, shell=True, text=True, timeout=120, **options)
        if done.returncode or shows not in done.stdout + done.stderr:
            raise SystemExit(f"{line}: exit {done.returncode}\n{done.stdout}{done.stderr}")

    shutil.copy(ROOT / "examples/quickstart.py", home)
    shutil.copy(ROOT / "tests/support/collector.py", home)
    (home / "rules.toml").write_text(RULES)
    (home / "deliver.py").write_text(DELIVER)
    run("python quickstart.py")
    run("agent-otel list", "first-pro")
    run("agent-otel show", "my-model")
    run("agent-otel audit --json", "1200")
    run("agent-otel report", "completed")
    run("agent-otel show --html turn.html && grep my-model turn.html")
    run("agent-otel report --html report.html && grep first-prompt report.html")
    run("agent-otel query 'SELECT sum(input_tokens) FROM spans' --json", "1200")
    run("agent-otel check rules.toml", "quick")
    run("agent-otel review first-prompt partial && agent-otel audit --json", "outcome_differs")
    run("agent-otel case first-prompt", "first-prompt")
    run(f"(echo '{json.dumps(HELLO)}'; sleep 8) | agent-otel mcp", "serverInfo")
    run("agent-otel run -- python quickstart.py")
    run("agent-otel clean && ! agent-otel show first-prompt")
    run("python deliver.py")


DELIVER = """
import os, subprocess
from collector import Collector

for protocol in ("http/protobuf", "http/json", "grpc"):
    with Collector(protocol) as collector:
        env = {**os.environ, **collector.env("traces", "logs", "metrics")}
        subprocess.run(["python", "quickstart.py"], env={**env, "AGENT_OTEL_EXPORT": "sidecar"})
        subprocess.run(["agent-otel", "ship"], env=env, check=True)
        with_other_spans = (
            "import agent_otel, opentelemetry.trace as t; agent_otel.configure(strict=True);"
            "t.get_tracer('other').start_span('other').end(); import quickstart"
        )
        subprocess.run(["python", "-c", with_other_spans], env=env, check=True)
        assert len(collector.accepted("traces")) == 9, collector.accepted("traces")
        assert collector.accepted("logs") and collector.accepted("metrics")
        subprocess.run(["agent-otel", "doctor"], env=env, check=True)
"""

if __name__ == "__main__":
    main(*sys.argv[1:])
