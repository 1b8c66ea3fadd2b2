"""Each model call counts once, and every place that adds them up gives the same figure."""

import json
import sys
from collections import Counter, defaultdict

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.otlp.json_mapping import to_json
from agent_otel.runs.facts import facts_of
from agent_otel.runs.reading import read
from support.processes import ROOT, cli, run, script
from support.spans import audited, ours, tokens, write_journal, write_lines

FIELDS = ("input_tokens", "output_tokens")


def by_trace(source):
    facts = map(facts_of, read([source], detail=False).turns)
    return {
        each.trace_id: [each.usage.input_tokens, each.usage.output_tokens or 0, each.model_calls]
        for each in facts
    }


def metric(collector):
    name = names.METRIC_TOKEN_USAGE
    ways = ({names.TOKEN_TYPE: way} for way in ("input", "output"))
    return [collector.total(name, "sum", **way) for way in ways]


@pytest.mark.parametrize("host", ["ours", "hosted"])
@pytest.mark.parametrize("seed", range(3))
def test_collector_turn_metric_and_audit_agree_on_random_trees(
    tmp_path, journal, collector, seed, host
):
    command = [sys.executable, "-m", "support.random_turns", seed, host]
    truth = json.loads(run(command, collector.env("traces", "metrics"), cwd=ROOT / "tests").stdout)
    sums, totals = defaultdict(Counter), {}
    for span in collector.spans:
        said = span["attributes"]
        sums[span["trace_id"]].update({field: said.get(names.USAGE[field], 0) for field in FIELDS})
        if span["name"] == "interaction":
            fields = (*FIELDS, "model_calls")
            totals[span["trace_id"]] = [said.get(names.TOTALS[field], 0) for field in fields]
    exported = [to_json(each.message) for each in collector.requests if each.signal == "traces"]
    whole = [sum(used[at] for used in truth.values()) for at in range(3)]

    assert {key: [*found.values()] for key, found in sums.items()} == {
        key: used[:2] for key, used in truth.items()
    }
    assert totals == truth
    assert metric(collector) == whole[:2]
    assert collector.total(names.METRIC_MODEL_DURATION, "count") == whole[2]
    assert by_trace(journal) == truth
    assert by_trace(write_lines(tmp_path / "exported.jsonl", exported)) == truth
    usage = json.loads(cli("audit", "--json").stdout)["usage"]
    assert [usage[field] for field in FIELDS] == whole[:2]


def reply(response_id, given, **more):
    usage = {"input_tokens": given, "output_tokens": 1, **more}
    return {"id": response_id, "type": "message", "usage": usage}


def totals(recorded, *fields):
    return [recorded.one("interaction").attributes.get(names.TOTALS[field]) for field in fields]


def test_an_outer_span_keeps_the_cost_and_the_counts_that_the_inner_one_lacks(recorded):
    with agent_trace.interaction(), agent_trace.model("outer") as outer:
        with agent_trace.model("inner") as inner:
            inner.usage(input_tokens=100, output_tokens=5)
        outer.usage(input_tokens=100, output_tokens=8, cost_usd=0.5)

    said = recorded.one("chat outer").attributes
    assert (said.get(names.USAGE["input_tokens"]), said[names.USAGE["output_tokens"]]) == (None, 3)
    assert (said[names.DUPLICATE_USAGE["output_tokens"]], said[names.COST]) == (8, 0.5)
    assert totals(recorded, *FIELDS, "cost_usd", "model_calls") == [100, 8, 0.5, 1]


def test_a_wrapper_with_the_sum_of_its_retries_adds_nothing(recorded):
    with agent_trace.interaction(), agent_trace.model("outer") as outer:
        for attempt in (reply("a", 100), reply("b", 200)):
            with agent_trace.model("inner") as inner:
                outer.record(inner.record(attempt))

    assert totals(recorded, "input_tokens", "model_calls") == [300, 2]


def test_nested_calls_with_equal_counts_and_different_ids_are_two(recorded):
    with agent_trace.interaction(), agent_trace.model("outer") as outer:
        with agent_trace.model("guard") as guard:
            guard.record(reply("a", 100))
        outer.record(reply("b", 100))

    assert totals(recorded, "input_tokens", "model_calls") == [200, 2]


def test_an_id_that_a_server_draws_again_for_another_request_is_another_call(recorded):
    with agent_trace.interaction():
        for given in (100, 250):
            with agent_trace.model("m") as call:
                call.record(reply("chatcmpl-7", given))

    assert totals(recorded, "input_tokens", "model_calls") == [350, 2]


def test_a_cost_stated_on_a_step_counts_unless_its_calls_have_one(recorded):
    with agent_trace.interaction():
        for of_call in (None, 0.25):
            with agent_trace.step("s", attributes={names.COST: 0.25}), agent_trace.model() as call:
                call.usage(input_tokens=1, cost_usd=of_call)

    assert totals(recorded, "cost_usd") == [0.5]


def test_a_call_that_two_processes_recorded_counts_once_when_read(journal):
    counted = {"counted": ((100, 1, None, None, None, None),)}
    outer = ours("m1", "i1", "model", 1, 4, tokens(100, 1), **counted)
    write_journal(journal, [outer, ours("i1", None, "interaction", 0, 5)], "parent")
    write_journal(journal, [ours("m2", "m1", "model", 2, 3, tokens(100, 1), **counted)], "child")

    found = audited(journal)
    assert (found["usage"]["input_tokens"], found["model_calls"]) == (100, 1)


def test_counted_elsewhere_leaves_the_standard_names_and_still_counts(tmp_path, collector):
    program = """
        with agent_trace.interaction(), agent_trace.model("m") as call:
            call.counted_elsewhere()
            call.usage(input_tokens=100, output_tokens=5)
    """
    run(script(tmp_path, program), collector.env("traces", "metrics"))

    assert not any(names.USAGE["input_tokens"] in span["attributes"] for span in collector.spans)
    assert metric(collector) == [100, 5]
    assert json.loads(cli("audit", "--json").stdout)["usage"]["input_tokens"] == 100
