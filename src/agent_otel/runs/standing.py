"""The one word that a turn is listed and counted under."""

from __future__ import annotations

from typing import Final

from agent_otel.runs.model import Turn

NOT_STATED: Final = "ended"


def turn_outcome(turn: Turn) -> str:
    """Its state while it is open, else its stated outcome, else "failed" or "ended"."""
    if turn.state != "ended":
        return turn.state
    return turn.outcome or ("failed" if turn.failed else NOT_STATED)
