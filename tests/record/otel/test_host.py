import json

import pytest

import agent_otel
from support.collector import SILENCE, Collector
from support.journals import journal_spans, journal_text
from support.processes import posix_only, run, script

HOST = """
        import json, os
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        def set_provider():
            provider = TracerProvider()
            provider.add_span_processor(SimpleSpanProcessor(memory))
            trace.set_tracer_provider(provider)
            return provider

        def print_hosts_spans():
            print(json.dumps([json.loads(span.to_json()) for span in memory.get_finished_spans()]))

        memory, tracer = InMemorySpanExporter(), trace.get_tracer("host")
"""


def test_our_spans_go_through_the_hosts_provider_and_nothing_goes_twice(tmp_path, journal):
    source = """
        with agent_trace.interaction(agent="early"):
            pass
        provider = set_provider()
        __import__("agent_otel").configure(content="local")
        with tracer.start_as_current_span("request"):
            with agent_trace.interaction("p", prompt="private words"):
                with tracer.start_as_current_span("framework"), agent_trace.tool("bash") as tool:
                    tool.annotate(**{f"extra.{n}": n for n in range(200)})
                    tool.fail("Broken")
                    assert agent_trace.child_env()["TRACEPARENT"].endswith("-01")  # For Codex.
        assert trace.get_tracer_provider() is provider
        print_hosts_spans()
        """
    with Collector() as collector:
        done = run(script(tmp_path, HOST + source), env=collector.env())

    tool, framework, turn, request = spans = json.loads(done.stdout)
    assert [span["name"] for span in collector.accepted("traces")] == ["interaction early"]
    assert [span["parent_id"] for span in spans[:3]] == [
        span["context"]["span_id"] for span in (framework, turn, request)
    ]
    assert (tool["status"]["status_code"], tool["attributes"]["error.type"]) == ("ERROR", "Broken")
    assert done.stderr == "" and "private words" not in done.stdout
    _, our_turn, theirs, our_tool = journal_spans(journal)
    assert theirs.hosted and theirs.span_id == framework["context"]["span_id"][2:]
    assert our_turn.hosted and our_turn.content["agent_otel.prompt.text"] == "private words"
    assert our_tool.span_id == tool["context"]["span_id"][2:]
    assert our_tool.attributes["agent_otel.ancestor_id"] == our_turn.span_id


def test_configure_takes_a_free_global_slot_and_keeps_other_spans_private(tmp_path, journal):
    source = """
        import agent_otel, contextlib
        agent_otel.configure(service_name="configured")
        with agent_trace.interaction("p"), contextlib.suppress(ValueError):
            details = {"gen_ai.input.messages": "private words", "http.request.method": "GET"}
            with tracer.start_as_current_span("library", attributes=details):
                with agent_trace.step("inside"):
                    raise ValueError("private words")
        """
    with Collector() as collector:
        run(script(tmp_path, HOST + source), env=collector.env())

    step, library, turn = collector.accepted("traces")
    assert (step["parent_id"], library["parent_id"]) == (library["span_id"], turn["span_id"])
    assert library["attributes"] == {
        "prompt.id": "p",
        "http.request.method": "GET",
        "error.type": "ValueError",
        "agent_otel.error.class": "invalid_input",
    }
    assert library["resource"]["service.name"] == "configured"
    assert "private words" not in journal_text(journal) + repr(collector.accepted("traces"))


def test_a_span_that_is_open_across_configure_is_written_once(tmp_path):
    source = """
        import agent_otel
        with agent_trace.interaction():
            agent_otel.configure(service_name="second")
            with agent_trace.step("after"):
                pass
        """
    with Collector() as collector:
        run(script(tmp_path, source), env=collector.env())

    spans = collector.accepted("traces")
    assert sorted(span["name"] for span in spans) == ["interaction", "step after"]
    assert not any("agent_otel.unfinished" in span["attributes"] for span in spans)


