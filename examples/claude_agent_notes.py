"""The Claude Agent SDK keeping notes: a hook, an approved write and a denied command.

    python examples/claude_agent_notes.py
    agent-otel show

The real CLI runs in a temporary folder against a scripted model on loopback, so it needs no key.
`--real` uses your own Claude login or ANTHROPIC_API_KEY.
"""

import argparse
import asyncio
import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    ResultMessage,
)

from agent_otel.integrations.claude_agent_sdk import query

SCRIPT = [
    {"type": "tool_use", "name": "Write", "input": {"file_path": "notes.txt", "content": "Tea"}},
    {"type": "tool_use", "name": "Bash", "input": {"command": "touch done.txt"}},
    {"type": "text", "text": "I wrote the note, but was not allowed to mark it as done."},
]


class ScriptedModel(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step = sum(message["role"] == "assistant" for message in request["messages"])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(step, request["model"]):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def events(step, model):
    block = SCRIPT[step]
    if block["type"] == "text":
        start, reason = {**block, "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        start, reason = {**block, "id": f"toolu_{step}", "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    usage = {"input_tokens": 20, "cache_read_input_tokens": 9000, "output_tokens": 1}
    message = {"id": f"msg_{step}", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": {**message, "type": "message", "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reason},
        "usage": {"output_tokens": 30},
    }
    yield {"type": "message_stop"}


def scripted_environment(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "ANTHROPIC_API_KEY": "made-up",
        "CLAUDE_CONFIG_DIR": str(Path(folder, "config")),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


async def only_writes(tool, arguments, context):
    return PermissionResultAllow() if tool == "Write" else PermissionResultDeny(message="No.")


async def announce(given, call_id, context):
    print(f"Claude asks for {given['tool_name']}")
    return {}


async def main(folder, real, cli):
    options = ClaudeAgentOptions(
        cwd=folder,
        cli_path=cli,
        env={} if real else scripted_environment(folder),
        permission_mode="default",
        can_use_tool=only_writes,
        hooks={"PreToolUse": [HookMatcher(hooks=[announce])]},
    )
    async for message in query(
        prompt="Note 'Tea' in notes.txt, then touch done.txt", options=options
    ):
        if isinstance(message, ResultMessage):
            print(message.result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--real", action="store_true", help="call Anthropic in place of the script")
    parser.add_argument("--cli", help="the `claude` to run, in place of the one in the SDK")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(temporary, arguments.real, arguments.cli))
