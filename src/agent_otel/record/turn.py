"""What the spans of one prompt share within this process."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from agent_otel import conventions as names
from agent_otel.privacy import users
from agent_otel.record import clock

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from agent_otel.record.otel.other_spans import OtherSpan
    from agent_otel.record.propagation.carriers import SpanRef
    from agent_otel.record.runtime import Recorder
    from agent_otel.semantics.calls import Call, Latest


class TurnState(msgspec.Struct, eq=False):
    recorder: Recorder
    # The host's tracer, if the host had set a provider when the turn began.
    tracer: Tracer | None = None
    # The trace reached us from another process.
    remote: bool = False
    # From `clock.steady` to the times of this turn's spans.
    offset: int = 0
    # The attributes that every span of the turn carries.
    identity: dict[str, Any] = {}
    # They changed after some spans had started.
    revised: bool = False
    # With retention on, the span whose end decides what is exported.
    owner: str | None = None
    # Per decision: the evidence seen so far, and how often it was made with nothing new.
    decisions: dict[Any, tuple[set[Any], int]] = {}
    # A tool call has given its arguments, so one that gives none may end a run of repeats.
    compares_calls: bool = False
    # The model calls that have been counted, by response id, and other libraries' open spans.
    calls: dict[Any, Call] = {}
    other_spans: dict[OtherSpan, None] = {}
    # The calls that adapters and other libraries have reported, by the tool's name.
    tool_calls: dict[Any, Latest] = {}

    def now(self) -> int:
        return clock.steady() + self.offset

    def owner_under(self, recorder: Recorder) -> str | None:
        """After a fork or a new configuration, another writer has the owner's end."""
        return self.owner if self.recorder is recorder else None

    def inherit(self, origin: SpanRef | None, *, alone: bool) -> None:
        """Take the ids of `origin`. Work that is a turn `alone` does not take those of `run`."""
        if origin is None or (alone and is_wrapper(origin)):
            self.identify()
        else:
            self.identify(origin.prompt_id, origin.session_id)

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
            identity[names.USER_HASH] = users.pseudonym(user_id, clean)
        elif _given(user_id):
            identity[names.USER_ID] = clean.name(user_id)


# While recording is disabled, a harness may still act on `decision.repeats`. This is all the
# context that takes, and it leaves OpenTelemetry's own alone.
disabled_turn: ContextVar[TurnState | None] = ContextVar("agent_otel_turn", default=None)


class DisabledTurn(msgspec.Struct, eq=False):
    """Is entered and left in place of an `Activation`."""

    turn: TurnState
    token: Any = None

    def enter(self, caller: object = None) -> None:
        self.token = disabled_turn.set(self.turn)

    def leave(self) -> None:
        try:
            disabled_turn.reset(self.token)
        except ValueError:  # It was entered in another context.
            return


def is_wrapper(origin: SpanRef) -> bool:
    """Whether it is the span of `agent-otel run`."""
    return origin.span_id == os.environ.get(names.ENV_WRAPPER)


def _given(value: object) -> bool:
    return value is not None and not (type(value) is str and not value)
