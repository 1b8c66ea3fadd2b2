"""LangChain and LangGraph beyond the one scenario."""

import json
import textwrap

import pytest

from support import scenario, wire
from support.journals import outlines
from support.processes import cli

pytestmark = scenario.on("langgraph")

HEAD = """
import asyncio
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
model = ChatOpenAI(model="m", base_url=URL, stream_usage=True)
HELLO, THREAD = {"messages": [("user", "Hello")]}, {"configurable": {"thread_id": "t"}}
"""
CALL = "chat m in=10007 out=100"


@pytest.fixture
def traced(server, tmp_path, journal):
    def run(source, *replies, env=None):
        """Each reply is the names of the tools that the model asks for."""
        for asked in replies:
            server.script.append(
                wire.Answer(tools=[(name, {"text": "x"}) for name in asked.split()])
            )
        scenario.run_on("langgraph", server, tmp_path, HEAD + textwrap.dedent(source), env)
        return outlines(journal)

    return run


def audit(*keys):
    facts = json.loads(cli("audit", "--json").stdout)
    return [facts[key] if key in facts else facts["usage"][key] for key in keys]


@pytest.mark.parametrize(
    "way",
    [
        "agent.invoke(HELLO)",
        "list(agent.stream(HELLO, stream_mode='messages'))",
        "asyncio.run(agent.ainvoke(HELLO))",
        "asyncio.run(drain(agent.astream(HELLO, stream_mode='messages')))",
        "asyncio.run(drain(agent.astream_events(HELLO)))",
    ],
)
def test_an_agent_within_a_tool_is_a_subagent_and_the_tool_is_current(traced, way):
    source = f"""
        async def drain(events):
            return [event async for event in events]

        @tool
        @agent_trace.tool(keep=["text"])
        def ask(text: str):
            "Asks."
            create_agent(model, [], name="helper").invoke(HELLO)
            agent_trace.current().exited(3)

        agent = create_agent(model, [ask], name="boss")
        {way}
    """
    assert traced(source, "ask", "", "") == [
        [
            "interaction boss",
            f"  {CALL}",
            "  execute_tool ask exit_code=3 error=nonzero_exit",
            "    invoke_agent helper",
            f"      {CALL}",
            f"  {CALL}",
        ]
    ]
    rows = cli("query", "SELECT attr(arguments, 'text') FROM spans WHERE kind = 'tool'", "--json")
    assert '"x"' in rows.stdout


def test_a_chain_is_a_turn_and_so_is_a_lone_call_and_neither_outlasts_itself(traced):
    source = """
        from langchain_core.output_parsers import StrOutputParser
        from langchain_core.prompts import ChatPromptTemplate
        prompt = ChatPromptTemplate([("user", "{word}")])
        prompt.invoke({"word": "no turn"})
        chain = (prompt | model | StrOutputParser()).with_config(run_name="chain")

        async def main():
            await chain.ainvoke({"word": "Hello"})
            await model.ainvoke("Hello")

        asyncio.run(main())
        chunks = model.stream("Hello")
        next(chunks)
        chain.invoke({"word": "Hello"})
        list(chunks)
    """
    chain = ["interaction chain", f"  {CALL}"]
    assert traced(source, "", "", "", "") == [chain, [CALL], [CALL], chain]


def test_prompts_that_are_sent_together_are_each_one_call(traced):
    source = """
        from langchain_core.messages import HumanMessage
        with agent_trace.interaction():
            model.generate([[HumanMessage("one")], [HumanMessage("two")]])
            model.batch(["three", "four"])
    """
    assert traced(source, *[""] * 4) == [["interaction", *[f"  {CALL}"] * 4]]


