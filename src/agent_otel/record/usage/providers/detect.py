"""Tells whose response or chunk a value is. The order matters, since the shapes share names."""

from typing import Any

from agent_otel.record.usage.providers import frameworks, native, openai
from agent_otel.record.usage.response import ResponseParser, fields
from agent_otel.semantics.coerce import count

_MESSAGES_TYPES = ("message_start", "message_delta", "content_block_start", "content_block_delta")
_CONVERSE_KEYS = ("messageStart", "contentBlockDelta", "messageStop")


def shape_of(value: Any) -> type[ResponseParser] | None:
    if type(value) is str:
        return None
    get = fields(value)
    if type(get("choices")) is list:
        return _chat_of(value)
    if type(kind := get("type")) is str:
        if kind.startswith("response."):
            return openai.Responses
        if kind in _MESSAGES_TYPES or (kind == "message" and get("id")):
            return native.Messages
        if kind == "chunk" and (inner := shape_of(get("chunk"))):
            return inner
        if kind in ("ai", "AIMessageChunk"):
            return frameworks.FrameworkMessage
    usage = fields(get("usage"))
    if get("kind") == "response" and get("parts") is not None:
        return frameworks.PydanticResponse
    if type(fields(get("data"))("choices")) is list:  # Mistral's stream wraps each chunk.
        return openai.Chat
    # LiteLLM repeats Anthropic's cache names beside a `prompt_tokens` that includes them.
    if _has(usage, "prompt_tokens", "completion_tokens"):
        return _chat_of(value)
    if get("object") == "response" or _has(fields(usage("input_tokens_details")), "cached_tokens"):
        return openai.Responses
    if _has(usage, "input_tokens", "output_tokens"):
        return native.Messages
    if str(get("event_type")).startswith(("interaction.", "step.")) or _has(
        usage, "total_input_tokens"
    ):
        return native.Interactions
    metadata = fields(get("usage_metadata") or get("usageMetadata"))
    if type(get("candidates")) is list or _has(metadata, "prompt_token_count", "promptTokenCount"):
        return native.Gemini
    if (
        _has(usage, "inputTokens")
        or _has(fields(fields(get("metadata"))("usage")), "inputTokens")
        or any(type(get(key)) is dict for key in _CONVERSE_KEYS)
    ):
        return native.Converse
    if type(get("contentType")) is str and get("body") is not None and get("ResponseMetadata"):
        return native.InvokeModel
    if _has(get, "eval_count", "prompt_eval_count") or (type(get("done")) is bool and get("model")):
        return native.Ollama
    return frameworks.FrameworkMessage if frameworks.usage_in(get) else None


def _chat_of(value: Any) -> type[ResponseParser]:
    return openai.LiteLLM if type(value).__module__.startswith("litellm.") else openai.Chat


def _has(get: Any, *names: str) -> bool:
    return any(count(get(name)) is not None for name in names)
