"""The portable format is a contract."""

import sys

import pytest

from agent_otel import conventions as n
from agent_otel.notices import SourceError
from agent_otel.privacy.policy import NO_CONTENT
from agent_otel.runs.reading import read
from agent_otel.runs.times import timestamp
from agent_otel.runs.to_journal import records_of
from support.processes import cli
from support.spans import audited, write_lines

TIMES = {"started_at": "2026-07-23T09:00:00Z", "ended_at": "2026-07-23T09:00:01.5Z"}
NINE_O_CLOCK = 1_784_797_200 * 10**9


def span(span_id, parent=None, **fields):
    required = {"trace_id": "t", "kind": "tool", "name": "n", "status": "ok"}
    return {**required, "span_id": span_id, "parent_span_id": parent, **fields}


@pytest.fixture
def file(tmp_path):
    return lambda *spans, name="run.jsonl": write_lines(tmp_path / name, spans)


@pytest.mark.parametrize("field", list(span("a")))
@pytest.mark.parametrize("line", [1, 2])
def test_a_missing_required_field_is_refused(file, field, line):
    spans = [span("a"), span("b")]
    del spans[line - 1][field]

    with pytest.raises(SourceError, match=f"run.jsonl:{line}: missing required field `{field}`"):
        read([file(*spans)])


@pytest.mark.parametrize(
    ("more", "rule"),
    [
        ([span("a", trace_id="other")], "`span_id` is repeated"),
        ([span("b", "nobody")], "does not exist"),
        ([span("b", "a", trace_id="other")], "in another trace"),
        ([span("b", status="failed")], "must be `ok` or `error`"),
        ([span("b", **{**TIMES, "ended_at": "2026-07-23T08:00:00Z"})], "before `started_at`"),
        ([span("b", "c"), span("c", "b")], "cycle"),
        ([span("b", "b")], "cycle"),
        ([span("b", started_at="01/02/2026 09:00")], "ISO 8601"),
        ([span("b", attributes=[])], "attributes"),
        ([span("b", attributes={"input_tokens": -1})], "input_tokens"),
        ([span("b", attributes={"exit_code": "bad"})], "exit_code"),
    ],
)
def test_a_broken_rule_is_refused_with_its_line(file, more, rule):
    with pytest.raises(SourceError, match=f"run.jsonl:2: .*{rule}"):
        read([file(span("a"), *more)])


needs_3_11 = pytest.mark.skipif(sys.version_info < (3, 11), reason="`fromisoformat` lacks it")


@pytest.mark.parametrize(
    "spelled",
    [
        "2026-07-23T09:00:00Z",
        "2026-07-23t09:00:00.000z",
        "2026-07-23 11:00:00+02:00",
        "2026-07-23T04:00:00.000000000-05:00",
        "2026-07-23T09:00:00,0",
        "2026-07-23T09:00Z",
        pytest.param("20260723T040000-0500", marks=needs_3_11),
    ],
)
def test_date_spellings(spelled):
    assert timestamp(spelled) == NINE_O_CLOCK


def test_a_time_keeps_its_nanoseconds_and_a_wrong_one_is_none():
    assert timestamp("2026-07-23T09:00:59.999999999Z") == NINE_O_CLOCK + 60 * 10**9 - 1
    assert timestamp("2026-07-23T09:00:01.1234567") == NINE_O_CLOCK + 1_123_456_700
    wrong = ("", "2026-02-30T09:00:00Z", "2026-07-23T09:00:61Z", "23 Jul 2026 09:00:00 PM")
    assert [timestamp(value) for value in wrong] == [None] * 4


def test_what_is_not_given_is_null(file):
    found = audited(file(span("a", attributes={"tool.exit_code": 3})))

    assert (found["duration_ms"], found["cost_usd"], found["exit_codes"]) == (None, None, [3])
    assert set(found["usage"].values()) == {None}


def test_two_files_may_use_the_same_ids(file):
    found = audited(
        file(span("a"), name="1.jsonl"), file(span("a", status="error"), name="2.jsonl")
    )

    assert (found["turns"], found["tool_calls"]) == (2, 2)


@pytest.mark.parametrize("children_first", [False, True])
def test_a_chain_50_000_deep_does_not_overflow_the_stack(file, children_first):
    kinds = ("model", "tool", "agent")
    chain = [
        span(str(i), str(i - 1) if i else None, kind=kinds[i % 3], **TIMES) for i in range(50_000)
    ]
    path = file(*(reversed(chain) if children_first else chain))

    assert '"spans": 50000' in cli("audit", "--json", path).stdout


def test_shipped_ids_are_hex_stable_and_still_linked(file):
    path = file(span("a", **TIMES), span("b", "a", attributes={"retry_of": "a"}, **TIMES))

    first, second = records_of([path], NO_CONTENT)

    assert [first, second] == list(records_of([path], NO_CONTENT))
    assert (len(bytes.fromhex(first.trace_id)), len(bytes.fromhex(first.span_id))) == (16, 8)
    assert second.parent_id == second.attributes[n.RETRY_OF] == first.span_id


def test_a_kind_counts_in_any_letter_case(file):
    assert [turn.root.kind for turn in read([file(span("a", kind="Tool"))]).turns] == ["tool"]


@pytest.mark.parametrize("stated", [-1, True, 1e308, "9"])
def test_a_stated_duration_that_cannot_be_one_gives_way_to_the_times(file, stated):
    [turn] = read([file(span("a", attributes={n.DURATION_MS: stated}, **TIMES))]).turns

    assert turn.duration_ms == 1500
