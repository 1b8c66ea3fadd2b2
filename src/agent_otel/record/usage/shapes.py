"""What each provider's responses and chunks say, in the terms of the GenAI convention.

There, input includes cached tokens and output includes reasoning. Every provider's streamed
counts are running totals, so a later count replaces an earlier one and is never added to it.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from agent_otel.record.usage.fields import Fields, count, fields, items, label, price, total

Counts = dict[str, Any]


class Answer:
    """One response, read whole or a chunk at a time."""

    provider: str | None = None

    def __init__(self, keeps_text: bool) -> None:
        self.keeps_text = keeps_text
        self.id: str | None = None
        self.model: str | None = None
        self.error: str | None = None
        # Both are by the index of the choice.
        self.finish_reasons: dict[int, Any] = {}
        self.text: dict[int, list[str]] = {}
        self.usage: Any = None

    def read(self, part: Any) -> bool:
        """Take in a response or a chunk. False, with nothing read, if it is another response's."""
        raise NotImplementedError

    def counts(self) -> Counts:
        """The arguments of `Model.usage`, with None for what was not reported."""
        raise NotImplementedError

    def will_be_traced(self) -> bool:
        """Whether the library that gave it is going to write a span with its usage later."""
        return False

    def _identify(self, response_id: Any, model: Any) -> bool:
        if response_id != self.id and label(response_id):
            if self.id is not None:
                return False
            self.id = response_id
        self.model = self.model or label(model)
        return True

    def _say(self, text: Any, choice: int = 0) -> None:
        if type(text) is str and text:
            self.text.setdefault(choice, []).append(text)

    def _say_blocks(self, blocks: Any, choice: int = 0) -> None:
        for block in map(fields, items(blocks)):
            if block("thought") is not True:
                self._say(block("text"), choice)


class Messages(Answer):
    """Anthropic's Messages. Its `input_tokens` leaves the cache out."""

    _INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    _ALL = (*_INPUT, "output_tokens", "output_tokens_details", "iterations")
    # An advisor's iterations are another model's tokens.
    _BILLED = ("message", "fallback_message", "compaction")
    _PLATFORMS = {"msg_bdrk_": "aws.bedrock", "msg_vrtx_": "gcp.vertex_ai"}

    def read(self, part: Any) -> bool:
        get = fields(part)
        kind = get("type")
        if kind == "content_block_delta":
            if self.keeps_text:
                self._say(fields(get("delta"))("text"))
        elif kind == "message_start":
            # The output count at the start is a placeholder.
            return self._read_message(fields(get("message")), self._INPUT)
        elif kind == "message_delta":
            self._read_result(fields(get("delta"))("stop_reason"), get("usage"), self._ALL)
        elif kind == "error":
            self.error = label(fields(get("error"))("type")) or "_OTHER"
        elif kind == "message" or get("usage") is not None:
            return self._read_message(get, self._ALL)
        return True

    def _read_message(self, get: Fields, names: tuple[str, ...]) -> bool:
        if not self._identify(get("id"), get("model")):
            return False
        # Other vendors serve this shape too, with models of their own.
        if self.id and self.model and "claude" in self.model:
            self.provider = self._PLATFORMS.get(self.id[:9], "anthropic")
        if self.keeps_text and get("content"):
            self.text.clear()
            self._say_blocks(get("content"))
        self._read_result(get("stop_reason"), get("usage"), names)
        return True

    def _read_result(self, reason: Any, usage: Any, names: tuple[str, ...]) -> None:
        if reason:
            self.finish_reasons[0] = reason
        get, self.usage = fields(usage), self.usage or {}
        for name in (*names, "cost"):
            if (value := get(name)) is not None:
                self.usage[name] = value

    def counts(self) -> Counts:
        usage = fields(self.usage)
        iterations = map(fields, items(usage("iterations")))
        parts = [part for part in iterations if part("type") in self._BILLED] or [usage]
        fresh, read, written, output = (
            total(*[count(part(name)) for part in parts]) for name in self._ALL[:4]
        )
        return {
            "input_tokens": total(fresh, read, written),
            "output_tokens": output,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "reasoning_tokens": count(fields(usage("output_tokens_details"))("thinking_tokens")),
            "cost_usd": price(usage("cost")),
        }


