"""The current turn while recording is disabled.

A harness may act on `decision.repeats`, so it must get the same answers with telemetry off. This
is all the context that takes, and it leaves OpenTelemetry's own alone.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import msgspec

from agent_otel.record.turn import TurnState

current_turn: ContextVar[TurnState | None] = ContextVar("agent_otel_unrecorded_turn", default=None)


class DisabledTurn(msgspec.Struct, eq=False):
    """Is entered and left in place of an `Activation`."""

    turn: TurnState
    token: Any = None

    def enter(self, caller: object = None) -> None:
        self.token = current_turn.set(self.turn)

    def leave(self) -> None:
        try:
            current_turn.reset(self.token)
        except ValueError:  # It was entered in another context.
            return
