"""Works out the settings of one process from `configure()`'s arguments and the environment."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent_otel import conventions as names
from agent_otel.privacy.policy import ContentPolicy
from agent_otel.settings import endpoints, paths
from agent_otel.settings import variables as parse
from agent_otel.settings.endpoints import SIDECAR, SIGNALS, Target
from agent_otel.settings.options import OPTIONS, Settings
from agent_otel.settings.variables import Variables
from agent_otel.version import __version__

_GENAI_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_GENAI_MODES = ("no_content", "span_only", "event_only", "span_and_event")


def load(environ: Mapping[str, str] = os.environ, **arguments: object) -> Settings:
    """`arguments` are those of `configure()`, and win over the environment."""
    given, variables = _checked(arguments), Variables(environ)
    stated = {
        name: variables.get(name, option.parse, None, *option.variables)
        for name, option in OPTIONS.items()
        if option.parse
    }
    connection = [given.pop(name, None) for name in ("endpoint", "protocol", "headers")]
    found = {name: value for name, value in (stated | given).items() if value is not None}
    if environ.get("AWS_LAMBDA_FUNCTION_NAME"):
        # A serverless host freezes the process when the handler returns, and no exit hook runs.
        found.setdefault("export", "sync")
    found["folder"] = found.get("folder") or paths.default_folder()
    found["content"] = replace(
        _content(variables, found.get("content")),
        keep_attributes=found.get("keep_attributes", ()),
        hash_user_ids=found.get("hash_user_ids", False),
    )
    found["resource"] = _resource(stated, given)

    inherited: dict[str, str] = variables.get(
        "destination", endpoints.inherited, {}, names.ENV_DESTINATION
    )
    targets = filter(None, (endpoints.load(variables, s, *connection) for s in SIGNALS))
    own = {to.signal: to for to in targets if not endpoints.lacks_parents_key(to, inherited)}
    chosen = {signal: endpoints.exporters(variables, signal) for signal in SIGNALS}
    destinations, credentials = _destinations(chosen, own, inherited, found.get("export"))
    logs_on = endpoints.is_on("logs", chosen["logs"])
    return Settings(
        **found,
        targets=own,
        destinations=destinations,
        credentials=credentials,
        switched_off=tuple(signal for signal in SIGNALS if chosen[signal] == {"none"}),
        parent=inherited.get("by"),
        audit_events="logs" in destinations or (names.ENV_RECEIVER in environ and logs_on),
        origins=variables.origins,
    )


def _checked(arguments: Mapping[str, object]) -> dict[str, Any]:
    """The arguments in the form that `Settings` holds. One that is None was not given."""
    checks = {name: option.check for name, option in OPTIONS.items() if option.check}
    found = {}
    for name, value in arguments.items():
        if name not in checks:
            raise TypeError(f"configure() has no argument {name!r}; it takes {', '.join(checks)}")
        if value is not None:
            try:
                found[name] = checks[name](value)
            except (TypeError, ValueError) as error:
                raise type(error)(f"configure({name}=...): {error}") from None
    return found


def _content(variables: Variables, mode: str | None) -> ContentPolicy:
    # A mistake in our own variable must not let another one switch content on.
    if mode or variables.environ.get("AGENT_OTEL_CONTENT", "").strip():
        return ContentPolicy(mode or "off")
    genai = variables.get("content", parse.one_of(*_GENAI_MODES), "no_content", _GENAI_SWITCH)
    if genai != "no_content":
        return ContentPolicy("export")
    if variables.get("content", parse.switch, False, "OTEL_LOG_USER_PROMPTS"):
        return ContentPolicy("export", prompts_only=True)
    return ContentPolicy()


def _resource(*sources: Mapping[str, Any]) -> dict[str, Any]:
    resource = {
        "service.name": _program_name(),
        "telemetry.sdk.name": "agent-otel",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
    }
    for source in sources:
        resource.update(source.get("resource") or {})
        resource["service.name"] = source.get("service_name") or resource["service.name"]
    return {_encodable(key): _encodable(value) for key, value in resource.items()}


def _destinations(
    chosen: Mapping[str, set[str]],
    own: Mapping[str, Target],
    inherited: Mapping[str, str],
    export: str | None,
) -> tuple[dict[str, str], dict[str, str]]:
    """By signal: where its records are owed, and under which credentials."""
    found, credentials = {}, {}
    for signal in SIGNALS:
        if signal in own:
            found[signal] = own[signal].destination
            credentials[signal] = SIDECAR if export == "sidecar" else own[signal].credentials()
        elif signal in inherited and chosen[signal] != {"none"}:
            found[signal] = inherited[signal]
            if key := inherited.get(f"{signal}key"):
                credentials[signal] = key
        elif export == "sidecar" and endpoints.is_on(signal, chosen[signal]):
            found[signal] = SIDECAR
    return found, credentials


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
