"""Finds the turns that were given twice: in a client's stream, and in its own telemetry."""

from agent_otel.runs.spans import Turn
from agent_otel.semantics.usage import total


def repeated(turns: list[Turn]) -> set[Turn]:
    """The turns of telemetry that a stream has too. The stream has outcomes and exit codes."""
    exported = [turn for turn in turns if turn.root.client and turn.root.session_id]
    sessions = {(turn.root.client, turn.root.session_id) for turn in exported}
    streamed = {
        sign
        for turn in turns
        if (turn.root.origin.format, turn.root.session_id) in sessions
        for sign in _signs(turn)
    }
    return {turn for turn in exported if streamed and not streamed.isdisjoint(_signs(turn))}


def _signs(turn: Turn) -> list[tuple[object, ...]]:
    """What one turn of a session has and no other: its calls' ids, and its count of input."""
    session = turn.root.session_id
    given = total(*(span.usage.input_tokens for span in turn.spans if span.usage))
    ids = [(session, span.call_id) for span in turn.spans if span.kind == "tool" and span.call_id]
    return [*ids, (session, given)] if given else [*ids]
