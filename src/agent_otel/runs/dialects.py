"""What other libraries' spans mean: their kind, and their names for what we name differently.

These are the only places that know a vendor's attribute names. A span from a file and the same
span in the journal both come through here.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import msgspec

from agent_otel import conventions as names
from agent_otel.journal.records import Attributes
from agent_otel.runs.coerce import count, flag, identifier, integer, number, text
from agent_otel.runs.spans import NO_USAGE, Origin, Span, Usage

_OPERATIONS = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "embeddings": "model",
    "realtime_inference": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "agent_handoff": "handoff",
}
# Spans that some libraries name by the convention, without its attribute.
_NAMED_BY_OPERATION = ("execute_tool ", "invoke_agent ", "generate_content ", "call_llm")
# The values of the attribute in which each of these tools states a span's kind.
_KIND_KEYS = (
    "openinference.span.kind",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "langsmith.span.kind",
    "ai.operationId",
)
_STATED_KINDS = {
    "llm": "model",
    "generation": "model",
    "embedding": "model",
    "tool": "tool",
    "agent": "agent",
    "workflow": "agent",
    "chain": "step",
    "task": "step",
    "evaluator": "evaluation",
    "ai.toolcall": "tool",
    "ai.generatetext.dogenerate": "model",
    "ai.streamtext.dostream": "model",
    "ai.generatetext": "agent",
    "ai.streamtext": "agent",
    "ai.generateobject": "agent",
    "ai.streamobject": "agent",
}
CLAUDE_KINDS = {
    "claude_code.interaction": "interaction",
    "claude_code.llm_request": "model",
    "claude_code.tool": "tool",
    "claude_code.tool.blocked_on_user": "permission_wait",
    "claude_code.tool.execution": "execution",
    "claude_code.hook": "hook",
    "claude_code.compaction": "compaction",
}
CLAUDE_TURN = "claude_code.interaction"
CLAUDE_REQUEST = "claude_code.api_request"
_CLAUDE_DECIDERS = {"config": "rule", "hook": "hook"}

# For each field of `Usage`, its names from the most to the least preferred.
_USAGE_NAMES = (
    (
        names.USAGE["input_tokens"],
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "llm.usage.prompt_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "codex.turn.token_usage.input_tokens",
    ),
    (
        names.USAGE["output_tokens"],
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "llm.usage.completion_tokens",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "codex.turn.token_usage.output_tokens",
    ),
    (
        names.USAGE["cache_read_tokens"],
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.input_tokens.cached",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "codex.turn.token_usage.cached_input_tokens",
    ),
    (
        names.USAGE["cache_write_tokens"],
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "codex.turn.token_usage.cache_write_input_tokens",
    ),
    (
        names.USAGE["reasoning_tokens"],
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
        "codex.usage.reasoning_output_tokens",
        "codex.turn.token_usage.reasoning_output_tokens",
    ),
    (names.COST, "operation.cost", "gen_ai.usage.cost", "llm.cost.total", "gen_ai.cost.total_cost"),
)
USAGE_KEYS = frozenset(key for keys in _USAGE_NAMES for key in keys)
_MODEL_KEYS = (names.RESPONSE_MODEL, names.REQUEST_MODEL, "llm.model_name", "ai.model.id", "model")
_PROVIDER_KEYS = (names.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")
_TOOL_KEYS = (
    names.TOOL_NAME,
    "tool.name",
    "tool_name",
    "ai.toolCall.name",
    "traceloop.entity.name",
)
_CALL_ID_KEYS = (names.TOOL_CALL_ID, "tool_use_id", "tool.id", "ai.toolCall.id", "call_id")
_ARGUMENT_KEYS = (
    names.TOOL_ARGUMENTS,
    "gcp.vertex.agent.tool_call_args",
    "ai.toolCall.args",
    "tool_arguments",
    "input.value",
)
_WITHHELD = frozenset({"", "{}", "None", "__REDACTED__", "[REDACTED]", "<REDACTED>"})
_AGENT_KEYS = (names.AGENT_NAME, "gen_ai.workflow.name", "agent.name", "agent_name")


class _Keys(NamedTuple):
    """Which of the many names for each thing a span has."""

    usage: tuple[str, ...] | None
    model: str
    provider: str
    tool: str
    call_id: str
    agent: str
    kind: str
    arguments: str


@functools.lru_cache(maxsize=1024)
def _keys(present: tuple[str, ...]) -> _Keys:
    """A library writes the same few sets of keys again and again. An absent name is ""."""

    def chosen(keys: tuple[str, ...]) -> str:
        return next((key for key in keys if key in present), "")

    usage = tuple(map(chosen, _USAGE_NAMES))
    others = (_MODEL_KEYS, _PROVIDER_KEYS, _TOOL_KEYS, _CALL_ID_KEYS, _AGENT_KEYS, _KIND_KEYS)
    return _Keys(usage if any(usage) else None, *map(chosen, (*others, _ARGUMENT_KEYS)))


def origin(base: Origin, resource: Attributes, scope: tuple[str, str] | None) -> Origin:
    """The origin of another library's or another program's spans."""
    is_codex = str(resource.get("service.name")).startswith("codex")
    return msgspec.structs.replace(base, resource=resource, scope=scope, is_codex=is_codex)


def interpret(span: Span) -> None:
    """Fill the columns of a span that does not state `agent_otel.kind`."""
    attributes = span.attributes
    get = attributes.get
    keys = _keys(tuple(attributes))
    if names.PROMPT_ID in attributes:
        span.prompt_id = text(attributes[names.PROMPT_ID])
    if session_id := get(names.SESSION_ID) or get(names.CONVERSATION_ID):
        span.session_id = text(session_id)
    if keys.usage:
        span.usage = _usage(attributes, keys.usage)
    if names.EXIT_CODE in attributes:
        span.exit_code = integer(attributes[names.EXIT_CODE])

    if span.name in CLAUDE_KINDS:
        _claude_code(span)
    elif span.origin.is_codex:
        _codex(span)
    else:
        span.kind = _kind(span, keys)

    kind = span.kind
    if kind == "model" or span.usage:
        span.model = text(get(keys.model))
        span.provider = text(get(keys.provider))
        span.call_id = identifier(get(names.RESPONSE_ID))
    if kind == "tool":
        span.label = span.label or text(get(keys.tool) or span.name.removeprefix("execute_tool "))
        span.call_id = span.call_id or identifier(get(keys.call_id))
        # A framework that withholds the arguments writes a placeholder.
        if keys.arguments and (given := str(attributes[keys.arguments])) not in _WITHHELD:
            span.arguments_hash = hash(given)
        if "error" in (get("gen_ai.tool.status"), get("tool.status")) or get(names.ERROR_TYPE):
            span.status = "error"
    elif kind == "agent":
        span.label = text(get(keys.agent))
    elif kind == "step":
        span.label = span.name


def _kind(span: Span, keys: _Keys) -> str:
    attributes = span.attributes
    operation = attributes.get(names.OPERATION)
    if operation is None and span.name.startswith(_NAMED_BY_OPERATION):
        operation = "chat" if span.name == "call_llm" else span.name.partition(" ")[0]
    if type(operation) is str and operation in _OPERATIONS:
        # Google's ADK adds a span that only sums up the parallel calls before it.
        return "detail" if "(merged" in span.name else _OPERATIONS[operation]
    if keys.kind and (stated := _STATED_KINDS.get(str(attributes[keys.kind]).lower())):
        return stated
    if "llm.request.type" in attributes or (span.usage and keys.model):
        return "model"
    return "tool" if operation is None and names.TOOL_NAME in attributes else "other"


def usage_in(attributes: Attributes) -> Usage | None:
    keys = _keys(tuple(attributes)).usage
    return _usage(attributes, keys) if keys else None


def _usage(attributes: Attributes, keys: tuple[str, ...]) -> Usage | None:
    *tokens, cost = map(attributes.get, keys)
    given, output, read, written, reasoning = map(count, tokens)
    # Some instrumentors pass on Anthropic's input count, which leaves the cache out.
    if given is not None and given < (cached := (read or 0) + (written or 0)):
        given += cached
    usage = Usage(given, output, read, written, reasoning, number(cost))
    return None if usage == NO_USAGE else usage


def claude_usage(attributes: Attributes) -> Usage:
    """The counts on Claude Code's spans and log events, whose input leaves the cache out."""
    keys = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
    fresh, output, read, written = (count(attributes.get(key)) for key in keys)
    given = None if fresh is None else fresh + (read or 0) + (written or 0)
    return Usage(given, output, read, written, None, number(attributes.get("cost_usd")))


