"""OpenAI's two APIs and those that copy them. Their input counts include the cache."""

import os
import sys
from typing import Any

from agent_otel.record.usage.response import (
    Counts,
    Fields,
    ResponseParser,
    fields,
    items,
    label,
    price,
)
from agent_otel.semantics.coerce import count
from agent_otel.semantics.usage import total


class Chat(ResponseParser):
    """OpenAI's Chat Completions, and the many services that copy it."""

    def read(self, part: Any) -> bool:
        get = fields(part)
        choices = get("choices")
        if choices is None and get("type") == "chunk":  # From `chat.completions.stream()`.
            return self.read(get("chunk"))
        # Some servers give each chunk an id of its own, so only a whole response can be another.
        whole = get("object") != "chat.completion.chunk" and self._is_whole(choices)
        if (whole or self.id is None) and not self._identify(get("id"), get("model")):
            return False
        for choice in choices if type(choices) is list else ():
            of_choice = fields(choice)
            if reason := of_choice("finish_reason"):
                self.finish_reasons[count(of_choice("index")) or 0] = reason
            if self.keeps_text:
                index = count(of_choice("index")) or 0
                if whole:
                    self.text.pop(index, None)
                self._say(fields(of_choice("message" if whole else "delta"))("content"), index)
        if (usage := get("usage")) is not None:
            self.usage = usage
        if self.finish_reasons or usage is not None:
            self._note(part)
        return True

    def _note(self, part: Any) -> None:
        """`part` is a whole response, or one of a stream's closing chunks."""

    @staticmethod
    def _is_whole(choices: Any) -> bool:
        return any(fields(choice)("delta") is None for choice in items(choices)[:1])

    def counts(self) -> Counts:
        return self._counts(self.usage)

    @staticmethod
    def _counts(reported: Any) -> Counts:
        usage = fields(reported)
        counts = _openai_counts(usage, "prompt_tokens", "completion_tokens")
        if counts["cache_read_tokens"] is None:  # DeepSeek's name for it.
            counts["cache_read_tokens"] = count(usage("prompt_cache_hit_tokens"))
        return counts


class LiteLLM(Chat):
    """Chat Completions, with the cost and a stream's usage kept in `_hidden_params`."""

    _PROVIDERS = {
        "azure": "azure.ai.openai",
        "azure_ai": "azure.ai.inference",
        "bedrock": "aws.bedrock",
        "gemini": "gcp.gemini",
        "ollama_chat": "ollama",
        "vertex_ai": "gcp.vertex_ai",
        "xai": "x_ai",
    }
    _last: Any = None
    _has_hidden_usage = False

    def _note(self, part: Any) -> None:
        self._last = part
        # Once the stream is over it fills in the last chunk's usage: with its own tokenizer's
        # estimate, unless the provider's counts were there already.
        if fields(self._hidden()("usage"))("total_tokens"):
            self._has_hidden_usage = True

    def will_be_traced(self) -> bool:
        """Its request span starts in the background, too late for us to see it coming."""
        litellm = fields(sys.modules.get("litellm"))
        switched_on = os.environ.get("USE_OTEL_LITELLM_REQUEST_SPAN", "").lower() == "true"
        return any(
            type(callback).__name__ == "OpenTelemetry"
            and (switched_on or fields(callback.config)("always_create_request_span"))
            for name in ("callbacks", "success_callback", "_async_success_callback")
            for callback in items(litellm(name))
        )

    def _hidden(self) -> Fields:
        return fields(getattr(self._last, "_hidden_params", None))

    def counts(self) -> Counts:
        hidden = self._hidden()
        if provider := label(hidden("custom_llm_provider")):
            self.provider = self._PROVIDERS.get(provider, provider)
        counts = self._counts(self.usage or (self._has_hidden_usage and hidden("usage")) or None)
        if counts["cost_usd"] is None:  # Here zero stands for a model that it has no price for.
            counts["cost_usd"] = price(hidden("response_cost")) or None
        return counts


class Responses(ResponseParser):
    """OpenAI's Responses."""

    def read(self, part: Any) -> bool:
        get = fields(part)
        kind = get("type")
        if kind == "response.output_text.delta":
            if self.keeps_text:
                self._say(get("delta"))
        elif kind == "error":
            self.error = label(get("code")) or "_OTHER"
        elif kind is None:
            return self._read_response(get)
        elif (response := get("response")) is not None:
            return self._read_response(fields(response))
        return True

    def _read_response(self, get: Fields) -> bool:
        if not self._identify(get("id"), get("model")):
            return False
        status = get("status")
        if status not in (None, "queued", "in_progress"):
            self.finish_reasons[0] = fields(get("incomplete_details"))("reason") or status
        if status == "failed":
            self.error = label(fields(get("error"))("code")) or "_OTHER"
        if self.keeps_text and get("output"):
            self.text.clear()
            for item in map(fields, items(get("output"))):
                if item("type") == "message":
                    self._say_blocks(item("content"))
        if (usage := get("usage")) is not None:
            self.usage = usage
        return True

    def counts(self) -> Counts:
        return _openai_counts(fields(self.usage), "input_tokens", "output_tokens")


def _openai_counts(usage: Fields, input_name: str, output_name: str) -> Counts:
    given, output = count(usage(input_name)), count(usage(output_name))
    cache = fields(usage(f"{input_name}_details"))
    reasoning = count(fields(usage(f"{output_name}_details"))("reasoning_tokens"))
    # A service that leaves reasoning out of its output count shows it in its total.
    if reasoning and total(given, output, reasoning) == usage("total_tokens"):
        output = total(output, reasoning)
    return {
        "input_tokens": given,
        "output_tokens": output,
        "cache_read_tokens": count(cache("cached_tokens")),
        "cache_write_tokens": count(cache("cache_write_tokens")),
        "reasoning_tokens": reasoning,
        "cost_usd": price(usage("cost")),
    }
