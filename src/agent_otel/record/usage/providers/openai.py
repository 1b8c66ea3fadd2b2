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
    reported_cost,
    tool_call_in,
)
from agent_otel.semantics import providers
from agent_otel.semantics.coerce import count, text
from agent_otel.semantics.usage import ONE_HOUR


class Chat(ResponseParser):
    """OpenAI's Chat Completions, and the many services that copy it."""

    def read(self, part: Any) -> bool:
        get = fields(part)
        choices = get("choices")
        if choices is None:
            # From `chat.completions.stream()`, and from Mistral's stream.
            inner = get("chunk") if get("type") == "chunk" else get("data")
            if fields(inner)("choices") is not None:
                return self.read(inner)
            if get("object") == "list":
                self.operation = "embeddings"
        # Some servers give each chunk an id of its own, so only a whole response can be another.
        whole = get("object") != "chat.completion.chunk" and self._is_whole(choices)
        if (whole or self.id is None) and not self._identify(get("id"), get("model")):
            return False
        for choice in choices if type(choices) is list else ():
            self._read_choice(fields(choice), whole)
        if (error := get("error")) or "error" in self.finish_reasons.values():
            code = fields(error)("code")
            self.error = text(code) or self.error or "_OTHER"
        if (usage := get("usage")) is not None or (usage := fields(get("x_groq"))("usage")):
            self.usage = usage
        if self.relayed and (self.finish_reasons or usage is not None):
            self._note(part)
        return True

    def _read_choice(self, choice: Fields, whole: bool) -> None:
        index = count(choice("index")) or 0
        if reason := choice("finish_reason"):
            self.finish_reasons[index] = reason
        message = fields(choice("message" if whole else "delta"))
        if self.keeps_text:
            if whole:
                self.text.pop(index, None)
            self._say(message("content") or choice("text"), index)
        if not index and (calls := message("tool_calls")):
            self._read_tool_calls(calls, whole)

    def _read_tool_calls(self, calls: Any, whole: bool) -> None:
        for place, call in enumerate(map(fields, items(calls))):
            function = fields(call("function") or call("custom"))
            arguments = function("arguments") or function("input")
            if whole:
                self._ask(place, call("id"), function("name"), arguments)
                continue
            # Some servers number every call 0, and tell them apart by id.
            latest = next(reversed(self.tool_calls.values()), None)
            place = count(call("index")) or 0
            known = self.tool_calls.get(place)
            if known is None:
                self._ask(place, call("id"), function("name"), arguments)
            elif latest and function("name") and call("id") not in (None, known.id, latest.id):
                self._ask(call("id"), call("id"), function("name"), arguments)
            else:
                self._ask_more(place, arguments)

    @staticmethod
    def is_plain(chunk: Any) -> bool:
        (choice,) = chunk.choices or (None,)
        return (
            choice is not None
            and choice.finish_reason is None
            and chunk.usage is None
            and not choice.delta.tool_calls
        )

    def _note(self, part: Any) -> None:
        """`part` is a whole response, or one of a stream's closing chunks."""

    @staticmethod
    def _is_whole(choices: Any) -> bool:
        return bool(items(choices)) and fields(choices[0])("delta") is None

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

    relayed = True
    _last: Any = None
    _has_hidden_usage = False

    def _note(self, part: Any) -> None:
        self._last = part
        # Once the stream is over it fills in the last chunk's usage: with its own tokenizer's
        # estimate, unless the provider's counts were there already.
        if fields(self._hidden()("usage"))("total_tokens"):
            self._has_hidden_usage = True

    def one_hour_writes(self) -> int | None:
        details = fields(fields(self.usage)("prompt_tokens_details"))
        return count(fields(details("cache_creation_token_details"))(ONE_HOUR))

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
            self.provider = providers.standard(provider)
        if hidden("cache_hit") is True:  # No provider was asked.
            return {}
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
        elif kind == "response.output_item.done":
            if call := tool_call_in(fields(get("item"))):
                self._ask(None, *call)
        elif kind == "error":
            self.error = label(get("code")) or "_OTHER"
        elif kind is None:
            return self._read_response(get)
        elif (response := get("response")) is not None:
            return self._read_response(fields(response))
        return True

    @staticmethod
    def is_plain(chunk: Any) -> bool:
        return bool(chunk.type == "response.output_text.delta")

    def _read_response(self, get: Fields) -> bool:
        if not self._identify(get("id"), get("model")):
            return False
        status = get("status")
        if status not in (None, "queued", "in_progress"):
            self.finish_reasons[0] = fields(get("incomplete_details"))("reason") or status
        if status == "failed":
            self.error = label(fields(get("error"))("code")) or "_OTHER"
        if output := items(get("output")):
            self._begin_again()
            for item in output:
                self._say_blocks(fields(item)("content") if _is_message(item) else [item])
        if (usage := get("usage")) is not None:
            self.usage = usage
        return True

    def counts(self) -> Counts:
        return _openai_counts(fields(self.usage), "input_tokens", "output_tokens")


def _is_message(item: Any) -> bool:
    return bool(fields(item)("type") == "message")


def _openai_counts(usage: Fields, input_name: str, output_name: str) -> Counts:
    given, output = count(usage(input_name)), count(usage(output_name))
    cache = fields(usage(f"{input_name}_details"))
    reasoning = count(fields(usage(f"{output_name}_details"))("reasoning_tokens"))
    read, written = count(cache("cached_tokens")), count(cache("cache_write_tokens"))
    if written is None:  # As LiteLLM's proxy and other gateways pass on Anthropic's.
        written = count(usage("cache_creation_input_tokens"))
    everything = count(usage("total_tokens"))
    if given is not None and output is not None and (everything or 0) > given + output:
        # The total shows what a service has left out of one of the two counts.
        rest = (everything or 0) - given - output
        if rest != reasoning and rest == (read or 0) + (written or 0):
            given += rest
        else:
            output, reasoning = output + rest, reasoning or rest
    return {
        "input_tokens": given,
        "output_tokens": output,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "reasoning_tokens": reasoning,
        "cost_usd": reported_cost(usage),
    }