def decider(source: object) -> str | None:
    word = text(source)
    if word is None or word == "unknown":
        return None
    return "user" if word.startswith("user") else _CLAUDE_DECIDERS.get(word, word)


def _claude_code(span: Span) -> None:
    attributes = span.attributes
    get = attributes.get
    span.kind = kind = CLAUDE_KINDS[span.name]
    if flag(get("success")) is False:
        span.status = "error"
    if span.status == "error" and names.ERROR_TYPE not in attributes:
        _copy(attributes, names.ERROR_TYPE, text(get("error_class") or get("status_code")))
    if kind == "model":
        plain = claude_usage(attributes)
        if span.usage is None or span.usage.input_tokens is None:
            span.usage = None if plain == NO_USAGE else plain
        else:
            span.usage = msgspec.structs.replace(span.usage, cost_usd=plain.cost_usd)
        if (attempt := count(get("attempt")) or 1) > 1:
            attributes[names.RETRIES] = attempt - 1
    elif kind == "permission_wait":
        span.permission = {"accept": "allow", "reject": "deny"}.get(str(get("decision")))
        span.permission_by = decider(get("source"))
    elif kind == "execution" and span.status == "error" and span.exit_code is None:
        attributes[names.UNSEEN] = ["exit_codes"]
    elif kind == "hook":
        span.label = text(get("hook_name") or get("hook_event"))
        if count(get("num_blocking")):
            attributes[names.HOOK_BLOCKED] = True
    elif kind == "interaction":
        _copy(attributes, names.DURATION_MS, number(get("interaction.duration_ms")))


