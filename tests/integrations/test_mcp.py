"""A trace crosses to an MCP server and back in `params._meta`, with the official SDK."""

import json
import os
import subprocess

import pytest

from agent_otel import conventions as names
from support.collector import Collector
from support.processes import run, script

pytest.importorskip("mcp")

SERVER = """
    import os
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.types import ListRootsRequest, ListRootsResult

    server = MCPServer("orders")

    @server.tool()
    def find(ctx: Context) -> str:
        with agent_trace.step("find", parent=ctx.request_context.meta):
            return os.environ.get("TRACEPARENT", "no parent at start")

    @server.tool()
    @agent_trace.step
    def plain() -> str:
        return "found"

    @server.tool()
    async def confirm(ctx: Context) -> str:
        with agent_trace.step("confirm", parent=ctx.request_context.meta):
            request = ListRootsRequest(params={"_meta": agent_trace.carrier()})
            await ctx.session.send_request(request, ListRootsResult)
        return "confirmed"

    @server.tool()
    def broken() -> str:
        raise ValueError

    server.run()
"""
CLIENT = """
    import contextlib, os, sys
    import anyio
    from mcp import ClientSession, StdioServerParameters, stdio_client
    from mcp.types import ListRootsResult

    async def roots(context):
        with agent_trace.step("roots", parent=context.meta):
            return ListRootsResult(roots=[])

    async def call(session, name, **options):
        with agent_trace.tool(name) as tool, agent_trace.execution():
            result = await session.call_tool(name, **({"meta": agent_trace.carrier()} | options))
            tool.result(result)
            return result

    async def main():
        server = StdioServerParameters(command=sys.executable, args=sys.argv[1:])
        async with contextlib.AsyncExitStack() as stack:
            with agent_trace.interaction("first"):
                with agent_trace.detached():
                    streams = await stack.enter_async_context(stdio_client(server))
                    session = ClientSession(*streams, list_roots_callback=roots)
                    await stack.enter_async_context(session)
                    await session.initialize()
                print((await call(session, "find")).content[0].text)
            with agent_trace.interaction("second", "session-1"):
                await call(session, "find")
                await call(session, "plain", meta=None)
                await call(session, "confirm")
                await call(session, "broken")

    anyio.run(main)
"""


@pytest.fixture
def exchange(tmp_path):
    """What the client printed, and the spans of both sides."""
    server = script(tmp_path, SERVER, "server.py")[1]
    with Collector() as collector:
        done = run([*script(tmp_path, CLIENT), server], env=collector.env())
        return done.stdout, collector.spans


def test_a_servers_work_nests_under_the_call_that_asked_for_it(exchange):
    printed, spans = exchange
    by_id = {span["span_id"]: span for span in spans}

    def lineage(span):
        parent = by_id.get(span["parent_id"])
        return [
            *(lineage(parent) if parent else [span["attributes"][names.PROMPT_ID]]),
            span["name"],
        ]

    steps = [span for span in spans if span["name"].startswith("step")]
    assert printed == "no parent at start\n"
    assert sorted(" > ".join(lineage(span)) for span in steps) == [
        "first > interaction > execute_tool find > execution > step find",
        "second > interaction > execute_tool confirm > execution > step confirm",
        "second > interaction > execute_tool confirm > execution > step confirm > step roots",
        "second > interaction > execute_tool find > execution > step find",
        "second > interaction > execute_tool plain > execution > step plain",
    ]
    for span in steps:
        if span["name"] != "step plain":  # The SDK passes on the trace, but not our ids.
            assert span["attributes"][names.PROMPT_ID] == lineage(span)[0]
    (failed,) = (span for span in spans if names.ERROR_TYPE in span["attributes"])
    assert failed["name"] == "execute_tool broken"


def test_a_stdio_server_writes_only_its_replies_even_when_export_fails(tmp_path):
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    requests = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "plain"}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Collector(listening=False) as refusing:
        env = {**os.environ, **refusing.env()}
        with subprocess.Popen(script(tmp_path, SERVER), env=env, text=True, **pipes) as server:
            for request in requests:
                print(json.dumps({"jsonrpc": "2.0", **request}), file=server.stdin, flush=True)
                if "id" in request:
                    assert json.loads(server.stdout.readline())["id"] == request["id"]
            rest, said = server.communicate(timeout=60)

    assert rest == ""
    assert "agent-otel" in said
