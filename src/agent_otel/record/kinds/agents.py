"""Spans for a whole piece of an agent's work: the interaction, and a subagent within it.

Their outcome is what the harness says came of the work. It is apart from their status, which
says only whether the code ran to its end.
"""

from __future__ import annotations

import binascii
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from opentelemetry.context import Context

from agent_otel import conventions as names
from agent_otel.record import audit_events, checks
from agent_otel.record.guard import wrong
from agent_otel.record.kinds.tools import DECISIONS, PermissionWait
from agent_otel.record.propagation import carriers, parents
from agent_otel.record.propagation.carriers import SpanRef
from agent_otel.record.scope import Answering, Scope, recording
from agent_otel.record.turn import TurnState, is_wrapper

if TYPE_CHECKING:
    from agent_otel.record.kinds.open_streams import OpenStreams
    from agent_otel.record.propagation.parents import Parentage

_NEW_TRACE, _RESUME, _DECISION = 9, 10, 11
_ABOUT = (names.AGENT_NAME, names.TASK, names.RISK)
_CARRIED_OVER = (*_ABOUT, names.USER_ID, names.USER_HASH)
_SUMMARY = (*_ABOUT, names.OUTCOME, names.ERROR_TYPE, *names.TOTALS.values())


class _Suspension(msgspec.Struct):
    """What `suspend()` hands to the harness. Users store these, so fields are only ever added."""

    carrier: dict[str, str]
    time: int
    attributes: dict[str, str]


class Agent(Scope):
    _OPERATION = "invoke_agent"

    # Model calls within it whose streams outlived their blocks. Its totals wait for them.
    _streams: OpenStreams | None = None
    _has_stated_answer: bool = False

    @recording
    def answer(self, text: object) -> None:
        """Record the answer, if content is on. Without this, the last reply of a model stands."""
        if self._recorder.captures_all and text is not None:
            self._has_stated_answer = False
            self._offer_answer(self._message("assistant", text))
            self._has_stated_answer = True

    def _message(self, role: str, said: object) -> list[dict[str, Any]]:
        text = said if isinstance(said, str) else self._clean.content(said)
        return [{"role": role, "parts": [{"type": "text", "content": text}]}]

    def _offer_answer(self, said: object) -> None:
        if self._is_open() and not self._has_stated_answer:
            self._capture(names.OUTPUT_MESSAGES, said)
            if self._automatic and isinstance(self._parent, Agent):
                self._parent._offer_answer(said)

    def _prompted(self, prompt: object) -> None:
        self._set(names.PROMPT_LENGTH, len(prompt) if isinstance(prompt, str) else None)
        self._capture(names.PROMPT_TEXT, prompt)
        if self._recorder.captures_all:
            self._capture(names.INPUT_MESSAGES, self._message("user", prompt))

    @recording
    def outcome(self, value: names.Outcome, reason: str | None = None) -> None:
        """Say what came of the work. `needs_review` and `insufficient_data` are normal results."""
        if checks.choice("outcome", value, names.OUTCOMES):
            self._record.attributes.pop(names.OUTCOME_REASON, None)
            self._label(names.OUTCOME, value)
            self._label(names.OUTCOME_REASON, reason)

    def _end(self, error: BaseException | None, at: checks.Moment | None = None) -> None:
        if self._streams is None or not self._streams.delays(self, error, at):
            super()._end(error, at)

    _left = _end

    def _ending(self) -> None:
        for name, total in zip(names.TOTALS.values(), self._totals or (), strict=False):
            if total is not None and total < 2**63:
                self._record.attributes[name] = total


class Subagent(Agent):
    _KIND = "subagent"
    _TITLE = "invoke_agent"

    def _describe(self, name: object = None) -> None:
        self._title(names.AGENT_NAME, name)


