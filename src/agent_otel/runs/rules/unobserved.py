"""Whether a rule reads a count that was not observed in a turn that it judges."""

import re
from typing import Final

from agent_otel.runs.observed import COUNTS
from agent_otel.runs.sql import tables
from agent_otel.runs.sql.engine import Engine, QueryError

_MARK: Final = "agent-otel: not observed: "
# How a measure counts calls in the table of spans.
_IN_SPANS: Final = {"tool_calls": r"'tool'|\btool_name\b", "model_calls": "'model'"}


def counts_in(sql: str) -> list[str]:
    words = set(re.findall(r"\w+", re.sub(r"'[^']*'|--.*", "", sql.lower())))
    return [count for count in COUNTS if count in words]


def condition(counts: list[str]) -> str:
    """True for a turn in which one of `counts` was not observed."""
    return f"list_has_any(not_observed, {counts})"


def counted_in_spans(measure: str) -> list[str]:
    if "spans" not in tables.named_in(measure) or not re.search(r"(?i)\b(count|sum)", measure):
        return []
    return [count for count, sign in _IN_SPANS.items() if re.search(sign, measure)]


def read_by(measure: str, engine: Engine) -> str | None:
    """The name of such a count, if `measure` reads one."""
    for count in counted_in_spans(measure):
        if engine.query(f"SELECT EXISTS (FROM turns WHERE {condition([count])})").rows[0][0]:
            return count
    counts = counts_in(measure) if "turns" in tables.named_in(measure) else []
    # Each such value becomes an error, which only the turns that the measure selects can raise.
    replaced = ", ".join(
        f"CASE WHEN {condition([count])} THEN error('{_MARK}{count}') ELSE {count} END AS {count}"
        for count in counts
    )
    inner = re.sub(r";\s*(--.*\s*)*$", "", measure)
    turns = f"SELECT * REPLACE ({replaced}) FROM main.turns"
    try:
        if counts:
            engine.query(f"WITH turns AS NOT MATERIALIZED ({turns}) FROM ({inner}\n)", 1)
    except QueryError as error:
        if (found := re.search(_MARK + r"(\w+)", str(error))) is None:
            raise
        return found[1]
    return None
