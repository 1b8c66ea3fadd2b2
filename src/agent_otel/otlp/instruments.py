"""The metrics that we emit: one table, which the docs and the dashboard are checked against."""

from typing import Any, Final, NamedTuple

import msgspec

from agent_otel import conventions as names


class Instrument(NamedTuple):
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    # A histogram's bucket bounds. An instrument with none is a counter.
    bounds: tuple[float, ...] | None = None


class Stream(msgspec.Struct, omit_defaults=True):
    """The running total of one metric for one set of labels."""

    labels: dict[str, Any]
    total: float = 0.0
    buckets: list[int] = []
    low: float | None = None
    high: float | None = None
    # Trace id, span id, time and value.
    exemplar: tuple[str, str, int, float] | None = None


class Snapshot(msgspec.Struct):
    """Every stream of one writer at one moment."""

    streams: dict[str, dict[str, Stream]]
    start: int
    time: int
    delta: bool


def _growing(first: float, factor: int, count: int) -> tuple[float, ...]:
    return tuple(round(first * factor**step, 2) for step in range(count))


# The bounds are those that the GenAI conventions advise, and reach further for a human's answer.
_CALL_SECONDS = _growing(0.01, 2, 14)
_MODEL = (names.OPERATION, names.PROVIDER, names.REQUEST_MODEL, names.RESPONSE_MODEL)
_TURN = (names.AGENT_NAME, names.TASK)

_TOOL = (names.TOOL_NAME, names.ERROR_TYPE)

INSTRUMENTS: Final = {
    names.METRIC_TOKEN_USAGE: Instrument(
        "{token}",
        "Input or output tokens of a model call.",
        (*_MODEL, names.TOKEN_TYPE),
        _growing(1, 4, 14),
    ),
    names.METRIC_MODEL_DURATION: Instrument(
        "s", "Duration of a model call.", (*_MODEL, names.ERROR_TYPE), _CALL_SECONDS
    ),
    names.METRIC_TIME_TO_FIRST_CHUNK: Instrument(
        "s", "Time until a streamed reply began.", _MODEL, _CALL_SECONDS
    ),
    names.METRIC_COST: Instrument("{USD}", "Reported cost of model calls.", _MODEL),
    names.METRIC_TOOL_DURATION: Instrument(
        "s", "Duration of a tool call, with its permission wait.", _TOOL, _CALL_SECONDS
    ),
    names.METRIC_TOOL_FAILURES: Instrument(
        "{call}", "Tool calls that failed. A denial is not a failure.", (*_TOOL, names.ERROR_CLASS)
    ),
    names.METRIC_COVERAGE_RISKS: Instrument(
        "{call}", "Tool calls that may have covered less than was intended.", (names.TOOL_NAME,)
    ),
    names.METRIC_PERMISSION_WAIT: Instrument(
        "s",
        "Time spent waiting for permission.",
        (names.PERMISSION_DECISION, names.PERMISSION_BY),
        _growing(0.01, 4, 11),
    ),
    names.METRIC_TURN_DURATION: Instrument(
        "s",
        "Duration of a turn, or of a subagent's work.",
        (names.AGENT_NAME, names.KIND, names.ERROR_TYPE),
        _growing(0.1, 2, 13),
    ),
    names.METRIC_OUTCOMES: Instrument(
        "{turn}",
        "Turns by outcome. A suspended turn counts when its last part ends.",
        (*_TURN, names.OUTCOME, names.UNFINISHED),
    ),
    names.METRIC_STEPS: Instrument(
        "{step}",
        "Model calls and tool calls of a turn, in its own process.",
        _TURN,
        _growing(1, 2, 8),
    ),
    names.METRIC_SKILLS: Instrument(
        "{skill}", "Skills injected.", (names.SKILL_NAME, names.SKILL_STATUS)
    ),
    names.METRIC_CONTEXT_MISSING: Instrument(
        "{reference}", "Required references that did not get into the context.", (names.REF,)
    ),
    names.METRIC_SESSIONS: Instrument(
        "{session}", "Sessions that a process has served. It is sent at start-up, as a canary."
    ),
}
