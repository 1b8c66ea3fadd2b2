"""The names that other tracing libraries give to a span's kind, its usage and its call."""

import functools
import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from agent_otel import conventions as names
from agent_otel.semantics import json_attributes
from agent_otel.semantics.coerce import count, integer, number, text
from agent_otel.semantics.repeats import fingerprint
from agent_otel.semantics.usage import NO_USAGE, Usage

OPERATIONS = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "embeddings": "model",
    "realtime_inference": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "invoke_graph": "agent",
    "invoke_swarm": "agent",
    "agent_handoff": "handoff",
}
OPERATION_OF = {
    "model": "chat",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "interaction": "invoke_agent",
}
# How the conventions name the spans of requests and queries.
_NAME_PARTS = (
    ("http.request.method", "http.route"),
    ("http.method", "http.route"),
    ("db.operation.name", "db.collection.name"),
    ("db.operation", "db.sql.table"),
    ("rpc.service", "rpc.method"),
    ("mcp.method.name", ""),
    ("rpc.method", ""),
)
_VERBS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "SELECT", "INSERT", "UPDATE")
# Spans that some libraries name by the convention, without its attribute.
_NAMED_BY_OPERATION = ("execute_tool ", "invoke_agent ", "generate_content ", "call_llm")
# A step that only builds a request, which some instrumentors mark as a model call.
_PREPARES = re.compile(r"\._?(?:prepare|format|validate|get_messages)")
# The finish reasons of a reply that asks for a tool.
_ASKS_FOR_A_TOOL = frozenset({"tool_calls", "tool_call", "tool_use", "function_call"})
_REQUESTED_CALL = re.compile(
    r"(?:llm\.output_messages\.0\.message|gen_ai\.completion\.0)\.tool_calls\.(\d+)\."
)
# Google's ADK keeps this span open while tools run. The one beneath it is the request.
STAYS_OPEN = "call_llm"
DEFERRAL = "pydantic_ai.tool.deferral.name"
# What a framework that withholds a tool's arguments writes in their place.
_WITHHELD = frozenset({"", "{}", "None", "__REDACTED__", "[REDACTED]", "<REDACTED>"})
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
    "ai.embed.doembed": "model",
    "ai.embedmany.doembed": "model",
    "ai.embed": "step",
    "ai.embedmany": "step",
    "ai.generatetext": "agent",
    "ai.streamtext": "agent",
    "ai.generateobject": "agent",
    "ai.streamobject": "agent",
}
# For each field of `Usage`, its names from the most to the least preferred.
_USAGE_NAMES = (
    (
        names.USAGE["input_tokens"],
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "llm.usage.prompt_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    (
        names.USAGE["output_tokens"],
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "llm.usage.completion_tokens",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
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
    ),
    (
        names.USAGE["reasoning_tokens"],
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
    ),
    (names.COST, "operation.cost", "gen_ai.usage.cost", "llm.cost.total", "gen_ai.cost.total_cost"),
)
USAGE_KEYS = frozenset(key for keys in _USAGE_NAMES for key in keys)
_MODEL_KEYS = (
    names.RESPONSE_MODEL,
    names.REQUEST_MODEL,
    "llm.model_name",
    "embedding.model_name",
    "langfuse.observation.model.name",
    "ai.model.id",
    "model",
)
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
    "mlflow.spanInputs",
    "langfuse.observation.input",
)
_EXIT_KEYS = (names.EXIT_CODE, "process.exit_code", "tool.exit_code", "exit_code")
# The instrumentation scopes whose input count always leaves the cache out.
_WITHOUT_CACHE = frozenset({"opentelemetry.instrumentation.bedrock"})
_AGENT_KEYS = (names.AGENT_NAME, "gen_ai.workflow.name", "agent.name", "agent_name")


class Keys(NamedTuple):
    """Which of the many names for each thing a span has."""

    usage: tuple[str, ...] | None
    model: str
    provider: str
    tool: str
    call_id: str
    agent: str
    kind: str
    arguments: str
    exit_code: str
    # Some of its facts are inside JSON text.
    has_json: bool


@functools.lru_cache(maxsize=1024)
def keys_among(present: tuple[str, ...], usage_keys: tuple[tuple[str, ...], ...] = ()) -> Keys:
    """A library writes the same few sets of keys again and again. An absent name is "".

    `usage_keys` has more names for each field of `Usage`.
    """

    def chosen(keys: tuple[str, ...]) -> str:
        return next((key for key in keys if key in present), "")

    pairs = zip_longest(_USAGE_NAMES, usage_keys, fillvalue=())
    usage = tuple(chosen((*usual, *more)) for usual, more in pairs)
    others = (_MODEL_KEYS, _PROVIDER_KEYS, _TOOL_KEYS, _CALL_ID_KEYS, _AGENT_KEYS, _KIND_KEYS)
    model, provider, tool, call_id, agent, kind = map(chosen, others)
    return Keys(
        usage if any(usage) else None,
        *(model, provider, tool, call_id, agent, kind, chosen(_ARGUMENT_KEYS), chosen(_EXIT_KEYS)),
        has_json=not json_attributes.KEYS.isdisjoint(present),
    )


