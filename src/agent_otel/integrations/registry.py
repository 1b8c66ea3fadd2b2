"""`instrument()`: which adapter goes with which library, and when it is loaded.

Nothing here imports a library, an adapter or the recorder before the program imports the library.
"""

from __future__ import annotations

import importlib
import sys

from agent_otel.process.import_hook import when_imported

TYPE_CHECKING = False  # Importing `typing` would be most of what `instrument()` costs.
if TYPE_CHECKING:
    from types import ModuleType

    from agent_otel.integrations.patching import Patches

# The module whose import loads an adapter, and that adapter.
_ADAPTERS = {
    "opentelemetry.trace": "tracers",
    "opentelemetry.sdk.trace": "tracers",
    "openai": "providers.stainless",
    "anthropic": "providers.stainless",
    "groq": "providers.stainless",
    "google.genai": "providers.gemini",
    "botocore.client": "providers.bedrock",
    "aiobotocore.client": "providers.bedrock",
    "litellm": "providers.litellm",
    "ollama": "providers.ollama",
    "langchain_core.tracers.context": "langchain",
    "langgraph.pregel": "langgraph",
    "pydantic_ai": "pydantic_ai",
    "agents": "openai_agents",
    "claude_agent_sdk": "claude_agent_sdk",
    "strands.hooks": "denials",
    "google.adk.agents.context": "denials",
    "agent_framework": "denials",
    "crewai": "crewai",
    "llama_index.core": "llama_index",
    "smolagents": "smolagents",
}
_ALWAYS = ("opentelemetry.trace", "opentelemetry.sdk.trace")
_LANGCHAIN = ("langchain_core.tracers.context", "langgraph.pregel")
# What `instrument()` takes.
LIBRARIES: dict[str, tuple[str, ...]] = {
    "openai": ("openai",),
    "anthropic": ("anthropic",),
    "groq": ("groq",),
    "gemini": ("google.genai",),
    "bedrock": ("botocore.client", "aiobotocore.client"),
    "litellm": ("litellm",),
    "ollama": ("ollama",),
    "langchain": _LANGCHAIN,
    "langgraph": _LANGCHAIN,
    "pydantic_ai": ("pydantic_ai",),
    "openai_agents": ("agents",),
    "claude_agent_sdk": ("claude_agent_sdk",),
    "strands": ("strands.hooks",),
    "google_adk": ("google.adk.agents.context",),
    "agent_framework": ("agent_framework",),
    "crewai": ("crewai",),
    "llama_index": ("llama_index.core",),
    "smolagents": ("smolagents",),
}
_OTHER_NAMES = {
    "adk": "google_adk",
    "boto3": "bedrock",
    "google_genai": "gemini",
    "llamaindex": "llama_index",
    "strands_agents": "strands",
}

# By module: what has been patched, or None while it is still to be imported.
_wanted: dict[str, Patches | None] = {}


def instrument(*names: str) -> None:
    """Trace every SDK and framework that we know, or only these. An unknown name raises.

    Each is hooked when it is imported, or at once if it already was. Calling it again is harmless.
    """
    chosen = [module for name in names or LIBRARIES for module in _modules_of(name)]
    for module in (*_ALWAYS, *chosen):
        if module not in _wanted:
            _wanted[module] = None
            when_imported(module, lambda library, name=module: _load(name, library))  # type: ignore[misc]


def uninstrument() -> None:
    """Undo `instrument()`. Spans that are open end as they would have."""
    while _wanted:
        if patches := _wanted.popitem()[1]:
            patches.undo()


def _modules_of(name: str) -> tuple[str, ...]:
    key = name.lower().replace("-", "_").replace(".", "_") if isinstance(name, str) else ""
    try:
        return LIBRARIES[_OTHER_NAMES.get(key, key)]
    except KeyError:
        raise ValueError(
            f"cannot instrument {name!r}; choose from {', '.join(LIBRARIES)}"
        ) from None


def _load(name: str, library: ModuleType) -> None:
    # Many programs have a module of their own by this name.
    if name not in _wanted or (name == "agents" and "agents.tracing" not in sys.modules):
        return
    adapter = f"{__package__}.{_ADAPTERS[name]}"
    if _is_loading(adapter):  # The program imports the adapter itself, and that the library.
        return
    try:
        from agent_otel.integrations.patching import Patches

        if _wanted.get(name, True) is None:
            patches = _wanted[name] = Patches()
            importlib.import_module(adapter).install(patches, library)
    except Exception as error:
        import logging

        if partial := _wanted.get(name):
            partial.undo()
        version = getattr(sys.modules.get(name.partition(".")[0]), "__version__", "")
        logging.getLogger("agent_otel").warning(
            "agent-otel does not know this version of %s, and may not see all its calls (%s)",
            f"{name} {version}".strip(),
            type(error).__name__,
        )


def _is_loading(adapter: str) -> bool:
    return adapter in sys.modules and not hasattr(sys.modules[adapter], "install")


def adapter_loaded(name: str) -> None:
    """An adapter that programs may import calls this last, with its library's module."""
    if name in _wanted:
        _load(name, sys.modules[name])
