"""A question has one answer, whichever command, source or layer is asked."""

import asyncio
import contextlib
import json
import random
import sys

import pytest

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.runs.index import parts, selection
from agent_otel.runs.rules.file import STARTER
from support.processes import ROOT, cli
from support.querying import invoke, needs_duckdb, recording, rows
from support.spans import audited, document, foreign, pairs, write_lines

FORMATS = ROOT / "tests" / "fixtures" / "formats"


def printed(*arguments, **options):
    return json.loads(invoke(*arguments, "--json", **options).stdout)


def fail():
    raise RuntimeError


@contextlib.contextmanager
def wrapped():
    with agent_trace.step("wrapped"):
        yield


def through_blocks():
    with agent_trace.step("s"), agent_trace.model("m"):
        fail()


def through_a_tool():
    with agent_trace.subagent("a"), agent_trace.tool("t"), agent_trace.execution(), wrapped():
        agent_trace.step(fail)()


def caught_by_the_tool():
    with agent_trace.tool("t"), contextlib.suppress(RuntimeError), agent_trace.execution():
        through_blocks()


def twice_from_one_line():
    with contextlib.suppress(RuntimeError), agent_trace.step("s"):
        fail()
    fail()


def in_a_loop():
    for _ in range(3):
        with contextlib.suppress(RuntimeError):
            through_blocks()


def through_a_task():
    @agent_trace.step
    async def work():
        fail()

    async def main():
        await asyncio.create_task(work())

    asyncio.run(main())


def through_a_group():
    try:
        through_blocks()
    except RuntimeError as error:
        raise ExceptionGroup("tasks", [error]) from None  # noqa: F821


@pytest.mark.parametrize(
    ("work", "errors"),
    [
        (through_blocks, 1),
        (through_a_tool, 1),
        (caught_by_the_tool, 1),
        (through_a_task, 1),
        (twice_from_one_line, 2),
        (in_a_loop, 3),
        *[(through_a_group, 1)] * (sys.version_info >= (3, 11)),
    ],
)
def test_one_exception_is_one_error_however_many_blocks_it_leaves(journal, work, errors):
    with recording(journal), contextlib.suppress(Exception), agent_trace.interaction():
        work()

    assert audited(journal)["errors"] == printed("list")[0]["errors"] == {"RuntimeError": errors}


def test_one_exception_is_one_error_in_another_librarys_spans_too(tmp_path):
    def failed(number, kind):
        event = {"name": "exception", "attributes": pairs({"exception.type": kind})}
        return foreign(number, number - 1, "work", number, 9, status={"code": 2}, events=[event])

    spans = [failed(1, "KeyError"), failed(2, "app.Timeout"), failed(3, "app.Timeout")]
    found = audited(write_lines(tmp_path / "run.json", [document(spans)]))
    assert found["errors"] == {"KeyError": 1, "app.Timeout": 1}


def test_audit_and_list_give_the_same_findings(journal):
    with recording(journal), agent_trace.interaction():
        with agent_trace.tool("search", arguments={"limit": 5}, keep="limit") as first:
            first.coverage(3, 2, filters={"region": "eu"}, reason="paging")
        with agent_trace.tool("search", arguments={"limit": 50}, keep="limit", retry_of=first):
            pass
        for _ in range(2):
            with agent_trace.tool("read", arguments={"page": 1}, keep="page") as read:
                read.fail("401", attribution="client", confidence=0.5, action="ask")
            with agent_trace.decision("route") as decision:
                decision.choose("left")

    findings = printed("audit")["findings"]
    assert findings == printed("list")[0]["findings"]
    assert len({finding["code"] for finding in findings}) == 6


@needs_duckdb
@pytest.mark.parametrize("seed", range(8))
def test_the_starter_rules_and_the_report_have_one_completion_rate(journal, seed):
    rng = random.Random(seed)
    outcomes = rng.sample([None, None, "completed", "completed", *names.OUTCOMES], seed % 4 + 2)
    with recording(journal):
        for number, outcome in enumerate(outcomes if seed else [None, "failed"]):
            with agent_trace.interaction(f"p{number}") as turn:
                if outcome:
                    turn.outcome(outcome)
            if seed and rng.random() < 0.3:
                agent_trace.review(f"p{number}", rng.choice(["completed", "failed"]))

    rate = printed("report")["completion_rate"]["value"]
    gate = printed("check", STARTER, "--baseline", journal, expect=1)["rules"][3]["value"]
    assert gate == (None if rate is None else pytest.approx(100 * rate))
    assert seed or rate is None


