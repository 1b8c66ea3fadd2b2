"""LiteLLM's functions. Its callbacks run later and elsewhere, so the functions are wrapped."""

import functools
from types import ModuleType
from typing import Any

from agent_otel.integrations.patching import Patches
from agent_otel.record.kinds.requests import Request
from agent_otel.semantics import providers

# Each has an async twin. Its operation, and the argument that comes before or after `model`.
_FUNCTIONS = {
    "completion": (None, ("model", "messages")),
    "responses": (None, ("input", "model")),
    "text_completion": ("text_completion", ("prompt", "model")),
    "embedding": ("embeddings", ("model", "input")),
}


def install(patches: Patches, sdk: ModuleType) -> None:
    known = frozenset(map(str, (getattr(each, "value", each) for each in sdk.provider_list)))

    def opening(operation: str | None, order: Any, /, *args: Any, **given: Any) -> Request:
        get = {**dict(zip(order, args, strict=False)), **given}.get
        model, provider = get("model"), get("custom_llm_provider")
        prefix, slash, rest = str(model).partition("/")
        if slash and prefix in known and provider in (None, prefix):
            model, provider = rest, prefix
        said = get("messages") or get("input") or get("prompt")
        provider = provider and providers.standard(provider)
        return Request(model, provider, None, operation, said, get("instructions"))

    for name, about in _FUNCTIONS.items():
        for function in (name, f"a{name}"):
            patches.around(sdk, function, functools.partial(opening, *about))
