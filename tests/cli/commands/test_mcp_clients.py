"""The manual's lines add the server to the real Claude Code and Codex."""

import json
import os
import shlex
import sysconfig

import pytest

from support.clients import Offline, needs_clients
from support.processes import ROOT
from support.querying import supplier_run

pytestmark = needs_clients
ASK = {"sql": "SELECT steps * 1111 AS n FROM turns"}


@pytest.fixture(autouse=True)
def installed(monkeypatch, journal):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    supplier_run(journal, "faulty")


def documented(client):
    lines = (ROOT / "docs" / "query.md").read_text("utf-8").splitlines()
    return next(shlex.split(line)[1:] for line in lines if line.startswith(f"{client} mcp add"))


def test_claude_code_queries_the_journal(tmp_path):
    call = {"name": "mcp__agent-otel__query", "input": ASK}
    offline = Offline(tmp_path, {"How many": [{"tools": [call]}, {"text": "Nine."}]})
    offline.run([offline.claude_path, *documented("claude")])
    offline.run(offline.claude("How many steps?", "--allowedTools", call["name"]))
    assert "[9999]" in json.dumps(offline.requests[-1]["request"])


def test_codex_queries_the_journal(tmp_path, journal):
    call = {"name": "query", "namespace": "mcp__agent_otel", "input": ASK}
    offline = Offline(tmp_path, {"How many": [{"tools": [call]}, {"text": "Nine."}]})
    words = documented("codex")
    words.insert(words.index("--"), f"--env=AGENT_OTEL_DIR={journal}")
    offline.run([offline.codex_path, *words])
    wait_for_it = ("-c", "mcp_servers.agent-otel.required=true")
    assert "[9999]" in offline.run(offline.codex("How many steps?", *wait_for_it)).stdout
