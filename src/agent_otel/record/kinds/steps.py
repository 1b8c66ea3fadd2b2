"""Spans that name a stretch of the harness's work: steps, handoffs and skills."""

from agent_otel import conventions as names
from agent_otel.journal.records import STATUS_ERROR
from agent_otel.record.scope import Scope


class Step(Scope):
    _KIND = "step"

    def _describe(self, name: object = None) -> None:
        self._title(names.NAME, name)


class Handoff(Scope):
    _KIND = "handoff"

    def _describe(self, to: object = None) -> None:
        self._title(names.HANDOFF_TARGET, to)


class Skill(Scope):
    _KIND = "skill"

    def _describe(self, name: object = None, status: object = None) -> None:
        self._title(names.SKILL_NAME, name)
        self._label(names.SKILL_STATUS, status)

    def _ending(self) -> None:
        attributes = self._record.attributes
        if self._record.status == STATUS_ERROR:
            attributes.setdefault(names.SKILL_STATUS, "failed")
        elif names.UNFINISHED not in attributes and names.ENDED_BY not in attributes:
            attributes.setdefault(names.SKILL_STATUS, "loaded")
