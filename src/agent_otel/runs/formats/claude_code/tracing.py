"""The variables that make Claude Code export spans of its own."""

from collections.abc import Mapping

SWITCHES = {"CLAUDE_CODE_ENABLE_TELEMETRY": "1", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1"}


def exports_spans(env: Mapping[str, str]) -> bool:
    switched_on = all(env.get(name, "").lower() in ("1", "true", "yes", "on") for name in SWITCHES)
    return switched_on and "otlp" in env.get("OTEL_TRACES_EXPORTER", "")
