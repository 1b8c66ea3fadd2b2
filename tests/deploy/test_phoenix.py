"""Reads the coding agent's trace back from a real backend.

Phoenix listens for gRPC on every interface, so it runs in a network namespace, where this file
is also the script that drives it.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.backends import executable, get_json, serving
from support.collector import wait_until
from support.journals import journal_spans
from support.processes import ROOT, run

PHOENIX, needs_phoenix = executable("AGENT_OTEL_TEST_PHOENIX")
ADDRESS = "http://127.0.0.1:6006"
ENDPOINTS = {"http/protobuf": ADDRESS, "grpc": "http://127.0.0.1:4317"}


@needs_phoenix
def test_the_coding_agents_tree_comes_back_whole_over_http_and_grpc(tmp_path, journal):
    command = ["unshare", "--net", "--map-root-user", sys.executable, __file__, PHOENIX, tmp_path]
    stored = json.loads(run(command, env={"PYTHONPATH": str(ROOT / "tests")}, timeout=280).stdout)

    recorded = journal_spans(journal)
    assert len({span.trace_id for span in recorded}) == len(ENDPOINTS)
    assert sorted(
        (span["context"]["span_id"], span["parent_id"], span["name"]) for span in stored
    ) == sorted((span.span_id, span.parent_id, span.name) for span in recorded)
    failed = [span["attributes"] for span in stored if span["status_code"] == "ERROR"]
    codes = [each["process.exit.code"] for each in failed if "process.exit.code" in each]
    assert sorted(codes) == [1, 1, 127, 127]


def send_and_read_back(phoenix, folder):
    def stored():
        return get_json(f"{ADDRESS}/v1/projects/default/spans", limit=1000)["data"]

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "PHOENIX_WORKING_DIR": str(folder / "phoenix"),
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    with serving([phoenix, "serve"], f"{ADDRESS}/healthz", folder / "phoenix.log", env):
        for protocol, endpoint in ENDPOINTS.items():
            where = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
            where["OTEL_EXPORTER_OTLP_PROTOCOL"] = protocol
            run([sys.executable, ROOT / "examples" / "coding_agent", "--yes"], env=where)
        sent = journal_spans(Path(os.environ["AGENT_OTEL_DIR"]))
        wait_until(lambda: len(stored()) >= len(sent), timeout=60)
        return stored()


if __name__ == "__main__":
    json.dump(send_and_read_back(sys.argv[1], Path(sys.argv[2])), sys.stdout)
