"""A subagent in a process of its own: `investigator.py QUESTION [MODEL]`.

Its interaction finds TRACEPARENT in the environment, and joins the tool call that started it.
"""

import sys
from pathlib import Path

import models
import permissions
from loop import work
from tools import Toolbox

from agent_otel import agent_trace

question, anthropic_model = [*sys.argv[1:], None][:2]
with agent_trace.interaction(agent="investigator", prompt=question) as turn:
    model = models.choose(anthropic_model, models.INVESTIGATING)
    print(work(question, model, Toolbox(Path.cwd(), ["read"]), permissions.refuse))
    turn.outcome("completed")
