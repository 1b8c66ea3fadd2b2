"""Every attribute, event, metric and variable name that we write, once.

The GenAI conventions are still in development and their constants in the semantic conventions
package are private, so the standard names are spelled out here too. Names that only other
tools write belong to the reader of that format.
"""

from typing import Final, Literal, get_args

SCOPE_NAME: Final = "agent_otel"

# Identity, on every span
KIND: Final = "agent_otel.kind"
PROMPT_ID: Final = "prompt.id"
SESSION_ID: Final = "session.id"
CONVERSATION_ID: Final = "gen_ai.conversation.id"
USER_ID: Final = "user.id"
USER_HASH: Final = "user.hash"

# Any span
NAME: Final = "agent_otel.name"
OPERATION: Final = "gen_ai.operation.name"
OUTCOME: Final = "agent_otel.outcome"
OUTCOME_REASON: Final = "agent_otel.outcome.reason"
ENDED_BY: Final = "agent_otel.ended_by"
RETRY_OF: Final = "agent_otel.retry_of"
UNFINISHED: Final = "agent_otel.unfinished"
ANCESTOR_ID: Final = "agent_otel.ancestor_id"
SHORTENED: Final = "agent_otel.shortened"
MESSAGES_OMITTED: Final = "agent_otel.messages_omitted"
# Failures
ERROR_TYPE: Final = "error.type"
ERROR_CLASS: Final = "agent_otel.error.class"
ERROR_ATTRIBUTION: Final = "agent_otel.error.attribution"
ERROR_CONFIDENCE: Final = "agent_otel.error.confidence"
ERROR_ACTION: Final = "agent_otel.error.action"
ERROR_PROPAGATED: Final = "agent_otel.error.propagated"
CODE_FILE: Final = "code.file.path"
CODE_LINE: Final = "code.line.number"
CODE_FUNCTION: Final = "code.function.name"
EXCEPTION_TYPE: Final = "exception.type"

# Interactions and subagents
AGENT_NAME: Final = "gen_ai.agent.name"
PROMPT_LENGTH: Final = "agent_otel.prompt.length"
TASK: Final = "agent_otel.task"
SUCCESS_CRITERIA: Final = "agent_otel.success_criteria"
RISK: Final = "agent_otel.risk"
CONFIG_PREFIX: Final = "agent_otel.config."
RESUMED: Final = "agent_otel.resumed"
WRAPPER: Final = "agent_otel.wrapper"
# An adapter or a reader would have seen any model or tool call within this span.
WATCHED: Final = "agent_otel.watched"
TOTAL_PREFIX: Final = "agent_otel.total."

# Model calls
PROVIDER: Final = "gen_ai.provider.name"
REQUEST_MODEL: Final = "gen_ai.request.model"
REQUEST_STREAM: Final = "gen_ai.request.stream"
RESPONSE_MODEL: Final = "gen_ai.response.model"
RESPONSE_ID: Final = "gen_ai.response.id"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK: Final = "gen_ai.response.time_to_first_chunk"
COST: Final = "agent_otel.cost_usd"
SERVER_ADDRESS: Final = "server.address"
# The part of the cache writes that lasts an hour, and costs more.
CACHE_WRITE_1H: Final = "agent_otel.cache_write_1h_tokens"
TOOL_CALLS_REQUESTED: Final = "agent_otel.tool_calls_requested"
# The reply could not be read, so it may have asked for some.
TOOL_CALLS_HIDDEN: Final = "agent_otel.tool_calls_hidden"
# How many of those only carried the agent's answer, and so have no span.
ANSWER_CALLS: Final = "agent_otel.answer_calls"
# The ids of those that wait for approval.
WAITING_CALLS: Final = "agent_otel.waiting_calls"
# The span's tokens are the sum of several requests.
SUMMED: Final = "agent_otel.summed"
USAGE: Final = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
# Where a span says what it observed, when the names above are on another span of the same call.
DUPLICATE_USAGE: Final = {
    **{field: name.replace("gen_ai.", "agent_otel.") for field, name in USAGE.items()},
    "cost_usd": "agent_otel.usage.cost_usd",
}
TOTALS: Final = {
    field: TOTAL_PREFIX + field
    for field in (*USAGE, "cost_usd", "model_calls", "tool_calls", "failed_tool_calls")
}

