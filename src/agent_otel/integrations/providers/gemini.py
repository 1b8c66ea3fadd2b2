"""Google's `google-genai`.

`generate_content` may call the model several times, to run the functions that it was given, so
the methods beneath it are hooked.
"""

import functools
from types import ModuleType
from typing import Any

from agent_otel.integrations.patching import Patches
from agent_otel.record.kinds.requests import Request
from agent_otel.record.usage.response import fields


def install(patches: Patches, sdk: ModuleType) -> None:
    for models in (sdk.models.Models, sdk.models.AsyncModels):
        patches.around(models, "_generate_content", _generate)
        patches.around(models, "_generate_content_stream", _generate)
        patches.around(models, "embed_content", _embed)

    @functools.cache
    def hook(interactions: type) -> None:
        patches.around(interactions, "create", _interact)

    # Its classes for the Interactions API are imported on first use.
    for client in (sdk.client.Client, sdk.client.AsyncClient):
        if isinstance(original := vars(client).get("interactions"), property):

            def interactions(self: Any, original: property = original) -> Any:
                resource = original.__get__(self)
                if patches.on and hasattr(resource, "create"):
                    hook(type(resource))  # type: ignore[arg-type]
                return resource

            patches.set(client, "interactions", property(interactions, doc=original.__doc__))


def _generate(models: Any, *, model: Any, contents: Any, config: Any = None, **_: Any) -> Request:
    instructions = fields(config)("system_instruction")
    return Request(model, _provider(models), None, "generate_content", contents, instructions)


def _embed(models: Any, *, model: Any = None, **_: Any) -> Request:
    return Request(model, _provider(models), None, "embeddings")


def _interact(resource: Any, **body: Any) -> Request:
    get = fields(body.get("request") or body)
    model = get("model") or get("agent")
    return Request(model, _provider(resource), None, None, get("input"), get("system_instruction"))


def _provider(resource: Any) -> str:
    on_vertex = getattr(getattr(resource, "_api_client", None), "vertexai", False)
    return "gcp.vertex_ai" if on_vertex else "gcp.gemini"
