"""Spans for model calls, and the rule that each call's tokens are counted once."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from agent_otel import conventions as names
from agent_otel.journal.records import KIND_CLIENT
from agent_otel.record import checks
from agent_otel.record.scope import Scope, recording

_OLDER_USAGE = ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens")

# Ids of recent responses whose usage another instrumentor's span has already reported.
reported_elsewhere: deque[object] = deque(maxlen=256)


def has_usage(attributes: Mapping[str, object]) -> bool:
    return any(name in attributes for name in (*names.USAGE.values(), *_OLDER_USAGE))


class Model(Scope):
    _KIND = "model"
    _OPERATION = _TITLE = "chat"
    _SPAN_KIND = KIND_CLIENT
    _NAMED = False

    # Other instrumentors' spans that started beneath this one.
    _beneath: deque[Any] | None = None
    # A model span of ours beneath this one has counted the call.
    _counted_beneath: bool = False

    @recording
    def usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Record what the call used. Input includes cached tokens; output includes reasoning.

        A later call changes only the fields that it gives.
        """
        counts = (
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            reasoning_tokens,
        )
        for (field, name), count in zip(names.USAGE.items(), counts, strict=True):
            if count is not None:
                self._set(name, checks.integer(field, count))
        if cost_usd is not None:
            self._set(names.COST, checks.number("cost_usd", cost_usd, 0))

    def _describe(self, name: object = None, provider: object = None) -> None:
        self._title(names.REQUEST_MODEL, name)
        self._label(names.PROVIDER, provider)

    def _ending(self) -> None:
        attributes = self._record.attributes
        used = {
            field: attributes[name] for field, name in names.USAGE.items() if name in attributes
        }
        if used and (self._counted_beneath or self._is_shadowed()):
            for field in used:
                attributes[names.SHADOWED_USAGE[field]] = attributes.pop(names.USAGE[field])
        if used and isinstance(self._parent, Model):
            self._parent._counted_beneath = True
        if self._totals is not None and not self._counted_beneath:
            if names.COST in attributes:
                used["cost_usd"] = attributes[names.COST]
            self._totals.add({**used, "model_calls": 1})
        self._beneath = None

    def _is_shadowed(self) -> bool:
        for span in tuple(self._beneath or ()):
            theirs = span.attributes or {}
            # A stream's span is still open, and has its usage still to come.
            if has_usage(theirs) or (span.end_time is None and names.REQUEST_MODEL in theirs):
                return True
        response_id = self._record.attributes.get(names.RESPONSE_ID)
        return response_id is not None and response_id in tuple(reported_elsewhere)
