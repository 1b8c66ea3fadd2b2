"""`run` instruments an unchanged Python program, whose turns are then the turns."""

import json
import venv

import pytest

from support.journals import outlines
from support.processes import cli, posix_only, run, script
from support.querying import needs_duckdb
from support.wrapped import WRAPPER, audit, python, query

EXPORTS_AN_AGENT = """
    import sys
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    provider.get_tracer("theirs").start_span("invoke_agent clerk").end()
    sys.exit(int(sys.argv[1]))
"""
HAS_A_TURN = """
    import sys
    from agent_otel import agent_trace
    with agent_trace.interaction() as turn:
        turn.outcome("completed")
    sys.exit(int(sys.argv[1]))
"""


def asks_openai(server):
    pytest.importorskip("openai")
    return python(f"""
        import openai
        client = openai.OpenAI(base_url="{server.url}", api_key="made-up")
        client.chat.completions.create(model="m", messages=[])
    """)


@posix_only
def test_an_sdk_call_behind_a_launcher_is_the_turn(server, journal):
    run([*WRAPPER, "sh", "-c", '"$@"; true', "sh", *asks_openai(server)])

    assert outlines(journal) == [["chat m in=10007 out=101"]]


def test_with_no_instrument_the_run_says_that_it_saw_nothing(server):
    cli("run", "--no-instrument", "--", *asks_openai(server))

    assert [audit()[key] for key in ("turns", "model_calls", "tool_calls")] == [1, None, None]


def test_the_programs_own_sitecustomize_runs_and_its_path_is_as_it_was(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\nWHOSE = 'mine'")
    program = python("import sys, sitecustomize; print(sitecustomize.WHOSE, sys.path)")
    env = {"PYTHONPATH": str(tmp_path)}

    assert run([*WRAPPER, *program], env).stdout == "mine\n" + run(program, env).stdout


@posix_only
def test_a_python_without_this_package_is_unharmed(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    program = [
        tmp_path / "bare/bin/python",
        "-c",
        "import sys; print(sys.path, 'agent_otel' in sys.modules)",
    ]

    done = run([*WRAPPER, *program])

    assert (done.stdout, done.stderr) == (run(program).stdout, "")


@needs_duckdb
@pytest.mark.parametrize("program", [HAS_A_TURN, EXPORTS_AN_AGENT], ids=["ours", "exported"])
@pytest.mark.parametrize("code", [0, 3])
def test_the_programs_turn_is_the_only_one_and_shows_that_the_command_failed(
    tmp_path, journal, program, code
):
    cli("run", "--prompt-id", "run-1", "--", *python(program), code, expect=code)
    (tmp_path / "rules.toml").write_text(
        '[[rule]]\nname = "ok"\ntable = "turns"\nexpect = "NOT failed"'
    )

    for facts in (audit(), audit("run-1"), audit("--last", 1)):
        assert (facts["turns"], facts["failed"], facts["exit_codes"]) == (
            1,
            bool(code),
            [code] * bool(code),
        )
        assert [finding["code"] for finding in facts["findings"]] == ["command_failed"] * bool(code)
    for view in ("list", "show", "report"):
        assert ("failed" in cli(view).stdout) is bool(code)
    cli("check", tmp_path / "rules.toml", expect=int(bool(code)))
    assert len(query("FROM spans", "run-1")) == 2


@needs_duckdb
def test_an_id_that_is_used_again_keeps_its_runs_apart_in_cached_tables_too(tmp_path):
    for code in (3, 0):
        cli("run", "--prompt-id", "again", "--", *python(EXPORTS_AN_AGENT), code, expect=code)
    cached = """
        import sys
        from agent_otel.cli.main import main
        from agent_otel.runs.index import parts, selection
        selection.SMALL_BYTES, parts.PART_BYTES = 0, 1
        sys.argv[1:] = ["query", "--json", "SELECT failed FROM turns ORDER BY started_at"]
        main()
    """
    assert json.loads(run(script(tmp_path, cached)).stdout) == [{"failed": True}, {"failed": False}]
