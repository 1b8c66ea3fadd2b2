"""The providers that have an API of their own shape."""

from typing import Any

import msgspec

from agent_otel.record.usage.response import (
    Counts,
    Fields,
    ResponseParser,
    fields,
    items,
    label,
    reported_cost,
    tool_call_in,
)
from agent_otel.semantics.coerce import count, text
from agent_otel.semantics.usage import ONE_HOUR, gemini_counts, total


class Messages(ResponseParser):
    """Anthropic's Messages. Its `input_tokens` leaves the cache out."""

    _INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    _ALL = (*_INPUT, "output_tokens", "output_tokens_details", "iterations")
    _ALWAYS = ("cache_creation", "cost", "is_byok", "cost_details")
    # An advisor's iterations are another model's tokens.
    _BILLED = ("message", "fallback_message", "compaction")
    _PLATFORMS = {"msg_bdrk_": "aws.bedrock", "msg_vrtx_": "gcp.vertex_ai"}

    def read(self, part: Any) -> bool:
        get = fields(part)
        kind = get("type")
        if kind == "content_block_delta":
            if self.keeps_text:
                delta = fields(get("delta"))
                self._say(delta("text"))
                self._ask_more(get("index"), delta("partial_json"))
        elif kind == "content_block_start":
            if call := tool_call_in(fields(get("content_block"))):
                self._ask(get("index"), *call)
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

    @staticmethod
    def is_plain(chunk: Any) -> bool:
        return bool(chunk.type == "content_block_delta")

    def _read_message(self, get: Fields, names: tuple[str, ...]) -> bool:
        if not self._identify(get("id"), get("model")):
            return False
        # Other vendors serve this shape too, with models of their own.
        if self.id and self.model and "claude" in self.model:
            self.provider = self._PLATFORMS.get(self.id[:9], "anthropic")
        if get("content"):
            self._begin_again()
            self._say_blocks(get("content"))
        self._read_result(get("stop_reason"), get("usage"), names)
        return True

    def _read_result(self, reason: Any, usage: Any, names: tuple[str, ...]) -> None:
        if reason:
            self.finish_reasons[0] = reason
        get, self.usage = fields(usage), self.usage or {}
        for name in (*names, *self._ALWAYS):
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
            "cost_usd": reported_cost(usage),
        }

    def one_hour_writes(self) -> int | None:
        return count(fields(fields(self.usage)("cache_creation"))(ONE_HOUR))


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
        return gemini_counts(prompt, tool_use, cached, answer, thoughts, everything)


class Interactions(ResponseParser):
    """Gemini's Interactions API."""

    provider = "gcp.gen_ai"
    COUNTS = ("input", "tool_use", "cached", "output", "thought")

    def read(self, part: Any) -> bool:
        get = fields(part)
        kind = get("event_type")
        if kind == "step.delta":
            if self.keeps_text:
                delta = fields(get("delta"))
                self._say(delta("text"))
                self._ask_more(get("index"), delta("arguments"))
        elif kind == "step.start":
            if call := tool_call_in(fields(get("step"))):
                self._ask(get("index"), *call)
        elif kind == "error":
            self.error = text(fields(get("error"))("code")) or "_OTHER"
        else:
            return self._read_interaction(fields(get("interaction") or part))
        return True

    def _read_interaction(self, get: Fields) -> bool:
        if not self._identify(get("id"), get("model")):
            return False
        if (status := get("status")) not in (None, "queued", "in_progress"):
            self.finish_reasons[0] = status
            self.error = "_OTHER" if status == "failed" else self.error
        if steps := items(get("steps")):
            self._begin_again()
            for step in steps:
                said = fields(step)("type") == "model_output"
                self._say_blocks(fields(step)("content") if said else [step])
        self.usage = get("usage") or self.usage
        return True

    def counts(self) -> Counts:
        usage = fields(self.usage)
        parts = [count(usage(f"total_{part}_tokens")) for part in self.COUNTS]
        return gemini_counts(*parts, count(usage("total_tokens")))


class Converse(ResponseParser):
    """Bedrock's Converse. Its `inputTokens` leaves the cache out."""

    provider = "aws.bedrock"

    def read(self, part: Any) -> bool:
        get = fields(part)
        if (block := get("contentBlockDelta")) is not None:
            if self.keeps_text:
                delta = fields(fields(block)("delta"))
                self._say(delta("text"))
                self._ask_more(
                    fields(block)("contentBlockIndex"), fields(delta("toolUse"))("input")
                )
            return True
        started = fields(get("contentBlockStart"))
        if call := tool_call_in(fields(started("start"))):
            self._ask(started("contentBlockIndex"), *call)
        exchange = fields(get("ResponseMetadata"))
        if not self._identify(exchange("RequestId"), None):
            return False
        self.retries = count(exchange("RetryAttempts")) or self.retries
        if reason := fields(get("messageStop") or part)("stopReason"):
            self.finish_reasons[0] = reason
        if content := fields(fields(get("output"))("message"))("content"):
            self._begin_again()
            self._say_blocks(content)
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

    def one_hour_writes(self) -> int | None:
        details = map(fields, items(fields(self.usage)("cacheDetails")))
        return total(*(count(each("inputTokens")) for each in details if each("ttl") == "1h"))


class InvokeModel(ResponseParser):
    """Bedrock's InvokeModel, whose body is the model's own. Bedrock adds its counts beside it."""

    provider = "aws.bedrock"
    _HEADERS = ("input", "cache-read-input", "cache-write-input", "output")
    _METRICS = ("input", "cacheReadInput", "cacheWriteInput", "output")

    def read(self, part: Any) -> bool:
        get = fields(part)
        if (chunk := fields(get("chunk"))("bytes")) is not None:
            self._read_event(chunk)
            return True
        exchange = fields(get("ResponseMetadata"))
        if not self._identify(exchange("RequestId"), None):
            return False
        self.retries, header = count(exchange("RetryAttempts")), fields(exchange("HTTPHeaders"))
        self.usage = [header(f"x-amzn-bedrock-{name}-token-count") for name in self._HEADERS]
        # Reading the body would use it up, so whether it asks for a tool is not known.
        self.hides_tool_calls = not hasattr(type(get("body")), "get_initial_response")
        return True

    def _read_event(self, data: bytes) -> None:
        if self.keeps_text or b"invocationMetrics" in data or b"tool" in data:
            event = fields(msgspec.json.decode(data))
            if metrics := event("amazon-bedrock-invocationMetrics"):
                self.usage = [metrics.get(f"{name}TokenCount") for name in self._METRICS]
            started = event("content_block") or fields(event("contentBlockStart"))("start")
            if call := tool_call_in(fields(started)):
                self._ask(None, *call)
            if self.keeps_text:
                self._say(fields(event("delta"))("text"))

    def counts(self) -> Counts:
        fresh, read, written, output = map(count, self.usage or [None] * 4)
        return {
            "input_tokens": total(fresh, read, written),
            "output_tokens": output,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
        }


class Ollama(ResponseParser):
    """Ollama's own API, which has its counts at the top of the last chunk."""

    provider = "ollama"

    def read(self, part: Any) -> bool:
        get = fields(part)
        self.model = self.model or label(get("model"))
        message = fields(get("message"))
        if self.keeps_text:
            self._say(message("content") or get("response"))
        if calls := message("tool_calls"):
            self._say_blocks(calls)
        if get("embeddings") is not None:
            self.operation = "embeddings"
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
