"""One CLI process: the options that it starts with, and the model calls in its messages."""

import dataclasses
import os
from typing import Any

import claude_agent_sdk as sdk
from msgspec.structs import astuple

from agent_otel import agent_trace, conventions
from agent_otel.integrations.claude_agent_sdk.tools import Tools, contained
from agent_otel.record import clock
from agent_otel.runs.formats.claude_code import tracing
from agent_otel.runs.formats.claude_code.usage import by_model_in, of_message
from agent_otel.semantics.usage import NO_USAGE, remainder, total_usage

_SUMMED = "claude_agent_sdk.summed_calls"
_READ_EVENTS = ("message_start", "content_block_delta", "message_delta")


class Session:
    def __init__(self, options: sdk.ClaudeAgentOptions) -> None:
        self.turn: agent_trace.Interaction | None = None
        # The latest message that a client has read.
        self.last: object = None
        self._given = options
        self._tools = Tools(lambda: self.turn)
        self._cli_has_spans = self._inherits_session = False
        self._requested_at: int | None = None
        self._call: agent_trace.Model | None = None
        self._usage: dict[str, Any] = {}
        # The CLI reports running totals. These say how much of them is on spans already.
        self._recorded = NO_USAGE
        self._cost = self._turn_cost = 0.0
        # A resumed session's totals start from those of earlier processes, which we do not know.
        self._has_baseline = not (options.resume or options.continue_conversation)

    def begin_turn(self, prompt: object) -> agent_trace.Interaction:
        self._turn_cost = 0.0
        self._inherits_session = bool(agent_trace.current())
        text = prompt if isinstance(prompt, str) else None
        self.turn = agent_trace.interaction(agent="claude", prompt=text)
        return self.turn

    def options(self) -> sdk.ClaudeAgentOptions:
        """The harness's options, with what recording needs."""
        given = self._given
        # The CLI's own export would bypass our scrubber, so only the user switches it on.
        self._cli_has_spans = tracing.exports_spans({**os.environ, **given.env})
        return dataclasses.replace(
            given,
            hooks=self._tools.hooks(given.hooks or {}),
            can_use_tool=given.can_use_tool and self._tools.waiting_on(given.can_use_tool),
            # Only these messages have a call's final output count.
            include_partial_messages=True,
        )

    def read(self, message: sdk.Message) -> bool:
        """Record what `message` says. False if the harness did not ask for its kind."""
        is_request = isinstance(message, sdk.SystemMessage) and (
            message.subtype == "status" and message.data.get("status") == "requesting"
        )
        with contained():
            if is_request:
                self._requested_at = clock.now()
            elif self.turn is not None and self.turn.span_id:
                self._read(self.turn, message)
        partial = is_request or isinstance(message, sdk.StreamEvent)
        return self._given.include_partial_messages or not partial

    def end_work(self) -> None:
        """The turn is over, so nothing within it will report its end."""
        with contained():
            self._end_call()
            self._tools.end_all()
        self.turn = None

    def _read(self, turn: agent_trace.Interaction, message: sdk.Message) -> None:
        if isinstance(message, sdk.StreamEvent):
            if message.parent_tool_use_id is None:
                self._read_event(message.event)
        elif isinstance(message, sdk.ResultMessage):
            self._read_result(turn, message)
        elif isinstance(message, sdk.SystemMessage) and message.subtype == "init":
            if not self._inherits_session:
                turn.update(session_id=message.data.get("session_id"))
        else:
            self._tools.read(message)

    def _read_event(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._end_call()
            self._usage = {**event["message"].get("usage", {}), "output_tokens": 0}
            self._call = self._start_call(event["message"].get("model"), self._requested_at)
            self._requested_at = None
        elif kind == "message_delta":
            self._usage.update((k, n) for k, n in event.get("usage", {}).items() if n is not None)
        if self._call is not None and kind in _READ_EVENTS:
            self._call.record(event)
        elif kind == "message_stop":
            self._end_call()

    def _start_call(self, model: str | None, at: int | None = None) -> agent_trace.Model:
        call = agent_trace.model(model, parent=self.turn).start(at=at)
        if self._cli_has_spans:
            call.counted_elsewhere()
        return call

    def _end_call(self) -> None:
        if self._call is not None:
            self._call.end()
            self._call = None
            self._recorded = total_usage([self._recorded, of_message(self._usage, final=True)])

    def _read_result(self, turn: agent_trace.Interaction, result: sdk.ResultMessage) -> None:
        self._end_call()
        self._record_the_rest(result.model_usage or {})
        if result.total_cost_usd is not None:
            if self._has_baseline:
                self._turn_cost += max(0.0, result.total_cost_usd - self._cost)
                turn.annotate(**{conventions.COST: self._turn_cost})
            self._cost = result.total_cost_usd
        self._has_baseline = True
        if result.is_error:  # Its subtype can say "success" all the same.
            subtype = "_OTHER" if result.subtype == "success" else result.subtype
            turn.fail(result.api_error_status or subtype)

    def _record_the_rest(self, model_usage: dict[str, Any]) -> None:
        """Subagents' calls and the CLI's own are not streamed, so one span has their sum."""
        totals = total_usage([NO_USAGE, *by_model_in(model_usage).values()])
        rest = remainder(totals, self._recorded)
        self._recorded = total_usage([self._recorded, rest])
        if (rest.input_tokens or rest.output_tokens) and self._has_baseline:
            call = self._start_call(next(iter(model_usage)) if len(model_usage) == 1 else None)
            call.annotate(**{_SUMMED: True, conventions.SUMMED: True})
            call.usage(*(count or 0 for count in astuple(rest)[:4]))
            call.end()
