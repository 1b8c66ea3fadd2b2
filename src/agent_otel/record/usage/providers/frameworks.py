"""The message classes of LangChain and smolagents, whose counts are normalised already."""

from __future__ import annotations

from typing import Any

from agent_otel.record.usage.fields import Fields, fields, total
from agent_otel.record.usage.response import Counts, ResponseParser
from agent_otel.semantics.coerce import count


class FrameworkMessage(ResponseParser):
    """Unlike a provider's, their chunks hold increments, which the framework adds up."""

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
