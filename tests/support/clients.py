"""Runs the real Claude Code and Codex against a scripted model, where only loopback exists.

    @needs_clients
    def test_claude(tmp_path):
        offline = Offline(tmp_path, {"Say hello": [{"text": "Hello.", "usage": {"output": 3}}]})
        done = offline.run(offline.claude("Say hello"), env=CLAUDE_TRACING)
        assert offline.spans and offline.requests

`run` takes any command, such as a harness that starts `offline.claude(...)` itself. The command
gets a network namespace of its own, a throw-away home, made-up keys and this test's journal, and
inherits nothing else. The model server also takes OTLP/JSON at `ENDPOINT`.

AGENT_OTEL_TEST_CLIENTS names the folder that `npm install --prefix` put both clients in.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agent_otel.otlp.json_mapping import from_json
from support.collector import FLATTEN
from support.processes import SHARED

_INSTALL = os.environ.get("AGENT_OTEL_TEST_CLIENTS")
_BIN = Path(_INSTALL or "").absolute() / "node_modules" / ".bin"
_MODEL_SERVER = SHARED / "tools" / "mock_model_server.py"
# Any port is free in a new namespace.
_PORT = 8080
ENDPOINT = f"http://127.0.0.1:{_PORT}"

OTLP = {"OTEL_EXPORTER_OTLP_ENDPOINT": ENDPOINT, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
CLAUDE_TRACING = {
    **OTLP,
    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
    "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
    "CLAUDE_CODE_PROPAGATE_TRACEPARENT": "1",
    "OTEL_TRACES_EXPORTER": "otlp",
}

_CODEX_CONFIG = f"""
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
otel.metrics_exporter = "none"

[model_providers.mock]
name = "mock"
base_url = "{ENDPOINT}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
CODEX_TRACING = (
    "-c",
    f'otel.trace_exporter.otlp-http={{endpoint="{ENDPOINT}/v1/traces", protocol="json"}}',
)

_INSIDE = """
import subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
server = subprocess.Popen([sys.executable, *sys.argv[1:6]], stdout=subprocess.PIPE)
try:
    assert server.stdout.readline(), "the model server did not start"
    sys.exit(subprocess.run(sys.argv[6:], timeout=150).returncode)
finally:
    server.terminate()
"""


def _can_run():
    return bool(
        _INSTALL
        and _MODEL_SERVER.is_file()
        and shutil.which("unshare")
        and shutil.which("ip")
        and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0
    )


needs_clients = pytest.mark.skipif(
    not _can_run(), reason="needs AGENT_OTEL_TEST_CLIENTS, ../shared, `unshare -n` and `ip`"
)


class Offline:
    claude_path = str(_BIN / "claude")
    codex_path = str(_BIN / "codex")

    def __init__(self, folder, script):
        """`script` is the model's answers, in the format that the model server describes."""
        self.home, self.work, self._out = folder / "home", folder / "work", folder / "received"
        for path in (self.home / "claude", self.home / "codex", self.work):
            path.mkdir(parents=True, exist_ok=True)
        (self.home / "codex" / "config.toml").write_text(_CODEX_CONFIG, "utf-8")
        self._script = folder / "model-script.json"
        self._script.write_text(json.dumps(script), "utf-8")

    def claude(self, prompt, *options):
        stream = ("--output-format", "stream-json", "--verbose")
        return [self.claude_path, "-p", prompt, *stream, *options]

    def codex(self, prompt, *options):
        fixed = ("--json", "--skip-git-repo-check", "-s", "workspace-write", "-m", "gpt-5.5")
        return [self.codex_path, "exec", *fixed, *options, prompt]

    def run(self, command, env=None, expect=0):
        """Run `command` in `self.work` to its end. `expect=None` accepts any exit status."""
        server = [_MODEL_SERVER, self._script, self._out, "--port", _PORT]
        done = subprocess.run(
            list(map(str, ["unshare", "-n", sys.executable, "-c", _INSIDE, *server, *command])),
            env={**self._environment(), **(env or {})},
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=180,
        )
        assert expect in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    @property
    def spans(self):
        """The spans that reached `ENDPOINT`, as `Collector.spans` gives them."""
        requests = (from_json(data, ExportTraceServiceRequest) for data in self._lines("traces"))
        return [span for request in requests for span in FLATTEN["traces"](request)]

    @property
    def requests(self):
        """The model requests, each with its `traceparent`, its `request` and the `step` given."""
        return self._lines("requests")

    def _lines(self, name):
        path = self._out / f"{name}.jsonl"
        return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []

    def _environment(self):
        kept = ("PATH", "AGENT_OTEL_DIR", "XDG_STATE_HOME")
        return {
            **{name: os.environ[name] for name in kept if name in os.environ},
            "HOME": str(self.home),
            "SHELL": "/bin/bash",
            "PYTHONUTF8": "1",
            "CODEX_HOME": str(self.home / "codex"),
            "MOCK_KEY": "made-up",
            "CLAUDE_CONFIG_DIR": str(self.home / "claude"),
            "CLAUDE_CODE_TMPDIR": str(self.home),
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ANTHROPIC_API_KEY": "made-up",
            "ANTHROPIC_BASE_URL": ENDPOINT,
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
        }
