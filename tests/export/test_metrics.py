"""Metrics and audit events, each over real OTLP."""

import pytest

from agent_otel.otlp.instruments import INSTRUMENTS
from support.collector import Collector, Reply, wait_until
from support.delivery import harness, started
from support.processes import cli, run

TOKENS = "gen_ai.client.token.usage"
WORK = """
    def work(session="s1"):
        with agent_trace.interaction(session_id=session, agent="coder", task="fix") as turn:
            with agent_trace.context_assembly() as context:
                context.drop("rules", reason="budget", required=True)
            with agent_trace.skill("review"), agent_trace.model("m", provider="openai") as call:
                list(call.stream(iter([{"choices": []}])))
                call.usage(input_tokens=100, output_tokens=7, cost_usd=0.25)
            with agent_trace.tool("bash") as tool:
                tool.coverage(intended=14, actual=12, risk=True)
                with agent_trace.permission_wait() as wait:
                    wait.allow(by="user")
                with agent_trace.execution() as process:
                    process.exited(1)
            with agent_trace.interaction(agent="helper"):
                pass
            turn.outcome("partial")
    """


def worker(tmp_path, source):
    return harness(tmp_path, WORK + source)


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_metrics_alone_match_the_table_of_instruments(tmp_path, protocol):
    with Collector(protocol) as collector:
        run(worker(tmp_path, "work(); work(); work('s2')"), collector.env("metrics"))

    assert {request.signal for request in collector.requests} == {"metrics"}
    assert {point["name"] for point in collector.metrics} == set(INSTRUMENTS)
    for point in collector.metrics:
        instrument = INSTRUMENTS[point["name"]]
        assert set(point["attributes"]) <= set(instrument.labels)
        assert (point["unit"], point["bounds"]) == (instrument.unit, list(instrument.bounds or ()))
        assert point["cumulative"] and point["start"] < point["time"]
    total = collector.total
    assert total(TOKENS, "sum", **{"gen_ai.token.type": "input"}) == 300
    assert total("agent_otel.cost") == 0.75
    assert total("agent_otel.turn.outcomes") == 3
    assert total("agent_otel.turn.outcomes", **{"agent_otel.outcome": "partial"}) == 3
    assert total("agent_otel.turn.steps", "sum") == 6
    assert total("agent_otel.tool.failures", **{"gen_ai.tool.name": "bash"}) == 3
    assert total("agent_otel.context.required_missing", **{"agent_otel.ref": "rules"}) == 3
    assert total("gen_ai.invoke_agent.duration", "count", **{"agent_otel.kind": "subagent"}) == 3
    assert total("agent_otel.sessions") == 2
    steps = next(point for point in collector.metrics if point["name"] == "agent_otel.turn.steps")
    assert steps["buckets"][:3] == [0, 3, 0]


def test_audit_events_alone_survive_a_crash(tmp_path, either):
    run(worker(tmp_path, "work(); os._exit(0)"), either.env("logs"))
    cli("ship", env=either.env("logs"))
    assert {request.signal for request in either.requests} == {"logs"}
    events = ["user_prompt", "tool_decision", "tool_result", "turn_summary"]
    assert [log["name"] for log in either.logs] == [f"agent_otel.{name}" for name in events]
    assert all(log["trace_id"] and log["attributes"]["session.id"] == "s1" for log in either.logs)


def test_totals_hold_when_a_tenth_of_traces_is_sampled(tmp_path, collector):
    sampling = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.1"}
    run(
        worker(tmp_path, "for _ in range(400): work()"),
        collector.env("traces", "metrics") | sampling,
    )

    assert collector.total(TOKENS, "sum") == 400 * 107
    assert collector.total("agent_otel.turn.outcomes") == 400
    assert 10 < len({span["trace_id"] for span in collector.spans}) < 90
    exemplars = {e["span_id"] for point in collector.metrics for e in point["exemplars"]}
    assert exemplars and exemplars <= {span["span_id"] for span in collector.spans}


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_totals_carry_on_across_a_failure_and_a_crash(tmp_path, collector, temporality):
    source = """
    work(); agent_trace.flush()
    work(); agent_trace.flush()
    work()
    with agent_trace.interaction():
        os._exit(0)
    """
    collector.script.extend([Reply(), Reply(503)])
    env = collector.env("metrics")
    env["OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"] = temporality
    run(worker(tmp_path, source), env)
    cli("ship", env=env)
    assert {point["cumulative"] for point in collector.metrics} == {temporality == "cumulative"}
    assert collector.total(TOKENS, "sum") == 3 * 107
    assert collector.total("agent_otel.turn.outcomes", **{"agent_otel.unfinished": True}) == 1
    assert collector.total("agent_otel.turn.steps", "count") == 3


def test_the_session_counter_is_sent_at_start_up(tmp_path, collector):
    with started(
        harness(tmp_path, "with agent_trace.interaction(): pause()"), collector.env("metrics")
    ):
        wait_until(lambda: collector.total("agent_otel.sessions") == 1)


def test_label_sets_are_bounded_and_totals_stay_right(tmp_path, collector):
    source = "for n in range(700): agent_trace.tool(f'tool-{n}').start().end()"
    run(harness(tmp_path, source), collector.env("metrics"))
    name = "gen_ai.execute_tool.duration"
    assert collector.total(name, "count") == 700
    assert collector.total(name, "count", **{"otel.metric.overflow": True}) == 200


def test_with_a_hosts_provider_spans_go_once_and_still_count(tmp_path, collector):
    source = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    trace.set_tracer_provider(TracerProvider())
    work()
    """
    run(worker(tmp_path, source), collector.env("traces", "metrics"))
    assert (collector.spans, collector.total(TOKENS, "sum")) == ([], 107)


def test_a_call_inside_another_of_ours_counts_once(tmp_path, collector):
    source = """
    with agent_trace.interaction():
        with agent_trace.model("m") as outer:
            with agent_trace.model("m") as inner:
                inner.usage(input_tokens=10, cost_usd=0.5)
            agent_trace.flush()
            outer.usage(input_tokens=10, cost_usd=0.5)
    """
    run(harness(tmp_path, source), collector.env("metrics"))
    assert (collector.total(TOKENS, "sum"), collector.total("agent_otel.cost")) == (10, 0.5)
    assert collector.total("gen_ai.client.operation.duration", "count") == 1
    assert collector.total("agent_otel.turn.outcomes") == 1


def test_a_delta_whose_answer_was_lost_is_sent_again_as_it_was(tmp_path, collector):
    source = """
        for tokens in (1000, 1):
            with agent_trace.model("m") as call:
                call.usage(input_tokens=tokens)
            agent_trace.flush(0.5)
        """
    collector.script.extend([Reply(504)] * 3)
    env = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"}
    run(harness(tmp_path, source), {**collector.env("metrics"), **env})

    points = [point for request in collector.requests for point in request.items]
    distinct = {(p["start"], p["time"], p["sum"]) for p in points if "token" in p["name"]}
    assert sum(total for *_, total in distinct) == 1001
