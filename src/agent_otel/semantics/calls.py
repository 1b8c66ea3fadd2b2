"""Whether several spans describe one model call.

A framework, an instrumentor, an SDK and the harness may each open a span for the same request.
The recorder asks here as each span ends. A reader asks about spans that no one recorder saw.
"""

from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from agent_otel.semantics.usage import Usage, total_usage

# A model call beneath one of these is that span's own work, however many model spans are above.
BOUNDARIES = frozenset({"tool", "execution"})
# The library of a span of ours that was filled from inside an SDK. Each is a request of its own.
SDK_HOOK = "sdk hook"
# A call is compared with so many of each other library's.
_MOST_BESIDE = 64


class Call(msgspec.Struct, eq=False, gc=False):
    """A model call, as one span reports it."""

    span_id: str
    usage: Usage
    # The ids of the responses that it covers.
    ids: Collection[Any]
    # The instrumentation scope of the span. None is our own.
    library: object = None
    start: int = 0
    end: int = 0
    trace_id: str = ""
    # The other libraries that have reported it since.
    also_by: tuple[object, ...] = ()
    # That span left the standard names to one that was still to come, or that we cannot see.
    exported_elsewhere: bool = False


class Latest:
    """Each library's latest calls, among which to find one that another reports from the side."""

    def __init__(self) -> None:
        self._by_library: dict[object, deque[Call]] = {}

    def note(self, call: Call) -> list[Call]:
        """The one call that `call` repeats, though neither span is beneath the other, or none."""
        own = self._by_library.get(call.library)
        if own is not None and len(self._by_library) == 1:
            own.append(call)
            return []
        twins = [
            other
            for library, calls in self._by_library.items()
            if library != call.library
            for other in calls
            if call.library not in other.also_by and _are_twins(call, other)
        ]
        if twins:
            twin = min(twins, key=lambda other: abs(other.start - call.start))
            twin.also_by += (call.library,)
            return [twin]
        if call.library not in self._by_library:
            self._by_library[call.library] = deque(maxlen=_MOST_BESIDE)
        self._by_library[call.library].append(call)
        return []


def _are_twins(call: Call, other: Call) -> bool:
    overlap = call.start <= other.end and other.start <= call.end
    # A harness may state a call's counts only after the SDK has returned them.
    stated_after = (call.library, other.library) == (None, SDK_HOOK)
    in_one_trace = call.trace_id == other.trace_id
    if call.ids and other.ids:
        return (overlap or stated_after) and _has_its_id(call, other) and _match(call, other)
    if call.usage.input_tokens is None and other.usage.input_tokens is None:
        return in_one_trace and overlap and _match(call, other)
    return (overlap or (stated_after and in_one_trace)) and _match(call, other)


def _match(call: Call, other: Call) -> bool:
    one, two = call.usage, other.usage
    same_fields = (one.input_tokens is None) == (two.input_tokens is None)
    return same_fields and one.output_tokens == two.output_tokens and _agree(one, two)


def same_calls(call: Call, nested: Collection[Call], others: Iterable[Call]) -> list[Call]:
    """The counted calls that `call` reports again: none, if it is a call of its own.

    `nested` are those above or beneath it. The `others` can be known only by a response id.
    """
    if call.library == SDK_HOOK:
        nested, others = (
            [
                other
                for other in calls
                if other.library != SDK_HOOK and SDK_HOOK not in other.also_by
            ]
            for calls in (nested, others)
        )
    same = [other for other in dict.fromkeys((*nested, *others)) if _has_its_id(call, other)]
    # A library may give a response an id of its own, so only one library's ids tell calls apart.
    alike = [
        other
        for other in nested
        if other not in same and not (call.ids and other.ids and call.library == other.library)
    ]
    if alike and _agree(call.usage, total_usage([other.usage for other in same + alike])):
        return same + alike
    return same or [other for other in alike if _agree(call.usage, other.usage)][-1:]


def _has_its_id(call: Call, other: Call) -> bool:
    if not any(response_id in other.ids for response_id in call.ids):
        return False
    # Some servers draw their ids from a thousand numbers, so one library may see an id twice.
    may_collide = call.library == other.library and len(call.ids) == len(other.ids) == 1
    return not may_collide or _agree(call.usage, other.usage)


def _agree(one: Usage, other: Usage) -> bool:
    """A stream that was cut short has the whole input and part of the output, so input decides."""
    if one.input_tokens and other.input_tokens:
        # Some instrumentors pass on an input count that leaves the cache out.
        return one.input_tokens in (other.input_tokens, _uncached(other)) or (
            other.input_tokens == _uncached(one)
        )
    return None in (one.output_tokens, other.output_tokens) or (
        one.output_tokens == other.output_tokens
    )


def _uncached(usage: Usage) -> int:
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return (usage.input_tokens or 0) - cached


def same_tool_call(name: object, call_id: object, outer_name: object, outer_id: object) -> bool:
    """Whether a tool's span directly within another's is a second account of that call."""
    if call_id is not None and outer_id:
        return call_id == outer_id
    return name is None or name == outer_name
