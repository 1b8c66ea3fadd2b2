"""Real runs that, between them, emit everything that the files in deploy/ refer to."""

import sys

from support.processes import ROOT, run, script

_THE_REST = """
    with agent_trace.interaction(session_id="s", agent="a", task="t", risk="high") as turn:
        with agent_trace.skill("pdf"), agent_trace.subagent("reader"):
            pass
        with agent_trace.model("streaming", provider="example") as call:
            list(call.stream([{"type": "message_start", "message": {}}, {"type": "message_stop"}]))
        with agent_trace.tool("deploy"), agent_trace.permission_wait() as wait:
            wait.deny(by="user", risk="critical")
        token = turn.suspend()
    with agent_trace.interaction(resume=token) as turn:
        agent_trace.step("never_ended").start()
        turn.outcome("needs_review")
"""


def emit_everything(folder, env):
    """Three turns in three processes: two completed, and one that needs review."""
    examples = ROOT / "examples"
    run([sys.executable, examples / "coding_agent", "--yes"], env=env)
    run([sys.executable, examples / "supplier_health", "faulty"], env=env)
    run(script(folder, _THE_REST), env=env)
