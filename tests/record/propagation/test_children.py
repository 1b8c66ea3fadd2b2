import asyncio
import json
import multiprocessing
import os
import subprocess
import sys

import pytest

from agent_otel import agent_trace
from support.collector import Collector
from support.journals import journal_spans
from support.processes import posix_only, run, script

SHOW = [sys.executable, "-I", "-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
STALE = f"00-{'a' * 32}-{'b' * 16}-01"
CHOSEN = f"00-{'c' * 32}-{'d' * 16}-01"


def environment_of_child(**options):
    return json.loads(subprocess.check_output(SHOW, **options))


def traceparent(handle):
    return f"00-{handle.trace_id}-{handle.span_id}-01"


def test_a_child_gets_the_current_span_and_the_ids_with_no_change_to_the_call(recorded):
    async def with_asyncio():
        child = await asyncio.create_subprocess_exec(*SHOW, stdout=subprocess.PIPE)
        return json.loads((await child.communicate())[0])

    before = dict(os.environ)
    with agent_trace.interaction("p", "s"), agent_trace.hook("shell") as hook:
        environments = [environment_of_child(), asyncio.run(with_asyncio())]
        environments.append(agent_trace.child_env())
        assert dict(os.environ) == before

    for env in environments:
        assert env["TRACEPARENT"] == traceparent(hook)
        assert (env["AGENT_OTEL_PROMPT_ID"], env["AGENT_OTEL_SESSION_ID"]) == ("p", "s")
        assert "BAGGAGE" not in env
    assert "TRACEPARENT" not in environment_of_child()
    assert all(span.shared for span in recorded.spans)


@posix_only
@pytest.mark.parametrize("encode", [str, os.fsencode])
def test_an_explicit_environment_gains_our_variables_and_nothing_else(recorded, encode):
    given = {encode("ONLY"): encode("1")}
    bare = environment_of_child(env=given)
    with agent_trace.interaction("p\0"):
        env = environment_of_child(env=given)

    assert env.keys() - bare.keys() == {"TRACEPARENT", "AGENT_OTEL_PROMPT_ID"}
    assert len(given) == 1


def test_an_inherited_traceparent_is_replaced_and_a_chosen_one_is_kept(recorded, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", STALE)
    monkeypatch.setenv("TRACESTATE", "old=1")
    with agent_trace.interaction("p", new_trace=True) as turn:
        copied = environment_of_child(env=dict(os.environ))
        chosen = environment_of_child(env={**os.environ, "TRACEPARENT": CHOSEN})
        with agent_trace.detached():
            detached = environment_of_child()

    assert copied["TRACEPARENT"] == traceparent(turn) and "TRACESTATE" not in copied
    assert chosen["TRACEPARENT"] == CHOSEN and "AGENT_OTEL_PROMPT_ID" not in chosen
    assert not {"TRACEPARENT", "TRACESTATE", "AGENT_OTEL_PROMPT_ID"} & detached.keys()
    assert os.environ["TRACEPARENT"] == STALE


def test_flags_that_came_in_go_out_unchanged(recorded, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", STALE[:-2] + "03")
    with agent_trace.interaction(), agent_trace.interaction(), agent_trace.execution() as run:
        assert agent_trace.child_env()["TRACEPARENT"].endswith(f"{run.span_id}-03")


STOCK_CHILD = """
import os
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
parent = extract({"traceparent": os.environ["TRACEPARENT"]})
provider.get_tracer("stock").start_span("stock child", parent).end()
"""


def test_a_stock_child_and_a_subagent_land_under_their_own_executions(tmp_path):
    (tmp_path / "stock.py").write_text(STOCK_CHILD)
    script(tmp_path, "with agent_trace.interaction(agent='sub'): pass", "subagent.py")
    harness = script(
        tmp_path,
        """
        import os, subprocess, sys
        sandboxed = {k: v for k, v in os.environ.items() if "OTEL_" not in k}
        with agent_trace.interaction("p", "s"):
            for child, env in (("stock", None), ("subagent", sandboxed)):
                with agent_trace.tool(child), agent_trace.execution() as run:
                    run.exited(subprocess.call([sys.executable, f"{child}.py"], env=env))
        """,
    )
    with Collector() as collector:
        run(harness, env=collector.env(), cwd=tmp_path)

    spans = {span["span_id"]: span for span in collector.accepted("traces")}

    def path(span):
        above = path(spans[span["parent_id"]]) if span["parent_id"] else []
        return [*above, span["name"]]

    assert len(collector.accepted("traces")) == 7
    paths = [path(span) for span in spans.values()]
    assert ["interaction", "execute_tool stock", "execution", "stock child"] in paths
    assert ["interaction", "execute_tool subagent", "execution", "interaction sub"] in paths
    (subagent,) = (span for span in spans.values() if span["name"] == "interaction sub")
    assert (subagent["attributes"]["prompt.id"], subagent["attributes"]["session.id"]) == ("p", "s")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_process_pools_carry_the_context_of_each_task(tmp_path, journal, method):
    source = """
        def job(name):
            with agent_trace.step(name):
                pass

        if __name__ == "__main__":
            with agent_trace.step("before the modules are imported"):
                pass
            import multiprocessing, sys
            from concurrent.futures import ProcessPoolExecutor
            context = multiprocessing.get_context(sys.argv[1])
            with agent_trace.interaction("a"):
                pool, executor = context.Pool(1), ProcessPoolExecutor(1, context)
                pool.map(job, "a")
                executor.submit(job, "a").result()
            with agent_trace.interaction("b"):
                pool.apply(job, "b")
                list(executor.map(job, "b"))
                process = context.Process(target=job, args="b")
                process.start()
                process.join()
            pool.apply(job, ["none"])
            pool.close()
            pool.join()
            executor.shutdown()
        """
    run([*script(tmp_path, source), method])

    spans = journal_spans(journal)[1:]
    turns = {s.attributes["prompt.id"]: s.span_id for s in spans if s.name == "interaction"}
    jobs = [span for span in spans if span.name != "interaction"]
    assert [span.name[5:] for span in jobs] == [*"aabbb", "none"]
    assert [span.parent_id for span in jobs] == [turns.get(span.name[5:]) for span in jobs]
    assert [span.attributes["prompt.id"] for span in jobs[:5]] == [*"aabbb"]


@posix_only
def test_200_concurrent_interactions_keep_their_spans_apart(tmp_path, journal):
    source = """
        import asyncio, multiprocessing, random
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

        def mark(number, **common):
            with agent_trace.step("mark", attributes={"turn": number}, **common):
                pass

        async def chunks(number):
            async with agent_trace.step("mark", attributes={"turn": number}):
                yield await asyncio.sleep(random.random() / 50)
                mark(number)

        async def in_task(number):
            async for _ in chunks(number):
                mark(number)

        async def turn(number, threads, processes):
            loop = asyncio.get_running_loop()
            async with agent_trace.interaction(str(number)):
                child = await asyncio.create_subprocess_shell('echo "$TRACEPARENT"', stdout=-1)
                await asyncio.gather(
                    in_task(number),
                    asyncio.to_thread(mark, number),
                    loop.run_in_executor(threads, mark, number),
                    loop.run_in_executor(processes, mark, number),
                )
                seen = (await child.communicate())[0].decode()
            mark(number, parent=seen)

        async def serve():
            spawn = multiprocessing.get_context("spawn")
            with ThreadPoolExecutor(4) as threads, ProcessPoolExecutor(2, spawn) as processes:
                await asyncio.gather(*(turn(n, threads, processes) for n in range(200)))

        if __name__ == "__main__":
            random.seed(4)
            asyncio.run(serve())
        """
    assert run(script(tmp_path, source)).stderr == ""

    spans = journal_spans(journal)
    traces = {int(s.attributes["prompt.id"]): s.trace_id for s in spans if s.name == "interaction"}
    marks = [span for span in spans if span.name == "step mark"]
    assert len(set(traces.values())) == 200 and len(marks) == 200 * 7
    assert all(span.trace_id == traces[span.attributes["turn"]] for span in marks)


def test_a_first_span_under_a_mock_is_recorded_and_later_children_get_the_trace(tmp_path):
    source = """
        import subprocess, sys
        from unittest import mock

        with mock.patch("subprocess.Popen"), agent_trace.interaction() as first:
            assert first.span_id
        with agent_trace.interaction():
            subprocess.check_call([sys.executable, "-c", "import os; os.environ['TRACEPARENT']"])
        """
    assert run(script(tmp_path, source)).stderr == ""
