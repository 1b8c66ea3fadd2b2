import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agent_otel import conventions as names
from support.journals import journal_spans, journal_text
from support.processes import ROOT, posix_only, run
from support.wrapped import audit

AGENT = [sys.executable, ROOT / "examples" / "coding_agent"]
FIX = {"path": "prices.py", "old": "* percent", "new": "* percent / 100"}


def of_kind(spans, kind):
    return [span for span in spans if span.attributes[names.KIND] == kind]


@contextmanager
def provider(*calls):
    """A Messages API that asks for each tool call in turn. Gives its variables and requests."""
    pytest.importorskip("anthropic")
    requests = []

    class Messages(BaseHTTPRequestHandler):
        def do_POST(self):
            block = {"type": "text", "text": "Done."}
            if len(requests) < len(calls):
                name, arguments = calls[len(requests)]
                block = {"type": "tool_use", "id": f"t{len(requests)}", "name": name}
                block["input"] = arguments
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = {"id": f"m{len(requests)}", "type": "message", "role": "assistant"}
            reply |= {"content": [block], "usage": {"input_tokens": 100, "output_tokens": 10}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), Messages) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up"}, requests
        finally:
            server.shutdown()


def test_the_quick_start_records_one_turn():
    run([sys.executable, ROOT / "examples" / "quickstart.py"])
    assert audit()["kinds"] == {"interaction": 1, "model": 1, "tool": 1, "execution": 1}


@posix_only
def test_it_fails_twice_delegates_and_completes_without_using_a_key_that_it_finds(journal):
    with provider() as (env, requests):
        run(AGENT, env=env, stdin=subprocess.DEVNULL)
    assert requests == []

    facts = audit()
    assert (facts["traces"], facts["outcomes"]) == (1, {"completed": 1})
    assert (facts["exit_codes"], facts["retries"]) == ([127, 1], 2)
    spans = journal_spans(journal)
    by_id = {span.span_id: span for span in spans}
    _, investigator = of_kind(spans, "interaction")
    execution = by_id[investigator.parent_id]
    assert (execution.name, by_id[execution.parent_id].name) == (
        "execution",
        "execute_tool delegate",
    )
    assert investigator.remote_parent
    first_wait = of_kind(spans, "permission_wait")[0]
    assert first_wait.end - first_wait.start > 0.5e9
    assert "percent" not in journal_text(journal)


@posix_only
def test_at_a_terminal_the_user_decides(journal):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\nn\n")
    run(AGENT, stdin=terminal, expect=1)
    os.close(keyboard)
    os.close(terminal)

    waits = [span.attributes for span in of_kind(journal_spans(journal), "permission_wait")]
    answers = [w[names.PERMISSION_DECISION] for w in waits if w[names.PERMISSION_BY] == "user"]
    assert answers == ["allow", "deny"]
    assert audit()["outcomes"] == {"failed": 1}


def test_the_flag_calls_the_provider_and_the_hook_knows_the_prompt_id(journal):
    calls = [("bash", {"command": "echo sudo"}), ("read", {"path": "../outside"}), ("edit", FIX)]
    with provider(*calls) as (env, requests):
        run([*AGENT, "--yes", "--anthropic", "some-model"], env=env)

    blocked, refused, edited = (each["messages"][-1]["content"][0] for each in requests[1:])
    assert journal_spans(journal)[0].attributes[names.PROMPT_ID] in blocked["content"]
    assert "outside the repository" in refused["content"]
    assert edited == {"type": "tool_result", "tool_use_id": "t2", "content": "Edited."}
    facts = audit()
    assert (facts["outcomes"], facts["usage"]["input_tokens"]) == ({"completed": 1}, 400)


def test_a_real_model_gets_no_approval_when_nobody_is_there():
    with provider(("edit", FIX)) as (env, _):
        run([*AGENT, "--anthropic", "some-model"], env=env, stdin=subprocess.DEVNULL, expect=1)
    assert audit()["denied_tool_calls"] == 1