class Interaction(Agent, Answering):
    _KIND = "interaction"
    _NAMED = False

    _resumes: _Suspension | None = None
    # The wait between the two parts of a resumed turn, and the decision that ended it.
    _gap: PermissionWait | None = None
    _decision: tuple[Any, ...] = ()
    _started_by: SpanRef | None = None
    # The prompt is this interaction's own, not one that it inherited.
    _owns_prompt: bool = False
    # It runs inside another turn, in this process or another, which decides what is retained.
    _nested: bool = False

    def suspend(self) -> str:
        """Pause the turn. `interaction(resume=...)` continues it from the string, anywhere."""
        if self._record is None:
            return ""
        if self._is_open():
            self.outcome("suspended")
        attributes = self._record.attributes
        carried = {key: attributes[key] for key in _CARRIED_OVER if key in attributes}
        state = _Suspension(
            parents.leaving(self, self._ref).w3c_carrier(), self._turn.now(), carried
        )
        return msgspec.json.encode(state).hex()

    def _deciding_wait(self) -> Scope | None:
        return self._gap

    def _start_disabled(self) -> None:
        self._turn = TurnState(self._recorder)

    def _join(self, ambient: Context) -> tuple[Scope | None, SpanRef | None, TurnState]:
        parent, origin = self._find_parent(ambient)
        return parent, origin, self._begin_turn(parent, origin)

    def _find_parent(self, ambient: Context) -> Parentage:
        self._decision = self._arguments[_DECISION:]
        if token := self._arguments[_RESUME]:
            try:
                self._resumes = msgspec.json.decode(binascii.unhexlify(token), type=_Suspension)
                return None, carriers.of_w3c_carrier(self._resumes.carrier)
            except (msgspec.DecodeError, ValueError, TypeError):
                wrong("resume", "a string that suspend() returned")
        named = parents.named(self._common.get("parent"), self._recorder) if self._common else None
        scope, origin = named or parents.ambient(ambient, live_only=True)
        if not self._arguments[_NEW_TRACE]:
            return scope, origin
        if scope is not None and origin is not None:
            origin = replace(origin, session_id=scope._turn.identity.get(names.SESSION_ID))
        self._started_by = origin
        return None, None

    def _begin_turn(self, parent: Scope | None, origin: SpanRef | None) -> TurnState:
        turn = self._new_turn(origin)
        if parent is not None:
            turn.remote, turn.calls = parent._turn.remote, parent._turn.calls
            turn.offset = parent._turn.offset
            turn.identity.update(parent._turn.identity)
            turn.owner = parent._turn.owner_under(self._recorder)
        elif origin is not None and origin.prompt_id and not is_wrapper(origin):
            turn.identify(origin.prompt_id, origin.session_id)
        elif self._started_by is not None:
            turn.identify(None, self._started_by.session_id)
        inherited = None if self._started_by else turn.identity.get(names.PROMPT_ID)
        turn.identify(*self._arguments[:3])
        self._nested = inherited is not None
        self._owns_prompt = turn.identity[names.PROMPT_ID] != inherited
        return turn

    def _describe(
        self,
        prompt_id: object = None,
        session_id: object = None,
        user_id: object = None,
        agent: object = None,
        prompt: object = None,
        task: object = None,
        success_criteria: object = None,
        risk: object = None,
        config: object = None,
        *_where_it_starts: object,
    ) -> None:
        if self._is_open():
            self._turn.identify(prompt_id, session_id, user_id)
            self._turn.revised = True
        elif self._resumes is not None:
            self._carry_over(self._resumes.attributes)
        elif self._started_by is not None:
            self._link(self._started_by, {names.LINK_TYPE: "started_by"})
        self._title(names.AGENT_NAME, agent)
        if prompt is not None:
            self._prompted(prompt)
        self._label(names.TASK, task)
        self._labels(names.SUCCESS_CRITERIA, success_criteria)
        self._level(names.RISK, risk)
        self._spread(names.CONFIG_PREFIX, config, "config")

    def _carry_over(self, attributes: dict[str, Any]) -> None:
        self._set(names.RESUMED, True)
        for key in _CARRIED_OVER:
            self._label(key, attributes.get(key))
        self._title(names.AGENT_NAME, attributes.get(names.AGENT_NAME))
        for key in (names.USER_ID, names.USER_HASH):
            if key in attributes:
                self._turn.identity.setdefault(key, self._record.attributes[key])

    def _started(self) -> None:
        settings = self._recorder.settings
        self._record.nested = self._nested and self._resumes is None
        if self._resumes is not None:
            self._gap = gap = PermissionWait(
                (None,), {"parent": carriers.of_w3c_carrier(self._resumes.carrier)}
            )
            gap.start(at=self._resumes.time)
            if gap._is_open():
                gap._record.attributes.update(self._turn.identity)
                gap._set(names.RESUMED, True)
                gap._parent = self  # The turn goes on, so this end must not flush it.
                decision, by = self._decision
                if decision is not None and checks.choice("decision", decision, DECISIONS):
                    gap._decide(decision, by, None)
            gap.end(at=self._record.start)
            gap._parent = None
        elif self._owns_prompt:
            if settings.retain is not None and not self._nested:
                self._turn.owner = self._record.span_id
            if settings.audit_events:
                audit_events.emit(
                    self, names.EVENT_USER_PROMPT, (names.PROMPT_LENGTH, names.AGENT_NAME)
                )

    def _audit(self) -> None:
        is_a_turn = self._owns_prompt or self._resumes is not None
        if is_a_turn and self._record.attributes.get(names.OUTCOME) != "suspended":
            audit_events.emit(
                self, names.EVENT_TURN_SUMMARY, _SUMMARY, audit_events.result_of(self)
            )
