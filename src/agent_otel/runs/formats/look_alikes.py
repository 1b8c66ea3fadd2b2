"""Other tools' files that we do not read, so that each is refused by its name."""

from collections.abc import Callable
from typing import Any, Final

from agent_otel.runs.formats.base import Format

_USE_OTLP = "Give its OpenTelemetry export instead."


def _refused(what: str, recognises: Callable[[dict[str, Any]], bool], advice: str = "") -> Format:
    return Format(f"this is {what}, which agent-otel does not read. {advice}".strip(), recognises)


def _opens(value: dict[str, Any]) -> bool:
    return value.get("type") == "system" and value.get("subtype") in ("init", "session_start")


FORMATS: Final = (
    _refused(
        "Cursor CLI's stream",
        lambda value: (
            (_opens(value) and "apiKeySource" in value and "tools" not in value)
            or (value.get("type") == "tool_call" and "tool_call" in value)
        ),
    ),
    _refused(
        "Qwen Code's stream",
        lambda value: (
            (_opens(value) and not {"qwen_code_version", "permission_mode"}.isdisjoint(value))
            or (value.get("type") == "system" and value.get("subtype") == "session_start")
        ),
        _USE_OTLP,
    ),
    _refused(
        "Amp's stream",
        lambda value: _opens(value) and str(value.get("session_id")).startswith("T-"),
    ),
    _refused("CodeBuddy's stream", lambda value: _opens(value) and "__timestamp" in value),
    _refused(
        "Gemini CLI's stream",
        lambda value: value.get("type") == "init" and "session_id" in value,
        _USE_OTLP,
    ),
    _refused(
        "LangSmith's export of runs",
        lambda value: "run_type" in value and not {"dotted_order", "trace_id"}.isdisjoint(value),
        _USE_OTLP,
    ),
)


def is_one(value: dict[str, Any]) -> bool:
    return any(each.recognises(value) for each in FORMATS)