# Tools
TOOL_NAME: Final = "gen_ai.tool.name"
TOOL_CALL_ID: Final = "gen_ai.tool.call.id"
TOOL_ARGUMENT_SHAPES: Final = "agent_otel.tool.arguments"
TOOL_ARGUMENT_PREFIX: Final = "agent_otel.tool.argument."
TOOL_REPEATS: Final = "agent_otel.tool.repeats"
RESULT_SHAPE: Final = "agent_otel.tool.result"
RESULT_PREFIX: Final = "agent_otel.tool.result."
COVERAGE_INTENDED: Final = "agent_otel.coverage.intended"
COVERAGE_ACTUAL: Final = "agent_otel.coverage.actual"
COVERAGE_FILTER_PREFIX: Final = "agent_otel.coverage.filter."
COVERAGE_RISK: Final = "agent_otel.coverage.risk"
COVERAGE_REASON: Final = "agent_otel.coverage.reason"
LINES_ADDED: Final = "agent_otel.edit.lines_added"
LINES_REMOVED: Final = "agent_otel.edit.lines_removed"
EDIT_ACCEPTED: Final = "agent_otel.edit.accepted"
EXIT_CODE: Final = "process.exit.code"

# Permissions and hooks
PERMISSION_DECISION: Final = "agent_otel.permission.decision"
PERMISSION_BY: Final = "agent_otel.permission.by"
PERMISSION_RISK: Final = "agent_otel.permission.risk"
# On a tool: the id of the wait, not beneath it, whose decision covers it.
PERMISSION_WAIT: Final = "agent_otel.permission.wait"
HOOK_BLOCKED: Final = "agent_otel.hook.blocked"
HOOK_REASON: Final = "agent_otel.hook.reason"

# Handoffs and skills
HANDOFF_TARGET: Final = "gen_ai.transfer.target.name"
SKILL_NAME: Final = "gen_ai.skill.name"
SKILL_STATUS: Final = "agent_otel.skill.status"

# Context assembly and compaction
CONTEXT_INCLUDED: Final = "agent_otel.context.included"
CONTEXT_DROPPED: Final = "agent_otel.context.dropped"
CONTEXT_MISSING: Final = "agent_otel.context.missing"
CONTEXT_TOKENS: Final = "agent_otel.context.tokens"
REF: Final = "agent_otel.ref"
REF_VERSION: Final = "agent_otel.ref.version"
REF_TOKENS: Final = "agent_otel.ref.tokens"
REF_COMPRESSION: Final = "agent_otel.ref.compression"
REF_REQUIRED: Final = "agent_otel.ref.required"
REF_REASON: Final = "agent_otel.ref.reason"
TOKENS_BEFORE: Final = "agent_otel.compaction.tokens_before"
TOKENS_AFTER: Final = "agent_otel.compaction.tokens_after"

# Decisions and evaluations
DECISION_CHOICE: Final = "agent_otel.decision.choice"
DECISION_CONFIDENCE: Final = "agent_otel.decision.confidence"
DECISION_DROPPED: Final = "agent_otel.decision.dropped"
DECISION_EVIDENCE: Final = "agent_otel.decision.evidence"
DECISION_REPEATS: Final = "agent_otel.decision.repeats"
EVALUATION_NAME: Final = "gen_ai.evaluation.name"
EVALUATION_SCORE: Final = "gen_ai.evaluation.score.value"
EVALUATION_LABEL: Final = "gen_ai.evaluation.score.label"

# Content, recorded only on request
PROMPT_TEXT: Final = "agent_otel.prompt.text"
INPUT_MESSAGES: Final = "gen_ai.input.messages"
SYSTEM_INSTRUCTIONS: Final = "gen_ai.system_instructions"
OUTPUT_MESSAGES: Final = "gen_ai.output.messages"
TOOL_ARGUMENTS: Final = "gen_ai.tool.call.arguments"
TOOL_RESULT: Final = "gen_ai.tool.call.result"
EXCEPTION_MESSAGE: Final = "exception.message"

# Spans made from other formats
# "arrival" if a span's times are when its events reached us, "events" if they are the stamps of
# the events around it, "partial" if it was shipped with a time missing. Absent if the source
# timed the span itself.
TIMING: Final = "agent_otel.timing"
MESSAGES: Final = "agent_otel.messages"
RETRIES: Final = "agent_otel.retries"
SYNTHETIC: Final = "agent_otel.synthetic"
# The names of the facts that this span's source cannot show, such as "exit_codes".
UNSEEN: Final = "agent_otel.unseen"
# In a portable file: the span belongs to no turn.
LOOSE: Final = "agent_otel.loose"

