"""The effective settings of one process, from `configure()` and the environment."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from agent_otel import conventions
from agent_otel.export.overrides import CONTENT_MODES, EXPORT_MODES, checked
from agent_otel.journal import folders
from agent_otel.journal.folders import Caps
from agent_otel.settings import endpoints
from agent_otel.settings import variables as parse
from agent_otel.settings.endpoints import SIDECAR, SIGNALS, Target
from agent_otel.settings.variables import Variables
from agent_otel.version import __version__

ContentMode = Literal["off", "local", "export"]

_GENAI_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_GENAI_MODES = ("no_content", "span_only", "event_only", "span_and_event")


class Limits(msgspec.Struct, frozen=True):
    attributes: int = 128
    events: int = 128
    links: int = 128
    value_length: int | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    folder: Path
    disabled: bool = False
    strict: bool = False
    propagate: bool = True
    content: ContentMode = "off"
    # Only prompts are captured, as `OTEL_LOG_USER_PROMPTS=1` asks.
    prompts_only: bool = False
    hash_user_ids: bool = False
    # Audit events are wanted, by this process's collector or by its parent's.
    audit_events: bool = False
    # The share of unremarkable turns that is exported in full. None turns retention off.
    retain: float | None = None
    sampler: str = "parentbased_always_on"
    sampler_argument: str | None = None
    limits: Limits = Limits()
    # Exception types that are control flow, each with the outcome that it stands for.
    expected: Mapping[type[BaseException], str] = {}
    secret_patterns: tuple[re.Pattern[str], ...] = ()
    scrub: Callable[[str], str] | None = None

    resource: Mapping[str, Any] = {}
    journal: bool = True
    caps: Caps = Caps()
    export: str = "background"
    exit_timeout: float = 30.0
    # By signal: the endpoints that this process knows.
    targets: Mapping[str, Target] = {}
    # By signal: where records are owed, whether this process, its parent or a sidecar sends them.
    destinations: Mapping[str, str] = {}
    # The writer id of the nearest ancestor process that ships.
    parent: str | None = None
    # The name of a setting, to the variable that it came from.
    origins: Mapping[str, str] = {}


def load(environ: Mapping[str, str] = os.environ, **overrides: object) -> Settings:
    """`overrides` are the arguments of `configure()`, and win over the environment."""
    given = checked(overrides)
    variables = Variables(environ)

    def setting(name: str, parser: Callable[[str], Any], default: Any, variable: str = "") -> Any:
        if name in given:
            return given[name]
        return variables.get(name, parser, default, variable or f"AGENT_OTEL_{name.upper()}")

    # A serverless host freezes the process when the handler returns, and no exit hook runs.
    usual_mode = "sync" if environ.get("AWS_LAMBDA_FUNCTION_NAME") else "background"
    export = setting("export", parse.one_of(*EXPORT_MODES), usual_mode)
    connection = (given.get("endpoint"), given.get("protocol"), given.get("headers"))
    own = {s: target for s in SIGNALS if (target := endpoints.load(variables, s, *connection))}
    inherited = setting("destination", endpoints.inherited, {})
    destinations = _destinations(variables, own, inherited, export)
    folder = setting("folder", os.path.expanduser, None, conventions.ENV_DIR)
    under_run = conventions.ENV_RECEIVER in environ
    logs_on = endpoints.exporters(variables, "logs") != {"none"}
    content, prompts_only = _content(variables, given.get("content"))
    return Settings(
        folder=Path(folder).absolute() if folder else folders.default_folder(),
        disabled=setting("disabled", parse.switch, False, "OTEL_SDK_DISABLED"),
        strict=setting("strict", parse.switch, False),
        propagate=setting("propagate", parse.switch, True),
        content=content,
        prompts_only=prompts_only,
        hash_user_ids=setting("hash_user_ids", parse.switch, False),
        audit_events="logs" in destinations or (under_run and logs_on),
        retain=setting("retain", parse.share, None),
        sampler=setting("sampler", str.lower, "parentbased_always_on", "OTEL_TRACES_SAMPLER"),
        sampler_argument=setting("sampler_argument", str, None, "OTEL_TRACES_SAMPLER_ARG"),
        limits=_limits(variables),
        expected=given.get("expected", {}),
        secret_patterns=given.get("secret_patterns", ()),
        scrub=given.get("scrub"),
        resource=_resource(variables, given),
        journal=setting("journal", parse.switch, True),
        caps=Caps(
            size=setting("max_size", parse.positive(parse.size), Caps().size),
            age=setting("max_age", parse.positive(parse.seconds), Caps().age),
            content_age=setting("content_max_age", parse.seconds, Caps().content_age),
        ),
        export=export,
        exit_timeout=setting("exit_timeout", parse.seconds, 30.0),
        targets=own,
        destinations=destinations,
        parent=inherited.get("by"),
        origins=variables.origins,
    )


def _destinations(
    variables: Variables, own: Mapping[str, Target], inherited: Mapping[str, str], export: str
) -> dict[str, str]:
    found = {}
    for signal in SIGNALS:
        switched_on = endpoints.exporters(variables, signal) != {"none"}
        switched_off = not switched_on and f"{signal}.exporter" in variables.origins
        if signal in own:
            found[signal] = own[signal].destination
        elif signal in inherited and not switched_off:
            found[signal] = inherited[signal]
        elif export == "sidecar" and switched_on:
            found[signal] = SIDECAR
    return found


def _content(variables: Variables, given: ContentMode | None) -> tuple[Any, bool]:
    """The content mode, and whether it covers only prompts."""
    if given:
        return given, False
    if variables.environ.get("AGENT_OTEL_CONTENT", "").strip():
        modes = parse.one_of(*CONTENT_MODES)
        return variables.get("content", modes, "off", "AGENT_OTEL_CONTENT"), False
    genai = variables.get("content", parse.one_of(*_GENAI_MODES), "no_content", _GENAI_SWITCH)
    if genai != "no_content":
        return "export", False
    if variables.get("content", parse.switch, False, "OTEL_LOG_USER_PROMPTS"):
        return "export", True
    return "off", False


def _limits(variables: Variables) -> Limits:
    def limit(name: str, default: Any, *names: str) -> Any:
        return variables.get(f"limits.{name}", parse.count, default, *names)

    return Limits(
        limit("attributes", 128, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
        limit("events", 128, "OTEL_SPAN_EVENT_COUNT_LIMIT"),
        limit("links", 128, "OTEL_SPAN_LINK_COUNT_LIMIT"),
        limit(
            "value_length",
            None,
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
        ),
    )


def _resource(variables: Variables, given: Mapping[str, Any]) -> dict[str, Any]:
    stated: dict[str, str] = variables.get("resource", parse.pairs, {}, "OTEL_RESOURCE_ATTRIBUTES")
    resource = {
        "service.name": _program_name(),
        "telemetry.sdk.name": "agent-otel",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
        **stated,
    }
    if name := variables.get("service_name", str, "", "OTEL_SERVICE_NAME"):
        resource["service.name"] = name
    resource.update(given.get("resource", {}))
    resource["service.name"] = given.get("service_name", resource["service.name"])
    return {_encodable(key): _encodable(value) for key, value in resource.items()}


def _encodable(value: Any) -> Any:
    """Variables and file names can hold bytes that are not text, which JSON cannot carry."""
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _program_name() -> str:
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", "__main__")
    if module != "__main__":
        return module.removesuffix(".__main__")
    script = Path(getattr(main, "__file__", None) or "python")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return "python" if name == "<stdin>" else name
