"""The SDKs of OpenAI, Anthropic and Groq, which share one generated client.

A client's resources keep its bound `post`, so only `request` beneath that reaches the clients
that exist already.
"""

import functools
from types import ModuleType
from typing import Any

from agent_otel.integrations.patching import Patches
from agent_otel.record.kinds.requests import Request, note_retry
from agent_otel.semantics import providers

_CLIENTS = {"openai": "OpenAI", "anthropic": "Anthropic", "groq": "Groq"}
# The operation of each path that calls a model. None is the usual one.
_OPERATIONS = {
    "/chat/completions": None,
    "/openai/v1/chat/completions": None,
    "/responses": None,
    "/responses/compact": None,
    "/v1/messages": None,
    "/completions": "text_completion",
    "/embeddings": "embeddings",
    "/openai/v1/embeddings": "embeddings",
}
# By a word in the name of the client's class.
_PLATFORMS = {
    "Azure": "azure.ai.openai",
    "Bedrock": "aws.bedrock",
    "Foundry": "azure.ai.inference",
    "Vertex": "gcp.vertex_ai",
}


def install(patches: Patches, sdk: ModuleType) -> None:
    maker = sdk.__name__

    def opening(client: Any, cast_to: Any, options: Any, **_: Any) -> Request | None:
        path = options.url.partition("?")[0]
        if path not in _OPERATIONS or options.method != "post":
            return None
        url, body = client.base_url, options.json_data
        host, get = url.host, (body if type(body) is dict else {}).get
        return Request(
            get("model"),
            _provider(client.__class__, host, url.port) or maker,
            host,
            _OPERATIONS[path],
            get("messages") or get("input") or get("prompt"),
            get("system") or get("instructions"),
        )

    for name in (_CLIENTS[maker], f"Async{_CLIENTS[maker]}"):
        # The clients for the clouds derive from the base class too.
        base = next(kind for kind in getattr(sdk, name).__mro__[::-1] if "request" in vars(kind))
        patches.around(base, "request", opening)
        if hasattr(base, "_sleep_for_retry"):
            patches.around(base, "_sleep_for_retry", lambda *_, **__: note_retry())


@functools.lru_cache(maxsize=64)
def _provider(client: type, host: str, port: int | None) -> str | None:
    names = " ".join(each.__name__ for each in client.__mro__)
    platform = next((provider for word, provider in _PLATFORMS.items() if word in names), None)
    return platform or providers.at(host, port)