# Links
LINK_TYPE: Final = "agent_otel.link"

# Audit events only
REVIEW_OUTCOME: Final = "agent_otel.review.outcome"
REVIEW_REASON: Final = "agent_otel.review.reason"
DURATION_MS: Final = "agent_otel.duration_ms"
SUCCESS: Final = "agent_otel.success"
MCP_SERVER: Final = "agent_otel.mcp.server"
MCP_STATUS: Final = "agent_otel.mcp.status"
TRANSPORT: Final = "network.transport"
MODE_FROM: Final = "agent_otel.permission_mode.from"
MODE_TO: Final = "agent_otel.permission_mode.to"

# Span events
EVENT_EXCEPTION: Final = "exception"
EVENT_CONTEXT_INCLUDE: Final = "agent_otel.context.include"
EVENT_CONTEXT_DROP: Final = "agent_otel.context.drop"

# Log events
EVENT_USER_PROMPT: Final = "agent_otel.user_prompt"
EVENT_TOOL_DECISION: Final = "agent_otel.tool_decision"
EVENT_TOOL_RESULT: Final = "agent_otel.tool_result"
EVENT_MCP_CONNECTION: Final = "agent_otel.mcp_server_connection"
EVENT_PERMISSION_MODE: Final = "agent_otel.permission_mode_changed"
EVENT_TURN_SUMMARY: Final = "agent_otel.turn_summary"
EVENT_REVIEW: Final = "agent_otel.review"
EVENT_CANARY: Final = "agent_otel.doctor"
EVENT_EVALUATION: Final = "gen_ai.evaluation.result"

# Metrics
METRIC_TOKEN_USAGE: Final = "gen_ai.client.token.usage"
METRIC_MODEL_DURATION: Final = "gen_ai.client.operation.duration"
METRIC_TIME_TO_FIRST_CHUNK: Final = "gen_ai.client.operation.time_to_first_chunk"
METRIC_TOOL_DURATION: Final = "gen_ai.execute_tool.duration"
METRIC_TURN_DURATION: Final = "gen_ai.invoke_agent.duration"
METRIC_TOOL_FAILURES: Final = "agent_otel.tool.failures"
METRIC_PERMISSION_WAIT: Final = "agent_otel.permission.wait.duration"
METRIC_OUTCOMES: Final = "agent_otel.turn.outcomes"
METRIC_STEPS: Final = "agent_otel.turn.steps"
METRIC_COST: Final = "agent_otel.cost"
METRIC_SKILLS: Final = "agent_otel.skills"
METRIC_CONTEXT_MISSING: Final = "agent_otel.context.required_missing"
METRIC_COVERAGE_RISKS: Final = "agent_otel.coverage.risks"
METRIC_SESSIONS: Final = "agent_otel.sessions"
TOKEN_TYPE: Final = "gen_ai.token.type"

# What a child process is given
ENV_TRACEPARENT: Final = "TRACEPARENT"
ENV_TRACESTATE: Final = "TRACESTATE"
ENV_BAGGAGE: Final = "BAGGAGE"
ENV_PROPAGATORS: Final = "OTEL_PROPAGATORS"
ENV_PROMPT_ID: Final = "AGENT_OTEL_PROMPT_ID"
ENV_SESSION_ID: Final = "AGENT_OTEL_SESSION_ID"
# The span of `agent-otel run`. An interaction directly beneath it is a turn in its own right.
ENV_WRAPPER: Final = "AGENT_OTEL_WRAPPER"
# The endpoint of its receiver, which writes to the journal that we write to ourselves.
ENV_RECEIVER: Final = "AGENT_OTEL_RECEIVER"
ENV_DIR: Final = "AGENT_OTEL_DIR"
ENV_DESTINATION: Final = "AGENT_OTEL_DESTINATION"

Outcome = Literal[
    "completed",
    "partial",
    "needs_review",
    "insufficient_data",
    "refused",
    "suspended",
    "cancelled",
    "failed",
]
ErrorClass = Literal[
    "auth",
    "cancelled",
    "conflict",
    "context_limit",
    "invalid_input",
    "invalid_output",
    "network",
    "not_found",
    "permission",
    "process_exit",
    "rate_limit",
    "timeout",
    "unavailable",
    "unknown",
]
OUTCOMES: Final[tuple[str, ...]] = get_args(Outcome)
ERROR_CLASSES: Final[tuple[str, ...]] = get_args(ErrorClass)
