import sys
import textwrap

import pytest

from support.collector import Collector
from support.journals import journal_spans
from support.processes import run
from support.querying import SUPPLIER_HEALTH, invoke, supplier_run

PRELUDE = "import subprocess, sys, pytest\nfrom agent_otel import agent_trace, configure\n"


@pytest.fixture
def host(tmp_path):
    """Runs a host's own test file with a real pytest."""

    def run_tests(source, env=None, expect=0, prelude=PRELUDE):
        (tmp_path / "pytest.ini").write_text("[pytest]\nfilterwarnings = error")
        (tmp_path / "test_host.py").write_text(prelude + textwrap.dedent(source), "utf-8")
        command = [sys.executable, "-m", "pytest", "-rA", "-p", "agent_otel"]
        command += ["--basetemp", tmp_path / "base"]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", **(env or {})}
        return run(command, env, expect, cwd=tmp_path).stdout

    return run_tests


def test_the_supplier_gate_and_a_drafted_case_run_from_pytest(host, tmp_path):
    invoke("case", supplier_run(tmp_path / "yesterday", "faulty"), "-o", tmp_path / "cases/a.toml")
    output = host(
        f"""
        from agent_otel.pytest_plugin import cases
        from supplier_agent import VERSIONS, report

        @pytest.mark.parametrize("version", VERSIONS)
        def test_gate(agent_otel, version):
            report(VERSIONS[version])
            agent_otel.check({str(SUPPLIER_HEALTH / "gates")!r})

        @pytest.mark.filterwarnings("default")
        @pytest.mark.parametrize("case", cases("cases"), ids=lambda case: case.task)
        @pytest.mark.parametrize("version", ["fixed", "lucky"])
        def test_case(agent_otel, version, case):
            assert report(VERSIONS[version]) == ["cedar", "willow", "yew"]
            assert agent_otel.turn.outcome == case.expected_outcome
            agent_otel.check(case)
        """,
        {"PYTHONPATH": str(SUPPLIER_HEALTH)},
        expect=1,
    )
    lines = (line.replace("test_host.py::", "").split() for line in output.splitlines())
    assert {line[1]: line[0] for line in lines if line[:1] in (["PASSED"], ["FAILED"])} == {
        "test_gate[faulty]": "FAILED",
        "test_gate[fixed]": "PASSED",
        "test_gate[lucky]": "FAILED",
        "test_case[fixed-supplier_report]": "PASSED",
        "test_case[lucky-supplier_report]": "FAILED",
    }
    assert "attr_num(arguments, 'min_calls') = 20" in output
    assert output.count("All of it: agent-otel list") == 3
    assert "├ execute_tool query_suppliers" in output
    assert "WARN  nothing fails along the way" in output


def test_each_test_sees_its_own_turns_with_their_subprocesses(host, journal):
    host(
        """
        CHILD = "from agent_otel import agent_trace as t; t.{}('child').start().end()"

        @pytest.mark.parametrize("again", range(2))
        def test_turns(agent_otel, again):
            with agent_trace.interaction("p1"), agent_trace.tool("bash"):
                subprocess.run([sys.executable, "-c", CHILD.format("tool")], check=True)
            assert (agent_otel.turn.id, agent_otel.turn.tool_calls) == ("p1", 2)
            assert [span.depth for span in agent_otel.spans] == [0, 1, 2]
            assert agent_otel.spans[0].parent_id is None
            assert "child" in agent_otel.tree()
            subprocess.run([sys.executable, "-c", CHILD.format("interaction")], check=True)
            assert agent_otel.query("SELECT turn_id FROM turns ORDER BY started_at") == [
                {"turn_id": "p1"}, {"turn_id": "child"}
            ]
            assert agent_otel.findings == []
            with pytest.raises(AssertionError, match="2 turns"):
                agent_otel.turn

        def test_a_wrong_argument_raises(agent_otel):
            with pytest.raises(ValueError), agent_trace.interaction() as turn:
                turn.outcome("splendid")
        """,
        {"TRACEPARENT": f"00-{'1' * 32}-{'2' * 16}-01", "OTEL_SDK_DISABLED": "true"},
    )
    assert not journal.exists()


def test_nothing_in_the_fixture_is_exported_and_the_host_s_options_hold(host, journal):
    with Collector() as collector:
        host(
            """
            import os
            from opentelemetry import trace
            from opentelemetry.sdk.trace import TracerProvider, export
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            URL = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
            provider = TracerProvider()
            provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
            trace.set_tracer_provider(provider)
            configure(expected={KeyError: "refused"}, endpoint=URL)

            def turn(name, error):
                with pytest.raises(error), agent_trace.interaction(agent=name):
                    raise error

            def test_options_from_before(agent_otel):
                turn("inside", KeyError)
                assert agent_otel.turn.outcome == "refused"
                code = f'''import agent_otel; agent_otel.configure(endpoint="{URL}")
            agent_otel.agent_trace.interaction().start().end()'''
                subprocess.run([sys.executable, "-c", code], check=True)
                assert len(agent_otel.turns) == 2

            def test_options_from_within(agent_otel):
                configure(expected={IndexError: "partial"}, endpoint=URL, journal=False)
                turn("inside", IndexError)
                assert agent_otel.turn.outcome == "partial"

            def test_afterwards():
                turn("outside", IndexError)
            """,
            collector.env(),
        )
        [span] = collector.accepted("traces")
    assert span["name"] == "interaction outside"
    assert span["attributes"]["agent_otel.outcome"] == "partial"


RECORDS = """
    agent_trace.interaction("on import").start().end()

    def test_without_the_fixture():
        agent_trace.interaction("in a test").start().end()
    """


def test_a_test_run_leaves_nothing_in_the_user_s_journal(host, tmp_path, monkeypatch):
    monkeypatch.delenv("AGENT_OTEL_DIR")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    host(RECORDS, {"TMPDIR": str(scratch), "HOME": str(tmp_path / "home")})
    assert list(tmp_path.rglob("*.jsonl")) == []
    assert list(scratch.iterdir()) == []


def test_a_folder_that_was_set_on_purpose_is_used(host, journal):
    host(RECORDS)
    assert len(journal_spans(journal)) == 2


def test_other_tests_load_nothing(host):
    host(
        """
        def test_modules():
            loaded = {n for n in sys.modules if n.startswith(("agent_otel", "opentel", "msgspec"))}
            assert loaded == {"agent_otel", "agent_otel.version", "agent_otel.pytest_plugin"}
        """,
        prelude="import sys\n",
    )
