"""The variables that point a command's exporters at our receiver, and instrument its Python."""

import os
from collections.abc import Mapping

from agent_otel import conventions as names
from agent_otel.runs.formats.registry import CLIENTS
from agent_otel.settings.endpoints import SIGNALS

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_PREFIXES = ["OTEL_EXPORTER_OTLP_", *(f"OTEL_EXPORTER_OTLP_{s.upper()}_" for s in SIGNALS)]
# Each is set only if the user has not set it.
_SWITCHES = {
    **{f"OTEL_{signal.upper()}_EXPORTER": "otlp" for signal in SIGNALS},
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",  # Some clients have no default.
    **{name: value for client in CLIENTS.values() for name, value in client.switches.items()},
}


def has_endpoint(env: Mapping[str, str]) -> bool:
    """Whether the user has named a collector. The receiver of an enclosing run is not one."""
    endpoints = {env.get(prefix + "ENDPOINT", "").strip() for prefix in _PREFIXES}
    return bool(endpoints - {"", env.get(names.ENV_RECEIVER)})


def instrumenting(env: Mapping[str, str], *, on: bool) -> dict[str, str]:
    """A copy of `env` with which any Python that has this package calls `instrument()`, or not."""
    paths = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    wanted = [_STARTUP] * on + [path for path in paths if path != _STARTUP]
    return dict(env) if wanted == paths else {**env, "PYTHONPATH": os.pathsep.join(wanted)}


def pointed_at(endpoint: str, env: Mapping[str, str]) -> dict[str, str]:
    """A copy of `env` with which a command sends all three signals to `endpoint`."""
    result = dict(env)
    for prefix in _PREFIXES:
        if result.get(prefix + "PROTOCOL", "").strip().lower() == "grpc":
            del result[prefix + "PROTOCOL"]
    result.update((name, value) for name, value in _SWITCHES.items() if not result.get(name))
    result["OTEL_EXPORTER_OTLP_ENDPOINT"] = result[names.ENV_RECEIVER] = endpoint
    # Many HTTP clients send even a loopback request to the proxy, content and all.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env):
        for name in ("no_proxy", "NO_PROXY"):
            listed = env.get(name) or env.get(name.swapcase())
            if listed != "*":
                result[name] = f"{listed},127.0.0.1" if listed else "127.0.0.1"
    return result
