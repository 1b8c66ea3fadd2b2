"""Spans for what the agent decided and on what evidence, and for how its work was scored."""

from collections.abc import Iterable

from agent_otel import conventions as names
from agent_otel.record import audit_events, checks
from agent_otel.record.guard import contained
from agent_otel.record.scope import Answering, Scope, recording
from agent_otel.record.turn import TurnState, disabled_turn

_EVALUATION = (names.EVALUATION_NAME, names.EVALUATION_SCORE, names.EVALUATION_LABEL)
_MAX_REMEMBERED = 4096


class Decision(Answering):
    _KIND = "decision"

    _name: str | None = None
    _evidence: frozenset[object] = frozenset()
    _repeats: int = 0
    _chosen: bool = False

    @property
    def repeats(self) -> int:
        """How often this turn has already made this decision with no new evidence since.

        Before `choose` it counts decisions of this name, and after it those with the same choice.
        """
        return self._repeats

    @contained
    def choose(
        self,
        value: object,
        confidence: float | None = None,
        dropped: Iterable[object] | None = None,
    ) -> None:
        """Record the choice, the `confidence` in it from 0 to 1, and what it left out."""
        if self._turn is not None and not self._chosen:
            self._chosen = True
            self._count((self._name, self._recorder.clean.name(value)))
        if self._is_open():
            self._value(names.DECISION_CHOICE, value)
            self._set(names.DECISION_CONFIDENCE, checks.number("confidence", confidence, 0, 1))
            self._labels(names.DECISION_DROPPED, dropped)

    def _describe(self, name: object = None, evidence: object = None) -> None:
        self._title(names.NAME, name)
        self._name = self._record.attributes.get(names.NAME)
        ids = [self._refer("evidence", item) for item in checks.several(evidence)]
        known = self._record.attributes.get(names.DECISION_EVIDENCE, [])
        self._labels(names.DECISION_EVIDENCE, [*known, *filter(None, ids)])
        self._evidence |= frozenset(filter(None, ids))
        if not self._is_open():
            self._count((self._name,))
        elif ids:
            self._count((self._name,), again=True)

    def _start_disabled(self) -> None:
        parent = self._common.get("parent")
        turn = parent._turn if isinstance(parent, Scope) else None
        self._turn = turn or disabled_turn.get() or TurnState(self._recorder)
        name, evidence = self._arguments
        self._name = self._recorder.clean.name(name)
        # Disabled spans have no ids, so each handle stands for itself.
        self._evidence = frozenset(checks.several(evidence))
        self._count((self._name,))

    def _count(self, key: object, *, again: bool = False) -> None:
        """Count this decision against earlier ones. `again` counts it anew for late evidence."""
        decisions = self._turn.decisions
        if len(decisions) >= _MAX_REMEMBERED and key not in decisions:
            del decisions[next(iter(decisions))]
        seen, repeats = decisions.get(key, (set(), -1))
        self._repeats = repeats + (not again) if self._evidence <= seen else 0
        seen |= self._evidence
        decisions[key] = (seen, self._repeats)

    def _ending(self) -> None:
        self._set(names.DECISION_REPEATS, self._repeats)


class Evaluation(Scope):
    _KIND = "evaluation"

    @recording
    def score(self, value: float | None = None, label: str | None = None) -> None:
        """Record the score, and a `label` such as `pass` or `fail`."""
        self._set(names.EVALUATION_SCORE, checks.number("value", value))
        self._label(names.EVALUATION_LABEL, label)

    def _describe(self, name: object = None) -> None:
        self._title(names.EVALUATION_NAME, name)

    def _audit(self) -> None:
        audit_events.emit(self, names.EVENT_EVALUATION, (*_EVALUATION, names.ERROR_TYPE))
