"""Traces the Claude Agent SDK. These two take the place of the SDK's own:

    from agent_otel.integrations.claude_agent_sdk import ClaudeSDKClient, query

Tool calls are timed by the SDK's hooks. Model calls are known only from the messages, so they
are timed as the harness reads them.
"""

from collections.abc import AsyncIterable, AsyncIterator
from types import ModuleType
from typing import Any

import claude_agent_sdk as sdk

from agent_otel.integrations import registry
from agent_otel.integrations.claude_agent_sdk import client
from agent_otel.integrations.patching import Patches

__all__ = ["ClaudeSDKClient", "query"]

# In a list, where `instrument()` does not replace it.
_untraced = [sdk.query]


def query(
    *,
    prompt: str | AsyncIterable[dict[str, Any]],
    options: sdk.ClaudeAgentOptions | None = None,
    **more: Any,
) -> AsyncIterator[sdk.Message]:
    """The SDK's `query`, recorded as one interaction."""
    return client.query(_untraced[0], prompt=prompt, options=options, **more)


class ClaudeSDKClient(sdk.ClaudeSDKClient):
    """The SDK's client. Each `query` is an interaction, which ends with its result."""


def install(patches: Patches, package: ModuleType) -> None:
    patches.instead(package, "query", client.query)
    _trace(package.ClaudeSDKClient, patches)


def _trace(kind: type, patches: Patches) -> None:
    for name, advice in client.METHODS.items():
        patches.instead(kind, name, advice)


_trace(ClaudeSDKClient, Patches())
registry.adapter_loaded("claude_agent_sdk")
