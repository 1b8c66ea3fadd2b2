"""Spans for what went into the model's context, and what was left out or squeezed out of it.

They hold references to things, such as a rule's id and version, never the things themselves.
"""

from agent_otel import conventions as names
from agent_otel.record import checks
from agent_otel.record.guard import contained
from agent_otel.record.scope import Answering, Scope, recording


class ContextAssembly(Answering):
    _KIND = "context"
    _NAMED = False

    # Dicts, for their order. These are kept even when disabled, so that `missing` stays right.
    _required: dict[str, None] = {}
    _included: dict[str, int | None] = {}
    _dropped: dict[str, None] = {}

    @property
    def missing(self) -> list[str]:
        """The required references that did not get in. If there are any, downgrade the answer."""
        return [ref for ref in self._required if ref not in self._included]

    @contained
    def include(
        self,
        ref: str,
        version: object = None,
        tokens: int | None = None,
        compression: object = None,
        required: bool = False,
    ) -> None:
        """Record that `ref` went into the context, and how it was compressed if it was."""
        self._place(ref, required, version, tokens, {names.REF_COMPRESSION: compression})

    @contained
    def drop(
        self,
        ref: str,
        reason: str | None = None,
        required: bool = False,
        version: object = None,
        tokens: int | None = None,
    ) -> None:
        """Record that `ref` was left out of the context, and why."""
        self._place(ref, required, version, tokens, {names.REF_REASON: reason})

    def _place(
        self, ref: str, required: bool, version: object, tokens: object, how: dict[str, object]
    ) -> None:
        dropped = names.REF_REASON in how
        if required:
            self._required[ref] = None
        if dropped:
            self._included.pop(ref, None)
            self._dropped[ref] = None
        else:
            self._dropped.pop(ref, None)
            self._included[ref] = None
        if self._is_open():
            count = checks.integer("tokens", tokens)
            if not dropped:
                self._included[ref] = count
            details = {
                names.REF: self._clean.name(ref),
                names.REF_VERSION: None if version is None else self._clean.name(version),
                names.REF_TOKENS: count,
                names.REF_REQUIRED: ref in self._required,
                **how,
            }
            event = names.EVENT_CONTEXT_DROP if dropped else names.EVENT_CONTEXT_INCLUDE
            self._event(event, details)

    def _describe(self, required: object = None) -> None:
        self._required.update(dict.fromkeys(checks.several(required)))

    def _start_disabled(self) -> None:
        self._describe(*self._arguments)

    def _ending(self) -> None:
        self._labels(names.CONTEXT_INCLUDED, self._included)
        self._labels(names.CONTEXT_DROPPED, self._dropped)
        self._labels(names.CONTEXT_MISSING, self.missing)
        if counts := [count for count in self._included.values() if count is not None]:
            self._value(names.CONTEXT_TOKENS, sum(counts))


class Compaction(Scope):
    _KIND = "compaction"
    _NAMED = False

    @recording
    def tokens(self, before: int | None = None, after: int | None = None) -> None:
        """Record the size of the context before and after it was compacted."""
        self._describe(before, after)

    def _describe(self, tokens_before: object = None, tokens_after: object = None) -> None:
        self._set(names.TOKENS_BEFORE, checks.integer("tokens_before", tokens_before))
        self._set(names.TOKENS_AFTER, checks.integer("tokens_after", tokens_after))
