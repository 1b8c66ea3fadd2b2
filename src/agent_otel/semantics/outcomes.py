"""The completion rate: of the turns that have an outcome, the share that completed."""

from collections.abc import Sequence
from typing import Final

# The outcome of a turn that ended with no error, and whose harness stated none.
NOT_STATED: Final = "ended"
# Turns that are not over, or whose outcome nobody stated, say nothing about completion.
UNDECIDED: Final = ("running", "suspended", NOT_STATED)
# Only the failures of a harness that states no outcomes are known, and 0% would be false.
_NEVER_STATED: Final = (*UNDECIDED, "failed", "cancelled", "unfinished")


def completion(outcomes: Sequence[str]) -> tuple[int, int]:
    """How many turns completed, and out of how many."""
    if NOT_STATED in outcomes and set(outcomes).issubset(_NEVER_STATED):
        return 0, 0
    return outcomes.count("completed"), sum(outcome not in UNDECIDED for outcome in outcomes)


# The same as an aggregate, for rules and queries.
COMPLETION_RATE_SQL: Final = f"""
    CASE WHEN NOT (bool_or(outcome = '{NOT_STATED}') AND bool_and(outcome IN {_NEVER_STATED}))
    THEN count_if(outcome = 'completed') / nullif(count_if(outcome NOT IN {UNDECIDED}), 0) END"""
