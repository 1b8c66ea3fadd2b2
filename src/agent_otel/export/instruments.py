"""The metrics that we emit: one table, which the docs and the dashboard are checked against."""

from __future__ import annotations

from typing import Final

import msgspec

from agent_otel import conventions as names


class Instrument(msgspec.Struct, frozen=True):
    name: str
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    # A histogram's bucket bounds. An instrument with none is a counter.
    bounds: tuple[float, ...] | None = None


def _growing(first: float, factor: int, count: int) -> tuple[float, ...]:
    return tuple(round(first * factor**step, 2) for step in range(count))


# The bounds are those that the GenAI conventions advise, and reach further for a human's answer.
_CALL_SECONDS = _growing(0.01, 2, 14)
_MODEL = (names.OPERATION, names.PROVIDER, names.REQUEST_MODEL, names.RESPONSE_MODEL)
_TURN = (names.AGENT_NAME, names.TASK)

INSTRUMENTS: Final = {
    instrument.name: instrument
    for instrument in (
        Instrument(
            names.METRIC_TOKEN_USAGE,
            "{token}",
            "Input or output tokens of a model call.",
            (*_MODEL, names.TOKEN_TYPE),
            _growing(1, 4, 14),
        ),
        Instrument(
            names.METRIC_MODEL_DURATION,
            "s",
            "Duration of a model call.",
            (*_MODEL, names.ERROR_TYPE),
            _CALL_SECONDS,
        ),
        Instrument(
            names.METRIC_TIME_TO_FIRST_CHUNK,
            "s",
            "Time until a streamed reply began.",
            _MODEL,
            _CALL_SECONDS,
        ),
        Instrument(names.METRIC_COST, "{USD}", "Reported cost of model calls.", _MODEL),
        Instrument(
            names.METRIC_TOOL_DURATION,
            "s",
            "Duration of a tool call, with its permission wait.",
            (names.TOOL_NAME, names.ERROR_TYPE),
            _CALL_SECONDS,
        ),
        Instrument(
            names.METRIC_TOOL_FAILURES,
            "{call}",
            "Tool calls that failed. A denial is not a failure.",
            (names.TOOL_NAME, names.ERROR_TYPE, names.ERROR_CLASS),
        ),
        Instrument(
            names.METRIC_COVERAGE_RISKS,
            "{call}",
            "Tool calls that may have covered less than was intended.",
            (names.TOOL_NAME,),
        ),
        Instrument(
            names.METRIC_PERMISSION_WAIT,
            "s",
            "Time spent waiting for permission.",
            (names.PERMISSION_DECISION, names.PERMISSION_BY),
            _growing(0.01, 4, 11),
        ),
        Instrument(
            names.METRIC_TURN_DURATION,
            "s",
            "Duration of a turn, or of a subagent's work.",
            (names.AGENT_NAME, names.KIND, names.ERROR_TYPE),
            _growing(0.1, 2, 13),
        ),
        Instrument(
            names.METRIC_OUTCOMES,
            "{turn}",
            "Turns by outcome. A suspended turn counts when its last part ends.",
            (*_TURN, names.OUTCOME, names.UNFINISHED),
        ),
        Instrument(
            names.METRIC_STEPS,
            "{step}",
            "Model calls and tool calls of a turn, in its own process.",
            _TURN,
            _growing(1, 2, 8),
        ),
        Instrument(
            names.METRIC_SKILLS,
            "{skill}",
            "Skills injected.",
            (names.SKILL_NAME, names.SKILL_STATUS),
        ),
        Instrument(
            names.METRIC_CONTEXT_MISSING,
            "{reference}",
            "Required references that did not get into the context.",
            (names.REF,),
        ),
        Instrument(
            names.METRIC_SESSIONS,
            "{session}",
            "Sessions that a process has served. It is sent at start-up, as a canary.",
        ),
    )
}