def _codex(span: Span) -> None:
    """Codex traces its own functions. A tool call is the span that holds its result event."""
    attributes = span.attributes
    get = attributes.get
    span.prompt_id = text(get("turn.id") or get("turn_id"))
    span.session_id = text(get("conversation.id"))
    if span.name == "session_task.turn":
        span.kind = "interaction"
        span.session_id = text(get("thread.id"))
        _copy(attributes, names.CONFIG_PREFIX + "model", get("model"))
        _copy(attributes, names.CONFIG_PREFIX + "effort", get("codex.turn.reasoning_effort"))
    elif span.name == "try_run_sampling_request" or span.usage:
        span.kind = "model"
    for event in span.events:
        said = event.attributes
        name = said.get("event.name")
        if name == "codex.tool_result":
            span.kind = "tool"
            span.label = text(said.get("tool_name"))
            span.call_id = text(said.get("call_id"))
            if flag(said.get("success")) is False:
                span.status = "error"
            elif not flag(said.get("mcp_tool")):
                # A command that exits with an error is still reported as a success.
                attributes[names.UNSEEN] = ["exit_codes", "failed_tool_calls"]
        elif name == "codex.tool_decision":
            denied = str(said.get("decision")).lower().startswith(("denied", "abort"))
            span.permission = "deny" if denied else "allow"
            span.permission_by = decider(str(said.get("source", "")).lower())


def _copy(attributes: Attributes, key: str, value: Any) -> None:
    if value is not None:
        attributes[key] = value