class Chat(Answer):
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
        for choice in items(choices):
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
        return True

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

    def read(self, part: Any) -> bool:
        if not super().read(part):
            return False
        self._last = part
        # Once the stream is over it fills in the last chunk's usage: with its own tokenizer's
        # estimate, unless the provider's counts were there already.
        if self.finish_reasons and fields(self._hidden()("usage"))("total_tokens"):
            self._has_hidden_usage = True
        return True

    def will_be_traced(self) -> bool:
        """Its request span starts in the background, too late for us to see it and give way."""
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


class Responses(Answer):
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


class Gemini(Answer):
    """Gemini, whose SDK spells fields in snake case and whose JSON in camel case."""

    provider = "gcp.gen_ai"

    def read(self, part: Any) -> bool:
        get = fields(part)
        response_id = get("response_id") or get("responseId")
        if (self.model is None or response_id != self.id) and not self._identify(
            response_id, get("model_version") or get("modelVersion")
        ):
            return False
        for candidate in items(get("candidates")):
            of_candidate = fields(candidate)
            if reason := of_candidate("finish_reason") or of_candidate("finishReason"):
                self.finish_reasons[count(of_candidate("index")) or 0] = reason
            if self.keeps_text:
                parts = fields(of_candidate("content"))("parts")
                self._say_blocks(parts, count(of_candidate("index")) or 0)
        self.usage = get("usage_metadata") or get("usageMetadata") or self.usage
        return True

    def counts(self) -> Counts:
        usage = fields(self.usage)
        prompt, tool_use, cached, answer, thoughts, everything = (
            count(usage(f"{snake}_token_count") or usage(f"{camel}TokenCount"))
            for snake, camel in (
                ("prompt", "prompt"),
                ("tool_use_prompt", "toolUsePrompt"),
                ("cached_content", "cachedContent"),
                ("candidates", "candidates"),
                ("thoughts", "thoughts"),
                ("total", "total"),
            )
        )
        thoughts_are_inside = total(prompt, tool_use, answer) == everything
        return {
            "input_tokens": total(prompt, tool_use),
            "output_tokens": answer if thoughts_are_inside else total(answer, thoughts),
            "cache_read_tokens": cached,
            "reasoning_tokens": thoughts,
        }


class Converse(Answer):
    """Bedrock's Converse. Its `inputTokens` leaves the cache out."""

    provider = "aws.bedrock"

    def read(self, part: Any) -> bool:
        get = fields(part)
        if (block := get("contentBlockDelta")) is not None:
            if self.keeps_text:
                self._say(fields(fields(block)("delta"))("text"))
            return True
        if not self._identify(fields(get("ResponseMetadata"))("RequestId"), None):
            return False
        if reason := fields(get("messageStop") or part)("stopReason"):
            self.finish_reasons[0] = reason
        if self.keeps_text:
            self._say_blocks(fields(fields(get("output"))("message"))("content"))
        self.usage = fields(get("metadata") or part)("usage") or self.usage
        return True

    def counts(self) -> Counts:
        usage = fields(self.usage)
        read, written = count(usage("cacheReadInputTokens")), count(usage("cacheWriteInputTokens"))
        return {
            "input_tokens": total(count(usage("inputTokens")), read, written),
            "output_tokens": count(usage("outputTokens")),
            "cache_read_tokens": read,
            "cache_write_tokens": written,
        }


class Ollama(Answer):
    """Ollama's own API, which has its counts at the top of the last chunk."""

    provider = "ollama"

    def read(self, part: Any) -> bool:
        get = fields(part)
        self.model = self.model or label(get("model"))
        if self.keeps_text:
            self._say(fields(get("message"))("content") or get("response"))
        if get("done") is not False:
            if reason := get("done_reason"):
                self.finish_reasons[0] = reason
            self.usage = part
        return True

    def counts(self) -> Counts:
        usage = fields(self.usage)
        return {
            "input_tokens": count(usage("prompt_eval_count")),
            "output_tokens": count(usage("eval_count")),
            "cache_read_tokens": count(usage("prompt_eval_cached_count")),
        }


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
