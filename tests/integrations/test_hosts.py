"""The libraries that harnesses run on: anyio, FastAPI under uvicorn, and Logfire."""

import json
import os
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from support.collector import Collector
from support.models import ModelServer, usage_of
from support.processes import cli, run, script


def test_anyio_task_groups_and_reused_worker_threads_keep_their_turn(recorded):
    anyio = pytest.importorskip("anyio")

    @agent_trace.step
    async def back_on_the_loop():
        pass

    @agent_trace.step
    def on_a_worker():
        anyio.from_thread.run(back_on_the_loop)

    @agent_trace.tool
    async def work():
        await anyio.to_thread.run_sync(on_a_worker)

    async def turn(name):
        async with agent_trace.interaction(name), anyio.create_task_group() as group:
            group.start_soon(work)
            with anyio.move_on_after(0), agent_trace.step("cut short"):
                await anyio.sleep_forever()

    async def main():
        anyio.to_thread.current_default_thread_limiter().total_tokens = 2
        async with anyio.create_task_group() as group:
            for number in range(20):
                group.start_soon(turn, f"prompt-{number}")

    anyio.run(main)
    assert recorded.outline() == 20 * [
        "interaction",
        "  step cut short outcome=cancelled",
        "  execute_tool work",
        "    step on_a_worker",
        "      step back_on_the_loop",
    ]
    assert len({(s.trace_id, s.attributes[names.PROMPT_ID]) for s in recorded.spans}) == 20


APP = """
    import socket, sys
    import anthropic, uvicorn
    from fastapi import FastAPI, Request
    from fastapi.responses import StreamingResponse

    app = FastAPI()
    where = {"base_url": sys.argv[1], "api_key": "made-up"}
    ask = {"model": "m", "max_tokens": 9, "messages": [], "stream": True}
    client, blocking_client = anthropic.AsyncAnthropic(**where), anthropic.Anthropic(**where)

    async def text_of(events):
        async for event in events:
            if event.type == "content_block_delta":
                yield event.delta.text

    @app.get("/async/{prompt_id}")
    async def answer(prompt_id: str, request: Request):
        with agent_trace.interaction(prompt_id, parent=request.headers):
            with agent_trace.model("m") as call:
                events = call.stream(await client.messages.create(**ask))
            return StreamingResponse(text_of(events))

    @app.get("/sync/{prompt_id}")
    def answer_on_a_thread(prompt_id: str, request: Request):
        with agent_trace.interaction(prompt_id, parent=request.headers):
            events = agent_trace.model("m")(blocking_client.messages.create)(**ask)
        return StreamingResponse(e.delta.text for e in events if e.type == "content_block_delta")

    @app.get("/generator/{prompt_id}")
    async def answer_from_a_generator(prompt_id: str, request: Request):
        async def body():
            with agent_trace.interaction(prompt_id, parent=request.headers):
                with agent_trace.model("m") as call:
                    async for text in text_of(call.stream(await client.messages.create(**ask))):
                        yield text

        return StreamingResponse(body())

    @app.get("/stop")
    def stop():
        server.should_exit = True

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    server.run([listener])
"""


def test_answers_streamed_after_their_handlers_returned(tmp_path):
    for module in ("fastapi", "uvicorn", "anthropic"):
        pytest.importorskip(module)
    routes = ["async", "sync", "generator"] * 5

    def get(number):
        parent = {"traceparent": f"00-{number + 1:032x}-{1:016x}-01"}
        request = urllib.request.Request(f"{url}/{routes[number]}/{number}", headers=parent)
        with urllib.request.urlopen(request, timeout=60) as reply:
            return reply.read().decode()

    with ModelServer() as model, Collector() as collector:
        command, env = [*script(tmp_path, APP), model.url], {**os.environ, **collector.env()}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=env, text=True, **pipes) as app:
            try:
                url = f"http://127.0.0.1:{int(app.stdout.readline())}"
                with ThreadPoolExecutor(5) as pool:
                    assert set(pool.map(get, range(len(routes)))) == {"Hello, world"}
                urllib.request.urlopen(f"{url}/stop", timeout=60).close()
                assert app.communicate(timeout=60) == ("", "")
            finally:
                app.kill()
        spans = collector.spans

    assert len(spans) == 2 * len(routes)
    for number, route in enumerate(routes):
        own = {s["name"]: s for s in spans if s["trace_id"] == f"{number + 1:032x}"}
        turn, call = own["interaction"], own["chat m"]
        assert call["parent_id"] == turn["span_id"]
        assert call["attributes"][names.PROMPT_ID] == str(number)
        assert usage_of(turn["attributes"], names.TOTALS) == usage_of(call["attributes"])
        assert (call["end"] > turn["end"]) is (route != "generator")
    outputs = sum(usage_of(span["attributes"]).get("output_tokens", 0) for span in spans)
    assert outputs == model.totals["output_tokens"]


def test_with_logfire_there_is_one_trace_and_nothing_is_sent_twice(tmp_path):
    pytest.importorskip("logfire")
    harness = """
        import subprocess, sys
        import logfire

        logfire.configure(send_to_logfire=False, console=False, metrics=False)
        child = "from agent_otel import agent_trace\\nwith agent_trace.step('child'): pass"
        with logfire.span("request"), agent_trace.interaction("prompt-1"):
            with agent_trace.tool("bash"), logfire.span("theirs"), agent_trace.execution() as run:
                run.exited(subprocess.run([sys.executable, "-c", child]).returncode)
    """
    with Collector() as collector:
        done = run(script(tmp_path, harness), env=collector.env("traces"), cwd=tmp_path)
        cli("ship", env=collector.env())
        spans = collector.spans

    name_of = {span["span_id"]: span["name"] for span in spans}
    assert done.stderr == ""
    assert len({span["trace_id"] for span in spans}) == 1
    assert sorted((span["name"], name_of.get(span["parent_id"])) for span in spans) == [
        ("execute_tool bash", "interaction"),
        ("execution", "theirs"),
        ("interaction", "request"),
        ("request", None),
        ("step child", "execution"),
        ("theirs", "execute_tool bash"),
    ]
    assert json.loads(cli("audit", "--json").stdout)["tool_calls"] == 1