@pytest.mark.parametrize("options", [{"content": "all"}, {"colour": "red"}, {"expected": [1]}])
def test_configure_raises_on_a_wrong_option(options):
    with pytest.raises((TypeError, ValueError)):
        agent_otel.configure(**options)


def test_importing_does_nothing_and_a_first_span_loads_nothing_heavy(tmp_path, journal):
    source = """
import atexit, os, signal, subprocess, sys, threading
state = lambda: (
    threading.active_count(), atexit._ncallbacks(), signal.getsignal(signal.SIGTERM),
    subprocess.Popen.__init__, threading.Thread.start, list(sys.meta_path),
)
import logging, weakref, opentelemetry.trace  # Their own hooks are not ours.
before, loaded = state(), set(sys.modules)
from agent_otel import agent_trace, configure

@agent_trace.tool
def decorated():
    pass

assert state() == before and not os.path.exists(os.environ["AGENT_OTEL_DIR"])
with agent_trace.interaction():
    decorated()
heavy = ("opentelemetry.sdk", "opentelemetry.exporter", "google.protobuf", "grpc", "requests",
         "urllib3", "http.client", "click", "wcwidth", "asyncio", "multiprocessing")
assert not set(heavy) & (set(sys.modules) - loaded), list(sys.modules)
assert type(__import__("opentelemetry.trace").trace.get_tracer_provider()).__name__[:5] == "Proxy"
"""
    command = script(tmp_path, "")
    (tmp_path / "harness.py").write_text(source)
    assert run(command).stdout == ""
    assert len(journal_spans(journal)) == 2


def test_disabled_records_nothing_and_changes_nothing(tmp_path, journal):
    source = """
        with agent_trace.interaction() as turn, agent_trace.tool("bash") as tool:
            tool.result(1)
            assert "TRACEPARENT" not in agent_trace.child_env() and agent_trace.carrier() == {}
            with agent_trace.interaction(resume=turn.suspend()).start().use():
                agent_trace.current().annotate(a=1)
        assert agent_trace.flush() and agent_trace.health().recorded == 0
        """
    with Collector() as collector:
        done = run(script(tmp_path, source), env={**collector.env(), "OTEL_SDK_DISABLED": "true"})

    assert done.stderr == "" and not journal.exists() and not collector.accepted("traces")


def test_a_seeded_host_gets_unique_ids_and_keeps_its_sequence(tmp_path, journal):
    source = """
        import agent_otel, random
        agent_otel.configure()
        random.seed(42)
        with agent_trace.interaction(), tracer.start_as_current_span("library"):
            pass
        assert random.random() == random.Random(42).random()
        """
    for _ in range(2):
        run(script(tmp_path, HOST + source))

    spans = journal_spans(journal)
    assert (len({s.span_id for s in spans}), len({s.trace_id for s in spans})) == (4, 2)


BATCHING_HOST = """
        import multiprocessing, signal, time
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))

        def job():
            agent_trace.step("job").start().end()
"""


@posix_only
def test_a_hosts_provider_is_flushed_where_its_exit_hook_does_not_run(tmp_path):
    source = """
        with agent_trace.interaction():
            job()
            worker = multiprocessing.get_context("fork").Process(target=job)
            worker.start()
            worker.join()
            signal.raise_signal(signal.SIGTERM)
        """
    with Collector() as collector:
        run(script(tmp_path, BATCHING_HOST + source), env=collector.env(), expect=-15)
    assert [span["name"] for span in collector.spans] == ["step job", "step job", "interaction"]


def test_flush_keeps_its_timeout_with_a_hosts_provider(tmp_path):
    source = """
        job()
        print(agent_trace.flush(0.2), flush=True)
        __import__("os")._exit(0)
        """
    with Collector() as collector:
        collector.respond = lambda request: SILENCE
        env = {**collector.env(), "OTEL_EXPORTER_OTLP_TIMEOUT": "60"}
        done = run(script(tmp_path, BATCHING_HOST + source), env=env, timeout=40)
    assert done.stdout == "False\n"
