"""What `instrument()` imports and leaves alone, and how it sees other libraries' spans."""

import json
import sys
import textwrap

import pytest

import agent_otel
from support.journals import journal_spans, outlines
from support.processes import run

SDK_PROVIDER = """
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    provider, seen = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(seen))
"""


def python(folder, *sources, **options):
    (folder / "app.py").write_text("".join(map(textwrap.dedent, sources)))
    return run([sys.executable, folder / "app.py"], env={"AGENT_OTEL_STRICT": "1"}, **options)


def test_it_imports_no_library_and_not_the_recorder(tmp_path, journal):
    source = """
        import sys
        before = set(sys.modules)
        import agent_otel
        agent_otel.instrument()
        print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before}))
    """
    loaded = set(python(tmp_path, source).stdout.split())

    assert loaded - set(sys.stdlib_module_names) == {"agent_otel"}
    assert not journal.exists()


@pytest.mark.parametrize("name", ["opnai", "", 3])
def test_an_unknown_name_raises(name):
    with pytest.raises(ValueError, match="choose from openai, anthropic"):
        agent_otel.instrument(name)


@pytest.mark.parametrize("package", ["openai", "litellm", "pydantic_ai", "crewai"])
def test_a_version_that_we_do_not_know_gives_one_line(tmp_path, package):
    (tmp_path / f"{package}.py").write_text("__version__ = '99.0'")
    source = (
        f"import agent_otel; agent_otel.instrument(); import {package}; agent_otel.instrument()"
    )

    (line,) = python(tmp_path, source).stderr.splitlines()

    assert f"does not know this version of {package} 99.0" in line


def test_a_programs_own_module_called_agents_is_left_alone(tmp_path):
    (tmp_path / "agents.py").write_text("")
    assert (
        python(tmp_path, "import agent_otel; agent_otel.instrument(); import agents").stderr == ""
    )


def test_tracers_from_before_and_after_are_seen_until_that_is_undone(tmp_path, journal):
    source = """
        import agent_otel
        from opentelemetry import trace
        early = trace.get_tracer("early")
        agent_otel.instrument()

        @trace.get_tracer("late", "1.0").start_as_current_span("decorated")
        def work():
            early.start_span("inner").end()

        with agent_otel.agent_trace.interaction():
            work()
            agent_otel.uninstrument()
            work()
        assert type(trace.get_tracer_provider()) is trace.ProxyTracerProvider
    """
    python(tmp_path, source)

    assert outlines(journal) == [["interaction", "  decorated", "    inner"]]
    assert [span.scope for span in journal_spans(journal)] == [
        None,
        ("late", "1.0"),
        ("__main__", ""),
    ]


def test_a_provider_that_the_program_sets_later_works_and_each_span_is_journalled_once(
    tmp_path, journal
):
    before = """
        from opentelemetry.trace import get_tracer, set_tracer_provider
        import agent_otel
        agent_otel.instrument()
        early = get_tracer("early")
        early.start_span("invoke_agent first").end()
    """
    after = """
        set_tracer_provider(provider)
        with get_tracer("late").start_as_current_span("invoke_agent second"):
            early.start_span("execute_tool find").end()
        early.start_span("GET").end()
        print([span.name for span in seen.get_finished_spans()])
    """
    done = python(tmp_path, before, SDK_PROVIDER, after)

    assert (done.stdout, done.stderr) == (
        "['execute_tool find', 'invoke_agent second', 'GET']\n",
        "",
    )
    assert [(span.name, span.hosted) for span in journal_spans(journal)] == [
        ("invoke_agent first", False),
        ("invoke_agent second", True),
        ("execute_tool find", True),
    ]


def test_a_processor_that_is_added_after_configure_gets_our_spans_too(tmp_path, journal):
    source = """
        import agent_otel, json
        from opentelemetry import trace
        agent_otel.configure()
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(seen))
        with agent_otel.agent_trace.interaction(), agent_otel.agent_trace.tool("fetch") as tool:
            trace.get_tracer("http").start_span("GET").end()
            tool.fail("gone")
        print(json.dumps([json.loads(span.to_json()) for span in seen.get_finished_spans()]))
    """
    request, tool, turn = json.loads(python(tmp_path, SDK_PROVIDER, source).stdout)

    assert [request["parent_id"], tool["parent_id"]] == [
        s["context"]["span_id"] for s in (tool, turn)
    ]
    assert (tool["attributes"]["error.type"], tool["status"]["status_code"]) == ("gone", "ERROR")
    assert [span.hosted for span in journal_spans(journal)] == [False] * 3


@pytest.mark.parametrize(
    "first", ["import agents", "from agent_otel.integrations import openai_agents"]
)
def test_it_switches_on_the_openai_agents_adapter_and_leaves_the_upload(
    tmp_path, journal, server, first
):
    pytest.importorskip("agents")
    source = f"""
        import agent_otel
        agent_otel.instrument()
        {first}
        import agents, openai
        from agents.tracing import get_trace_processors, processors
        assert processors.default_processor() in get_trace_processors()
        agents.set_trace_processors([])
        client = openai.AsyncOpenAI(base_url="{server.url}", api_key="made-up")
        agent = agents.Agent("helper", model=agents.OpenAIChatCompletionsModel("m", client))
        agents.Runner.run_sync(agent, "Hello")
        agent_otel.uninstrument()
        agents.Runner.run_sync(agent, "Hello")
    """
    assert python(tmp_path, source).stderr == ""
    assert outlines(journal) == [
        ["interaction Agent workflow", "  invoke_agent helper", "    chat m in=10007 out=101"]
    ]
