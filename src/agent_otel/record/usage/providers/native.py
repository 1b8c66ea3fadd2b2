"""The providers that have an API of their own shape, and frameworks' message classes."""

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


class Messages(ResponseParser):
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
        names = self._ALL[:4]
        iterations = map(fields, items(usage("iterations")))
        if parts := [part for part in iterations if part("type") in self._BILLED]:
            amounts = [total(*[count(part(name)) for part in parts]) for name in names]
        else:
            amounts = list(map(count, map(usage, names)))
        fresh, read, written, output = amounts
        return {
            "input_tokens": total(fresh, read, written),
            "output_tokens": output,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "reasoning_tokens": count(fields(usage("output_tokens_details"))("thinking_tokens")),
            "cost_usd": price(usage("cost")),
        }


class Gemini(ResponseParser):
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


class Converse(ResponseParser):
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


class Ollama(ResponseParser):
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


class FrameworkMessage(ResponseParser):
    """LangChain's and smolagents'. Unlike a provider's, their chunks hold increments."""

    def read(self, part: Any) -> bool:
        get = fields(part)
        if (usage := usage_in(get)) is not None:
            cache = fields(usage("input_token_details"))
            added = {
                "input_tokens": usage("input_tokens"),
                "output_tokens": usage("output_tokens"),
                "cache_read_tokens": cache("cache_read"),
                "cache_write_tokens": cache("cache_creation"),
                "reasoning_tokens": fields(usage("output_token_details"))("reasoning"),
            }
            is_whole = get("type") == "ai" or get("role") is not None
            before = fields(None if is_whole else self.usage)
            self.usage = {field: total(before(field), count(n)) for field, n in added.items()}
        return True

    def counts(self) -> Counts:
        return self.usage or {}


def usage_in(message: Fields) -> Fields | None:
    usage = fields(message("usage_metadata") or message("token_usage"))
    return usage if count(usage("input_tokens")) is not None else None
