"""Ollama's client. The package's own functions keep bound methods, so `_request` is hooked."""

from types import ModuleType
from typing import Any

from agent_otel.integrations.patching import Patches
from agent_otel.record.kinds.requests import Request

_OPERATIONS = {
    "/api/chat": None,
    "/api/generate": "text_completion",
    "/api/embed": "embeddings",
    "/api/embeddings": "embeddings",
}


def install(patches: Patches, sdk: ModuleType) -> None:
    for client in (sdk.Client, sdk.AsyncClient):
        patches.around(client, "_request", _opening)


def _opening(client: Any, kind: Any, method: str, path: str, **given: Any) -> Request | None:
    if path not in _OPERATIONS:
        return None
    get = given["json"].get
    said = get("messages") or get("prompt")
    return Request(get("model"), "ollama", None, _OPERATIONS[path], said, get("system"))
