"""Runs programs under `agent-otel run`, and reads back what that left."""

import json
import sys
import textwrap

from support.processes import cli

WRAPPER = [sys.executable, "-m", "agent_otel", "run", "--"]


def python(source):
    """A command that runs `source` and does not use agent-otel."""
    return [sys.executable, "-c", textwrap.dedent(source)]


def audit(*sources):
    return json.loads(cli("audit", "--json", *sources).stdout)


def query(sql, *sources):
    return json.loads(cli("query", "--json", sql, *sources).stdout)