def kind_of(name: str, attributes: Mapping[str, Any], keys: Keys, *, failed: bool = False) -> str:
    if attributes.get("logfire.span_type") == "pending_span":  # It announces one that is to come.
        return "detail"
    # Logfire has one span for asking for a stream, and a later one that reports the call.
    is_logfires = "async" in attributes and attributes.get("logfire.span_type") == "span"
    if is_logfires and not (keys.usage or failed or names.RESPONSE_ID in attributes):
        return "step"
    operation = attributes.get(names.OPERATION)
    if operation is None and f"{name} ".startswith(_NAMED_BY_OPERATION):
        operation = "chat" if name == "call_llm" else name.partition(" ")[0]
    if type(operation) is str and operation in OPERATIONS:
        # Google's ADK adds a span that only sums up the parallel calls before it.
        return "detail" if "(merged" in name else OPERATIONS[operation]
    if keys.kind and (stated := _STATED_KINDS.get(str(attributes[keys.kind]).lower())):
        return "step" if stated == "model" and not keys.usage and _PREPARES.search(name) else stated
    if "llm.request.type" in attributes or (keys.usage and keys.model):
        return "model"
    return "tool" if operation is None and names.TOOL_NAME in attributes else "other"


def tool_name(name: str, attributes: Mapping[str, Any], keys: Keys) -> str | None:
    return text(attributes.get(keys.tool) or name.removeprefix("execute_tool "))


def tool_arguments(attributes: Mapping[str, Any], keys: Keys) -> object:
    """The `fingerprint` of a tool's arguments, if its span shows them."""
    given = str(attributes[keys.arguments]) if keys.arguments else ""
    return None if given in _WITHHELD else fingerprint(given)


def held_back(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Our attributes for a tool call that a framework's span shows not to have run."""
    response = attributes.get("gcp.vertex.agent.tool_response")
    response = response[:64] if type(response) is str else ""
    if DEFERRAL in attributes or "This tool call requires confirmation" in response:
        return {names.OUTCOME: "suspended"}
    return {names.PERMISSION_DECISION: "deny"} if "This tool call is rejected." in response else {}


def tool_failed(attributes: Mapping[str, Any], keys: Keys, events: Sequence[Any]) -> bool:
    """Whether a tool's span shows a failure other than by its status."""
    get = attributes.get
    if "error" in (get("gen_ai.tool.status"), get("tool.status")) or get(names.ERROR_TYPE):
        return True
    # Some set the status to OK before the tool runs, which OpenTelemetry then keeps.
    raised = any(event.name == names.EVENT_EXCEPTION for event in events)
    return bool(integer(get(keys.exit_code))) or (raised and names.ENDED_BY not in attributes)


def tools_requested(attributes: Mapping[str, Any]) -> int:
    """How many tool calls a model's reply is known to have asked for."""
    if stated := attributes.get(names.TOOL_CALLS_REQUESTED):
        return count(stated) or 0
    reasons = attributes.get(names.FINISH_REASONS) or attributes.get("llm.finish_reason") or ()
    if not reasons:
        return 0
    if type(reasons) is str:
        reasons = re.findall(r"\w+", reasons)
    return int(
        isinstance(reasons, list | tuple) and not _ASKS_FOR_A_TOOL.isdisjoint(map(str, reasons))
    )


@functools.lru_cache(maxsize=1024)
def tool_calls_among(present: tuple[str, ...]) -> int:
    """The same, from the keys of a library that gives each part of a reply an attribute."""
    return len({found[1] for key in present if (found := _REQUESTED_CALL.match(key))})


def name_for(kind: str, given: str, structure: Mapping[str, Any]) -> str:
    """A name, from its kind and labels, for a span whose `given` name may be content."""
    get, keys = structure.get, keys_among(tuple(structure))
    operation = get(names.OPERATION) or OPERATION_OF.get(kind)
    subjects = {"model": keys.model, "tool": keys.tool, "agent": keys.agent}
    if kind in subjects:
        parts = (operation, get(subjects[kind]))
    else:
        verb = given.partition(" ")[0]
        described = (
            (get(first), get(second)) for first, second in _NAME_PARTS if first in structure
        )
        plain = operation or (verb if verb in _VERBS else "span" if kind == "other" else kind)
        parts = next(described, (plain, None))
    return " ".join(str(part) for part in parts if part)


def usage_in(
    attributes: Mapping[str, Any], keys: Sequence[str] | None, library: str = ""
) -> Usage | None:
    """`keys` has the name of each field of `Usage`, and `library` is the scope that wrote them."""
    if keys is None:
        return None
    *tokens, cost = map(attributes.get, keys)
    given, output, read, written, reasoning = map(count, tokens)
    # Some instrumentors pass on Anthropic's input count, which leaves the cache out.
    cached = (read or 0) + (written or 0)
    if given is not None and (given < cached or library in _WITHOUT_CACHE):
        given += cached
    usage = Usage(given, output, read, written, reasoning, number(cost))
    return None if usage == NO_USAGE else usage
