"""A small coding agent that fixes a failing test in a temporary repository.

Run `python examples/coding_agent`, then `agent-otel show`. The model is scripted unless you pass
`--anthropic MODEL`. The tools, the hook and the subagent are real processes either way.
"""

import argparse
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import models
import permissions
from loop import work
from tools import Toolbox

from agent_otel import agent_trace

PROMPT = "The tests in this repository fail. Find out why and fix the code."

parser = argparse.ArgumentParser(prog="coding_agent", description=__doc__)
parser.add_argument("--yes", action="store_true", help="approve each tool call without asking")
parser.add_argument("--anthropic", metavar="MODEL", help="call this model, with ANTHROPIC_API_KEY")
options = parser.parse_args()

if sys.stdin.isatty() and not options.yes:
    approver = permissions.ask_user
elif options.yes or not options.anthropic:
    approver = permissions.approve_after_a_pause
else:  # A real model may ask for anything, and nobody is there to look.
    approver = permissions.refuse

model = models.choose(options.anthropic, models.FIXING)
with (
    tempfile.TemporaryDirectory() as folder,
    agent_trace.interaction(
        session_id=uuid.uuid4().hex,
        user_id="demo",
        agent="coder",
        prompt=PROMPT,
        task="fix_tests",
        success_criteria="the tests pass",
        config={"model": model.name, "permission_mode": approver.__name__},
    ) as turn,
):
    shutil.copytree(Path(__file__).parent / "sample_repo", folder, dirs_exist_ok=True)
    toolbox = Toolbox(Path(folder), ["bash", "read", "edit", "delegate"], options.anthropic)
    print(work(PROMPT, model, toolbox, approver))

    # The model's word is not evidence, so the harness runs the tests itself.
    with agent_trace.evaluation("tests") as evaluation:
        passed = toolbox.tests_pass()
        evaluation.score(float(passed), label="pass" if passed else "fail")
    turn.outcome("completed" if passed else "failed")

sys.exit(0 if passed else 1)
