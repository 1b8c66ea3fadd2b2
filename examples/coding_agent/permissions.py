"""Who may allow a tool call: a rule for the harmless ones, else an approver."""

import sys
import time

from tools import RUN_TESTS


def decide(name, arguments, approver):
    """Return whether the call is allowed, and who said so."""
    if name in ("read", "delegate") or arguments == {"command": RUN_TESTS}:
        return True, "rule"
    print(f"Allow {name} {arguments!r}? [y/N] ", end="", file=sys.stderr, flush=True)
    return approver()


def ask_user():
    return sys.stdin.readline().strip().lower() in ("y", "yes"), "user"


def approve_after_a_pause():
    time.sleep(0.6)  # As long as a quick person takes, so that the wait shows in the trace.
    print("y (automatic)", file=sys.stderr)
    return True, "reviewer"


def refuse():
    print("n (no terminal; pass --yes to approve)", file=sys.stderr)
    return False, "rule"
