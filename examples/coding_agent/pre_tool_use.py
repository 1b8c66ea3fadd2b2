"""A hook: it reads a tool call on stdin, and exits with 2 to block it.

It does not import agent_otel. Like any child process, it finds the prompt id in its environment.
"""

import json
import os
import re
import sys

command = json.load(sys.stdin)["input"].get("command", "")
if re.search(r"\b(sudo|curl|wget|git push)\b", command):
    print(f"Blocked by policy (prompt {os.environ.get('AGENT_OTEL_PROMPT_ID')}).", file=sys.stderr)
    sys.exit(2)
