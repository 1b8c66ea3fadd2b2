"""The frameworks' own classes for a model's reply."""

from typing import Any

from agent_otel.record.usage.response import (
    Counts,
    Fields,
    ResponseParser,
    fields,
    items,
    label,
    reported_cost,
)
from agent_otel.semantics import providers
from agent_otel.semantics.coerce import count
from agent_otel.semantics.usage import ONE_HOUR, total

# LangChain names a count after the service tier, if that is not the usual one.
_TIERS = ("", "priority_", "flex_")


class FrameworkMessage(ResponseParser):
    """LangChain's and smolagents'. Unlike a provider's, their chunks hold increments."""

    relayed = True

    def read(self, part: Any) -> bool:
        get = fields(part)
        about = fields(get("response_metadata"))
        is_whole = get("type") == "ai" or get("role") is not None
        response_id = about("id") or fields(about("ResponseMetadata"))("RequestId")
        if not str(get("id")).startswith(("lc_", "run-")):  # Those are LangChain's own.
            response_id = response_id or get("id")
        model = about("model_name") or about("model")
        if not self._identify(response_id if is_whole or not self.id else None, model):
            return False
        if provider := label(about("model_provider")):
            self.provider = providers.standard(provider)
        reasons = ("finish_reason", "stop_reason", "stopReason", "done_reason")
        if reason := next(filter(None, map(about, reasons)), None):
            self.finish_reasons[0] = reason
        self._read_content(get, is_whole)
        if (usage := usage_in(get)) is not None:
            before = fields(None if is_whole else self.usage)
            added = _counts(usage)
            self.usage = {field: total(before(field), n) for field, n in added.items()}
            # A stream that gave no input count has zero.
            self.usage["input_tokens"] = self.usage.get("input_tokens") or None
            self.usage["cost_usd"] = reported_cost(fields(about("token_usage")))
        return True

    def _read_content(self, get: Fields, is_whole: bool) -> None:
        if is_whole:
            self._begin_again()
        if self.keeps_text:
            content = get("content")
            for block in items(content) or [content]:
                self._say(block if type(block) is str else fields(block)("text"))
        for call in map(fields, items(get("tool_call_chunks") or get("tool_calls"))):
            function = fields(call("function"))
            name, arguments = call("name") or function("name"), call("args")
            if name:
                self._ask(call("index"), call("id"), name, arguments or function("arguments"))
            else:
                self._ask_more(call("index"), arguments)

    def counts(self) -> Counts:
        return {field: n for field, n in (self.usage or {}).items() if field != ONE_HOUR}

    def one_hour_writes(self) -> int | None:
        return count(fields(self.usage)(ONE_HOUR))


def usage_in(message: Fields) -> Fields | None:
    usage = fields(message("usage_metadata") or message("token_usage"))
    return usage if count(usage("input_tokens")) is not None else None


def _counts(usage: Fields) -> Counts:
    def detail(way: str, name: str) -> int | None:
        details = fields(usage(f"{way}_token_details"))
        return total(*(count(details(tier + name)) for tier in _TIERS))

    if usage("total_cost") == 0:  # How LangChain marks a reply from its own cache.
        return {}
    one_hour = detail("input", ONE_HOUR)
    # Where it has the writes by their lifetime, it sets their total to zero.
    by_lifetime = total(detail("input", "ephemeral_5m_input_tokens"), one_hour)
    return {
        "input_tokens": count(usage("input_tokens")),
        "output_tokens": count(usage("output_tokens")),
        "cache_read_tokens": detail("input", "cache_read"),
        "cache_write_tokens": by_lifetime or detail("input", "cache_creation"),
        "reasoning_tokens": detail("output", "reasoning"),
        ONE_HOUR: one_hour,
    }


class PydanticResponse(ResponseParser):
    """Pydantic AI's `ModelResponse`, which has zero for whatever was not reported."""

    relayed = True
    _source: Any = None

    def read(self, part: Any) -> bool:
        get = fields(part)
        # Some models give no id, and a run's responses are then told apart by their times.
        source = get("provider_response_id") or get("timestamp")
        if self._source not in (None, source):
            return False
        self._source = source
        self._identify(get("provider_response_id"), get("model_name"))
        if provider := label(get("provider_name")):
            self.provider = providers.standard(provider)
        self._details = fields(get("provider_details"))
        if reason := self._details("finish_reason") or get("finish_reason"):
            self.finish_reasons[0] = reason
        self._begin_again()
        self._say_blocks(get("parts"))
        for each in map(fields, items(get("parts")) if self.keeps_text else ()):
            self._say(each("content") if each("part_kind") == "text" else None)
        self.usage = get("usage")
        return True

    def key(self) -> Any:
        return self._source

    def counts(self) -> Counts:
        usage = fields(self.usage)
        if not (usage("input_tokens") or usage("output_tokens")):
            return {}
        reasoning = usage("output_reasoning_tokens") or fields(usage("details"))("reasoning_tokens")
        return {
            "input_tokens": count(usage("input_tokens")),
            "output_tokens": count(usage("output_tokens")),
            "cache_read_tokens": count(usage("cache_read_tokens")) or None,
            "cache_write_tokens": count(usage("cache_write_tokens")) or None,
            "reasoning_tokens": count(reasoning) or None,
            "cost_usd": reported_cost(self._details),
        }

    def one_hour_writes(self) -> int | None:
        return count(fields(self.usage)("cache_write_1h_tokens"))


def replies_in(value: Any) -> list[Any]:
    """The replies inside a framework's result, if `value` is one."""
    get = fields(value)
    if type(value).__name__ == "AgentRunResult":
        return [each for each in value.new_messages() if each.kind == "response"]
    if generations := items(get("generations")):
        # Each of a prompt's choices repeats the usage of the one request.
        firsts = [each[0] if isinstance(each, list) else each for each in generations if each]
        messages = [fields(each)("message") for each in firsts]
        usage = fields(get("llm_output"))("token_usage")
        if usage and not any(usage_in(fields(message)) for message in messages):
            return [{"usage": usage, "model": get("llm_output").get("model_name")}]
        return messages
    is_generation = str(get("type")).startswith("ChatGeneration")
    return [get("message")] if is_generation else []