@pytest.fixture
def attempts(journal):
    """Three attempts at one prompt, each in a file of its own. The first two are reviewed."""
    traces = []
    for outcome in ("failed", "partial", None):
        with recording(journal), agent_trace.interaction("fix-login") as turn:
            traces.append(turn.trace_id)
        if outcome:
            with recording(journal):
                agent_trace.review("fix-login", outcome)
    return dict(zip(traces, ("failed", "partial", None), strict=True))


def test_a_review_belongs_to_the_latest_turn_before_it_however_that_is_selected(attempts):
    def reviews(*sources):
        return {row["trace_id"]: row["reviewed_outcome"] for row in printed("list", *sources)}

    assert reviews() == reviews("fix-login") == attempts
    for trace_id, outcome in attempts.items():
        assert reviews(trace_id) == {trace_id: outcome}


@needs_duckdb
def test_and_however_the_query_cache_divides_the_journal(attempts, monkeypatch):
    monkeypatch.setattr(selection, "SMALL_BYTES", 0)
    monkeypatch.setattr(parts, "PART_BYTES", 1)
    assert dict(rows("SELECT trace_id, reviewed_outcome FROM turns")) == attempts


# Each call is its subagent's number, or 0 for the main agent, and its arguments.
REPEATS = {
    "two agents make one call each": ([(1, {"path": "a"}), (2, {"path": "a"})], False),
    "the keys come in another order": ([(0, {"a": 1, "b": 2}), (0, {"b": 2, "a": 1})], True),
    "another agent works in between": ([(1, {"n": 1}), (2, {"n": 2}), (1, {"n": 1})], True),
    "another call comes in between": ([(0, {"n": 1}), (0, {"n": 2}), (0, {"n": 1})], False),
}


@pytest.mark.parametrize(("calls", "repeated"), REPEATS.values(), ids=REPEATS)
def test_a_repeated_call_is_the_same_recorded_streamed_or_exported(
    tmp_path, journal, calls, repeated
):
    with recording(journal), agent_trace.interaction() as turn:
        agents = [turn, *(agent_trace.subagent(name).start() for name in "ab")]
        for agent, arguments in calls:
            agent_trace.tool(
                "read", arguments=json.dumps(arguments), parent=agents[agent]
            ).start().end()
        for agent in agents[1:]:
            agent.end()

    def use(call_id, name, arguments, agent):
        block = {"type": "tool_use", "id": f"c{call_id}", "name": name, "input": arguments}
        message = {"id": f"m{call_id}", "content": [block]}
        return {"type": "assistant", "parent_tool_use_id": f"c{agent}", "message": message}

    events = [use(number, "Agent", {"n": number}, 0) for number in (1, 2)]
    spans = [foreign(n + 1, int(n > 0), "invoke_agent a", 0, 9) for n in range(3)]
    for number, (agent, arguments) in enumerate(calls, 5):
        events.append(use(number, "read", arguments, agent))
        given = {names.TOOL_ARGUMENTS: json.dumps(arguments)}
        spans.append(foreign(number, agent + 1, "execute_tool read", number, number + 1, given))

    stream = write_lines(tmp_path / "stream.jsonl", events)
    for source in (journal, stream, write_lines(tmp_path / "otlp.json", [document(spans)])):
        codes = [finding["code"] for finding in audited(source)["findings"]]
        assert ("repeated_call" in codes) == repeated, source


@pytest.mark.parametrize("source", ["claude-code.jsonl", "otlp.json", "portable.jsonl", "journal"])
def test_the_switch_for_prompts_lets_no_other_content_out(journal, collector, source):
    with recording(journal, content="export"), agent_trace.interaction(prompt="THE PROMPT"):
        agent_trace.tool("bash", arguments={"command": "PRIVATE"}).start().end()
    path = journal if source == "journal" else FORMATS / source
    env = {**collector.env(), "OTEL_LOG_USER_PROMPTS": "1"}

    cli("ship", path, env=env)
    page = cli("show", path, "--html", "-", env=env).stdout
    portable = cli("audit", path, "--portable", "-", env=env).stdout

    for made in (repr(collector.spans), page, portable):
        assert ("PRIVATE" in made, "THE PROMPT" in made) == (False, source == "journal")


@needs_duckdb
@pytest.mark.parametrize("name", ["codex.093015.jsonl", "0123456789abcdef.000001.jsonl"])
def test_a_file_that_is_only_named_like_a_journals_is_read_as_what_it_is(
    tmp_path, monkeypatch, name
):
    monkeypatch.setattr(selection, "SMALL_BYTES", 0)
    (folder := tmp_path / "runs").mkdir()
    (folder / name).write_bytes((FORMATS / "codex.jsonl").read_bytes())

    assert rows("SELECT count(*) FROM spans", folder) == [(audited(folder)["spans"],)] == [(2,)]
    assert [file.name for file in folder.iterdir()] == [name]
