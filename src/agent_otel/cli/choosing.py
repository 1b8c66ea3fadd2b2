"""Picks the one turn that a command such as `case` acts on."""

from __future__ import annotations

from agent_otel.cli.sources import InputError
from agent_otel.runs.coerce import listed
from agent_otel.runs.spans import Turn


def one_turn(turns: list[Turn], prefix: str) -> Turn:
    """`turns` are those that `prefix` selected. An id that was used again stands for its latest."""
    by_id = {turn.id: turn for turn in turns}
    # It may also be the id of a session, or of the `agent-otel run` around other turns.
    if prefix in by_id:
        return by_id[prefix]
    if not by_id:
        raise InputError(f"{prefix}: no turn in this worktree has an id that starts so.")
    if len(by_id) > 1:
        raise InputError(f"{prefix}: {len(by_id)} prompts match ({listed(list(by_id))}). Name one.")
    return turns[-1]
