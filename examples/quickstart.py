import subprocess
import sys

from agent_otel import agent_trace

with agent_trace.interaction("first-prompt") as turn:
    with agent_trace.model("my-model", provider="my-provider") as call:
        call.usage(input_tokens=1200, output_tokens=80)  # or call.record(response)
    with agent_trace.tool("python"), agent_trace.execution() as run:
        run.exited(subprocess.run([sys.executable, "--version"]).returncode)
    turn.outcome("completed")
