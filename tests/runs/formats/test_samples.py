"""Real clients' output and other projects' files, against their labelled answers."""

import json

import msgspec
import pytest

from agent_otel.runs.audit import audit_of
from agent_otel.runs.formats.to_portable import portable_lines
from agent_otel.runs.observed import TOOL_COUNTS
from agent_otel.runs.reading import read
from support.processes import SHARED, cli, needs_shared

pytestmark = needs_shared
SAMPLES = SHARED / "samples"
CASES = [
    pytest.param(labels.parent / name, expected, id=name)
    for labels in sorted(SAMPLES.glob("*/expected.json"))
    for name, expected in json.loads(labels.read_text("utf-8")).items()
]
# Labelled with zeros, though one has no call at all and the other's tools have no spans.
SEE_NO_TOOLS = ("otlp-spec-example.json", "otlp-openinference-smolagents.json")
EXTRAS = {
    "spans_by_kind": "kinds",
    "error_spans": "error_spans",
    "retries": "retries",
    "synthetic": "synthetic",
    "agent_messages": "messages",
    "model_calls": "model_calls",
}


def audit(path, detail=False):
    return msgspec.to_builtins(audit_of(read([path], detail=detail)).as_json(), enc_hook=list)


@pytest.mark.parametrize(("path", "expected"), CASES)
def test_each_sample_gives_its_labelled_facts(path, expected):
    found = audit(path)
    if path.name in SEE_NO_TOOLS:
        expected = {**expected, **dict.fromkeys(TOOL_COUNTS)}

    for key in ("tool_calls", "failed_tool_calls", "denied_tool_calls", "exit_codes", "usage"):
        assert found[key] == expected[key], key
    assert found["cost_usd"] == pytest.approx(expected["cost_usd"])
    rounded = isinstance(expected["duration_ms"], int)
    tolerance = 0.5 if rounded else 0.001
    assert found["duration_ms"] == pytest.approx(expected["duration_ms"], abs=tolerance)
    extra = expected.get("extra", {})
    if path.name in SEE_NO_TOOLS and extra.get("model_calls") == 0:
        extra = {**extra, "model_calls": None}
    assert found["failed"] == expected.get("failed", extra.get("turn") == "failed")
    assert (found["turns"], found["unfinished"]) == (1, 0)
    for key in ("traces", "spans"):
        assert expected.get(key) in (None, found[key]), key
    for label, key in EXTRAS.items():
        assert extra.get(label, found[key]) == found[key], key


@pytest.mark.parametrize(("path", "expected"), CASES)
def test_no_sample_has_an_event_that_is_unknown(path, expected):
    assert read([path]).notices == []


@pytest.mark.parametrize(("path", "expected"), CASES)
def test_the_facts_do_not_depend_on_how_much_detail_is_kept(path, expected):
    assert audit(path, detail=True) == audit(path)


@pytest.mark.parametrize(("path", "expected"), CASES)
def test_the_portable_copy_gives_the_same_facts(path, expected, tmp_path):
    copy = tmp_path / "copy.jsonl"
    copy.write_bytes(b"".join(portable_lines(read([path]))))

    assert audit(copy) == {**audit(path), "sources": ["portable"]}


def test_a_turn_that_completed_shows_the_failures_inside_it():
    path = SAMPLES / "public" / "codex-diagnosis-20260723.jsonl"

    found = json.loads(cli("audit", "--json", "-", input=path.read_text("utf-8")).stdout)

    assert (found["outcomes"], found["duration_ms"]) == ({"completed": 1}, None)
    [finding] = found["findings"]
    assert finding["code"] == "failures_in_successful_turn"
    assert [failure["exit_code"] for failure in finding["detail"]["failures"]] == [127, 1]
