"""Pydantic AI beyond the one scenario."""

import json
import textwrap

import pytest

from support import scenario, wire
from support.journals import outlines
from support.processes import cli

pytestmark = scenario.on("pydantic_ai")

HEAD = """
import asyncio
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL))
"""
CALL = "chat m in=10007 out=100"


@pytest.fixture
def traced(server, tmp_path, journal):
    def run(source, *replies):
        for asked in replies:
            server.script.append(
                wire.Answer(tools=[(name, {"text": "x"}) for name in asked.split()])
            )
        scenario.run_on("pydantic_ai", server, tmp_path, HEAD + textwrap.dedent(source))
        return outlines(journal)

    return run


def audit(*keys):
    facts = json.loads(cli("audit", "--json").stdout)
    return [facts[key] if key in facts else facts["usage"][key] for key in keys]


@pytest.mark.parametrize(
    "way",
    [
        "await boss.run('Hello')",
        "async with boss.run_stream('Hello') as reply: await reply.get_output()",
        "async with boss.run_stream_events('Hello') as events: [e async for e in events]",
        "async with boss.iter('Hello') as nodes: [node async for node in nodes]",
    ],
)
def test_an_agent_within_a_tool_is_a_subagent_and_the_tool_is_current(traced, server, way):
    server.script.append(wire.Answer(words=(), tools=[("ask", {"text": "x"})]))
    source = f"""
        boss, helper = Agent(model, name="boss"), Agent(model, name="helper")

        @boss.tool_plain
        async def ask(text: str):
            await helper.run(text)
            agent_trace.current().fail("no_rows")

        async def main():
            {way}
            assert not agent_trace.current()

        asyncio.run(main())
    """
    assert traced(source, "", "") == [
        [
            "interaction boss",
            f"  {CALL}",
            "  execute_tool ask error=no_rows",
            "    invoke_agent helper",
            f"      {CALL}",
            f"  {CALL}",
        ]
    ]


def test_an_unknown_tool_fails_and_an_output_tool_is_no_call(traced):
    source = """
        from pydantic import BaseModel

        class Reply(BaseModel):
            text: str

        Agent(model, tools=[lookup], output_type=Reply).run_sync("Hello")
    """
    traced(source, "nonesuch", "final_result")
    assert audit("tool_calls", "failed_tool_calls", "turns_not_observed") == [1, 1, {}]


def test_a_denial_within_the_run_is_one_too(traced):
    source = """
        from pydantic_ai.capabilities import HandleDeferredToolCalls

        def refuse(context, requests):
            return DeferredToolResults(approvals={requests.approvals[0].tool_call_id: False})

        tools = [Tool(delete, requires_approval=True)]
        Agent(model, tools=tools, capabilities=[HandleDeferredToolCalls(refuse)]).run_sync("Hello")
    """
    traced(source, "delete", "")
    assert audit("tool_calls", "denied_tool_calls", "turns_not_observed") == [1, 1, {}]


@pytest.mark.parametrize(
    "set_up",
    [
        "Agent.instrument_all()",
        "import logfire; logfire.configure(console=False); logfire.instrument_pydantic_ai()",
        "import logfire; logfire.configure(console=False); logfire.instrument_openai()",
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_beside_other_instrumentation_each_call_counts_once(traced, server, set_up, stream):
    server.script.append(wire.Answer(words=(), tools=[("lookup", {"text": "x"})]))
    source = f"""
        {set_up}
        agent = Agent(model, tools=[lookup])
        agent.run_stream_sync("Hello").get_output() if {stream} else agent.run_sync("Hello")
    """
    traced(source, "")
    assert audit("turns", "model_calls", "input_tokens", "tool_calls") == [1, 2, 20014, 1]


def test_a_runs_result_can_be_recorded_whole(traced):
    source = """
        agent_otel.uninstrument()
        with agent_trace.model("m") as call:
            call.record(Agent(model, tools=[lookup]).run_sync("Hello"))
    """
    assert traced(source, "lookup", "") == [["chat m in=20014 out=200"]]
