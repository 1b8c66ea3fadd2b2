"""The agent's loop: ask the model, run the tools that it calls, and ask again."""

import json
import subprocess
import sys
from pathlib import Path

import permissions

from agent_otel import agent_trace

MAX_MODEL_CALLS = 20
HOOK = [sys.executable, str(Path(__file__).with_name("pre_tool_use.py"))]


def work(prompt, model, toolbox, approver):
    """Return the model's answer to `prompt`."""
    messages = [{"role": "user", "content": prompt}]
    failed = {}  # A tool's last call, if it failed: the next one is its retry.
    for _ in range(MAX_MODEL_CALLS):
        blocks = model.reply(messages, toolbox.schemas)
        calls = [block for block in blocks if block["type"] == "tool_use"]
        if not calls:
            return "".join(block["text"] for block in blocks if block["type"] == "text")
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call["id"],
                "content": objection_to(call) or use_tool(call, toolbox, approver, failed),
            }
            for call in calls
        ]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return f"Stopped after {MAX_MODEL_CALLS} model calls."


def objection_to(call):
    with agent_trace.hook("pre_tool_use") as hook:
        done = subprocess.run(HOOK, input=json.dumps(call), capture_output=True, text=True)
        if done.returncode == 0:
            return None
        hook.block(reason="forbidden_command")
        return done.stderr


def use_tool(call, toolbox, approver, failed):
    name, arguments = call["name"], call["input"]
    with agent_trace.tool(
        name, call_id=call["id"], arguments=arguments, keep="path", retry_of=failed.pop(name, None)
    ) as tool:
        with agent_trace.permission_wait() as wait:
            allowed, by = permissions.decide(name, arguments, approver)
            if not allowed:
                wait.deny(by=by)
                return "Permission denied."
            wait.allow(by=by)
        with agent_trace.execution() as run:
            try:
                output, succeeded = toolbox.run(name, arguments, tool, run)
            except (OSError, TypeError, ValueError) as error:
                run.fail(error)
                output, succeeded = str(error), False
        tool.result(output)
    if not succeeded:
        failed[name] = tool
    return output