def test_a_model_that_no_hook_reaches_is_read_from_its_message(traced):
    source = """
        agent_otel.uninstrument()
        agent_otel.instrument("langchain")
        from langchain_anthropic import ChatAnthropic
        list(ChatAnthropic(model="m", base_url=URL[:-3], api_key="made-up").stream("Hello"))
    """
    traced(source, "find")
    assert audit("model_calls", "input_tokens", "cache_write_tokens", "tool_calls") == [
        1,
        10007,
        1000,
        None,
    ]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_run_that_resumes_in_another_process_is_the_same_turn(traced, mode):
    source = f"""
        from langgraph.checkpoint.sqlite import SqliteSaver
        ask = HumanInTheLoopMiddleware(dict(publish=True, delete=True), interrupt_mode={mode!r})
        with SqliteSaver.from_conn_string("state.db") as saver:
            agent = create_agent(model, GUARDED, middleware=[ask], checkpointer=saver)
            waiting = agent.get_state(THREAD).interrupts
            kinds = dict(publish=dict(type="approve"), delete=dict(type="reject"))
            if {mode!r} == "batched":
                answer = dict(decisions=list(kinds.values()))
            else:
                answer = dict((each.id, kinds[each.value["name"]]) for each in waiting)
            agent.invoke(Command(resume=answer) if waiting else HELLO, THREAD)
    """
    traced(source, "publish delete")
    assert audit("outcomes", "tool_calls") == [{"suspended": 1}, 0]
    traced(source, "")

    decisions = {"allow": {"user": 1}, "deny": {"user": 1}}
    assert audit("turns", "tool_calls", "denied_tool_calls", "permissions") == [1, 2, 1, decisions]


def test_a_tool_that_interrupts_is_one_call_and_no_failure(traced):
    source = """
        @tool
        def ask(text: str):
            "Asks."
            with agent_trace.step("mine"):
                return interrupt("Well?")

        agent = create_agent(model, [ask], checkpointer=InMemorySaver())
        with agent_trace.interaction():
            agent.invoke(HELLO, THREAD)
            agent.invoke(Command(resume="yes"), THREAD)
    """
    traced(source, "ask", "")
    assert audit("turns", "tool_calls", "error_spans", "turns_not_observed") == [1, 1, 0, {}]


def test_a_structured_response_is_no_tool_call(traced):
    source = """
        from pydantic import BaseModel
        from langchain.agents.structured_output import ToolStrategy

        class Reply(BaseModel):
            text: str

        create_agent(model, [], response_format=ToolStrategy(Reply)).invoke(HELLO)
        model.with_structured_output(Reply, method="function_calling").invoke("Hello")
    """
    traced(source, "Reply", "Reply")
    assert audit("turns", "tool_calls", "turns_not_observed") == [2, 0, {}]


@pytest.mark.parametrize(
    "call", ["create_agent(model, [lookup]).invoke(HELLO)", "model.invoke('Hi')"]
)
def test_beside_another_instrumentor_each_call_counts_once(traced, call):
    source = f"""
        from openinference.instrumentation.langchain import LangChainInstrumentor
        LangChainInstrumentor().instrument()
        {call}
    """
    is_agent = "agent" in call
    traced(source, "lookup" * is_agent, "")
    calls = 1 + is_agent
    assert audit("turns", "model_calls", "input_tokens", "tool_calls") == [
        1,
        calls,
        10007 * calls,
        is_agent,
    ]


def test_with_content_on_the_turn_has_its_prompt_and_answer(traced):
    source = "create_agent(model, [lookup], system_prompt='Be brief').invoke(HELLO)"
    traced(source, "lookup", "", env={"AGENT_OTEL_CONTENT": "local"})

    turn, *_, last = json.loads(cli("show", "--json", "--content").stdout)["spans"]
    assert turn["content"]["agent_otel.prompt.text"] == "Hello"
    assert "Hello, world" in turn["content"]["gen_ai.output.messages"]
    assert "Be brief" in last["content"]["gen_ai.system_instructions"]
    history = json.loads(last["content"]["gen_ai.input.messages"])
    assert [message["parts"][-1]["type"] for message in history[-2:]] == [
        "tool_call",
        "tool_call_response",
    ]
