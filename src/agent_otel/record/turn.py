"""What the spans of one prompt share within this process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import msgspec

from agent_otel import conventions as names

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from agent_otel.record.runtime import Recorder


class TurnState(msgspec.Struct, eq=False):
    recorder: Recorder
    # The host's tracer, if the host had set a provider when the turn began.
    tracer: Tracer | None = None
    # The trace reached us from another process.
    remote: bool = False
    # The attributes that every span of the turn carries.
    identity: dict[str, Any] = {}
    # They changed after some spans had started.
    revised: bool = False
    # With retention on, the span whose end decides what is exported.
    owner: str | None = None
    # Per decision: the evidence seen so far, and how often it was made with nothing new.
    decisions: dict[Any, tuple[set[Any], int]] = {}
    # The last tool call, and how many equal ones came right before it.
    last_call: tuple[Any, int] = (None, 0)

    def owner_under(self, recorder: Recorder) -> str | None:
        """After a fork or a new configuration, another writer has the owner's end."""
        return self.owner if self.recorder is recorder else None

    def identify(
        self, prompt_id: object = None, session_id: object = None, user_id: object = None
    ) -> None:
        clean, identity = self.recorder.clean, self.identity
        if _given(prompt_id):
            identity[names.PROMPT_ID] = clean.name(prompt_id)
        elif names.PROMPT_ID not in identity:
            identity[names.PROMPT_ID] = os.urandom(8).hex()
        if _given(session_id):
            identity[names.SESSION_ID] = identity[names.CONVERSATION_ID] = clean.name(session_id)
        if _given(user_id) and self.recorder.settings.hash_user_ids:
            import hashlib

            # Not scrubbed first: a pattern for e-mail addresses would give all users one hash.
            text = user_id if isinstance(user_id, str) else clean.name(user_id)
            identity[names.USER_HASH] = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        elif _given(user_id):
            identity[names.USER_ID] = clean.name(user_id)


def _given(value: object) -> bool:
    return value is not None and not (type(value) is str and not value)
