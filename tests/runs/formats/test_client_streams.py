"""Codex's and Claude Code's event streams, in shapes that the samples do not have."""

import json

import pytest

from agent_otel import conventions as n
from agent_otel import conventions as names
from agent_otel.journal import records
from agent_otel.notices import SourceError
from agent_otel.privacy.policy import ALL_CONTENT, NO_CONTENT
from agent_otel.runs.facts import facts_of
from agent_otel.runs.formats.stream import Parent
from agent_otel.runs.reading import read
from agent_otel.runs.to_journal import LiveStream, records_of
from support.spans import TRACE, at, audited, ours, write_journal, write_lines

THREAD = {"type": "thread.started", "thread_id": "t1"}
STARTED = {"type": "turn.started"}


def item(kind, event="completed", id="item_1", **fields):
    return {"type": f"item.{event}", "item": {"id": id, "type": kind, **fields}}


def command(code, status, id="item_1", event="completed"):
    return item("command_execution", event, id, command=f"run {id}", exit_code=code, status=status)


def completed(given, output):
    return {"type": "turn.completed", "usage": {"input_tokens": given, "output_tokens": output}}


@pytest.fixture
def file(tmp_path):
    return lambda *events, name="run.jsonl": write_lines(tmp_path / name, events)


def calls(found):
    keys = ("tool_calls", "failed_tool_calls", "denied_tool_calls", "exit_codes")
    return [found[key] for key in keys]


def inputs(*paths):
    return [facts_of(turn).usage.input_tokens for turn in read(paths).turns]


def test_codex_declined_searches_and_lists(file):
    path = file(
        THREAD,
        STARTED,
        command(-1, "declined"),
        item("web_search", id="item_2", query="otel"),
        item("todo_list", "started", "item_3", items=[]),
        item("error", id="item_4", message="a warning"),
        {"type": "error", "message": "Reconnecting... 1/2"},
        completed(5, 1),
    )

    found = audited(path)

    assert calls(found) == [2, 0, 1, []]
    assert (found["failed"], found["retries"], found["unfinished"]) == (False, 1, 0)
    assert (found["model_calls"], found["duration_ms"], read([path]).notices) == (None, None, [])


def test_codex_usage_runs_on_across_turns_and_resumed_files(file):
    first = file(
        THREAD, STARTED, completed(100, 10), STARTED, completed(250, 30), name="run-2.jsonl"
    )
    second = file(THREAD, STARTED, completed(300, 35), name="run-10.jsonl")
    file({**THREAD, "thread_id": "t2"}, STARTED, completed(400, 40), name="run-11.jsonl")

    assert inputs(first, second) == [100, 150, 50]
    assert inputs(first.parent) == [100, 150, 50, 400]


@pytest.mark.parametrize("again", [80, 100])
def test_codex_totals_that_start_again_are_taken_as_they_are(file, again):
    path = file(THREAD, STARTED, completed(100, 10), THREAD, STARTED, completed(again, 10))

    assert inputs(path) == [100, again]


def test_a_codex_stream_that_was_cut_off_gives_what_it_has(file):
    path = file(
        THREAD, STARTED, command(2, "failed"), command(None, "in_progress", "i2", "started")
    )
    path.write_text(path.read_text() + '{"type":"item.completed","item":{"id":"i\nKilled\n')

    found = audited(path)

    assert (calls(found), found["unfinished"], found["outcomes"]) == ([2, 1, 0, [2]], 2, {})
    assert "line 5 is cut off" in read([path]).notices[0]


def test_unknown_events_are_counted_and_said(file):
    path = file(
        THREAD, STARTED, {"type": "new"}, {"type": "new"}, item("hologram"), completed(1, 1)
    )

    assert read([path]).notices == [
        f"{path}: skipped 3 events of unknown type: new x2, item hologram x1."
    ]


def test_early_codex_versions(file):
    messages = [
        {"type": "task_started"},
        {"type": "exec_command_begin", "call_id": "c1", "command": ["ls"]},
        {"type": "exec_command_output_delta", "call_id": "c1"},
        {"type": "exec_command_end", "call_id": "c1", "exit_code": 2},
        {"type": "token_count", "input_tokens": 10, "output_tokens": 1},
        {"type": "agent_message", "message": "done"},
        {"type": "token_count", "input_tokens": 15, "output_tokens": 2},
        {"type": "task_complete"},
    ]

    found = audited(file(*({"id": "0", "msg": message} for message in messages)))

    assert (calls(found), found["messages"]) == ([1, 1, 0, [2]], 1)
    assert (found["usage"]["input_tokens"], found["outcomes"]) == (25, {"completed": 1})


INIT = {"type": "system", "subtype": "init", "session_id": "s1", "model": "opus"}


def assistant(id, *content, model="opus", given=10, **fields):
    usage = {"input_tokens": given, "output_tokens": 1}
    message = {"id": id, "model": model, "content": list(content), "usage": usage}
    return {"type": "assistant", "message": message, **fields}


def use(id, name="Bash", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments or {"command": id}}


def answer(id, text="ok", error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": error}
    return {"type": "user", "message": {"content": [block]}, **fields}


def result(total, cost, turn=None, key="opus", **fields):
    return {
        "type": "result",
        "subtype": "success",
        "session_id": "s1",
        "duration_ms": 50,
        "total_cost_usd": cost,
        "usage": {"input_tokens": turn or total, "output_tokens": 5},
        "modelUsage": {key: {"inputTokens": total, "outputTokens": total, "costUSD": cost}},
        **fields,
    }


def test_claude_totals_run_on_across_results(file):
    path = file(INIT, assistant("m1"), result(10, 0.1), INIT, assistant("m2"), result(25, 0.3, 15))

    found = audited(path)

    assert inputs(path) == [10, 15]
    assert (found["cost_usd"], found["duration_ms"], found["turns"]) == (0.3, 100, 2)


def test_claude_totals_that_start_again_are_not_subtracted(file):
    assert inputs(file(INIT, result(10, 0.1), INIT, result(25, 0.3))) == [10, 25]


def test_a_continued_session_counts_only_its_own_share(file):
    share = {"opus": {"inputTokens": 15, "outputTokens": 2, "costUSD": 0.2}}

    found = audited(file(INIT, result(25, 0.3, 15, model_usage_since_last_result=share)))

    assert (found["usage"]["input_tokens"], found["cost_usd"]) == (15, 0.2)


@pytest.mark.parametrize("key", ["opus", "opus[1m]", "arn:aws:bedrock:profile/x1"])
def test_the_results_total_holds_whatever_it_calls_the_model(file, key):
    assert inputs(file(INIT, assistant("m1"), assistant("m1"), result(30, 0.1, key=key))) == [30]


def test_an_older_result_with_no_usage_by_model(file):
    old = {"type": "result", "subtype": "success", "cost_usd": 0.5, "usage": {"input_tokens": 12}}

    found = audited(file(INIT, assistant("m1"), old))

    assert (found["usage"]["input_tokens"], found["cost_usd"]) == (12, 0.5)


def test_output_format_json_shows_totals_and_no_tool_results(tmp_path):
    path = tmp_path / "result.json"
    denied = [{"tool_name": "Write", "tool_use_id": "a"}]
    path.write_text(json.dumps(result(10, 0.1, permission_denials=denied), indent=2))

    found = audited(path)

    assert (calls(found), found["cost_usd"]) == ([1, None, 1, None], 0.1)
    assert "tool_calls" in found["not_observed"]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"is_error": True}, "failed"),
        ({"subtype": "error_max_turns"}, "failed"),
        ({"is_error": True, "terminal_reason": "aborted_streaming"}, "cancelled"),
    ],
)
def test_how_a_claude_turn_ends(file, fields, outcome):
    found = audited(file(INIT, assistant("m", model="<synthetic>"), result(0, 0, **fields)))

    assert (found["outcomes"], found["failed"]) == ({outcome: 1}, outcome == "failed")
    assert found["model_calls"] == 0


def test_a_claude_stream_that_was_cut_off_has_no_cost_or_output_count(file):
    found = audited(
        file(
            INIT,
            assistant("m1", use("a"), use("b", "Write"), use("c")),
            answer("a", "Exit code 3\nboom", error=True),
            answer("b", "Claude requested permissions to write to x", error=True),
        )
    )

    assert (calls(found), found["unfinished"]) == ([3, 1, 1, [3]], 2)
    assert (found["cost_usd"], found["usage"]["output_tokens"]) == (None, None)


def test_a_background_subagent_and_a_late_hook_open_no_new_turn(file):
    late = {"parent_tool_use_id": "agent"}
    hook = {"type": "system", "subtype": "hook_response", "hook_name": "SessionEnd", "exit_code": 2}
    path = file(
        INIT,
        assistant("m1", use("agent", "Agent")),
        answer("agent"),
        result(10, 0.1),
        assistant("m2", use("b"), **late),
        answer("b", **late),
        hook,
    )

    found = audited(path)

    assert (found["turns"], found["unfinished"], found["tool_calls"]) == (1, 0, 2)
    assert (found["blocked_hooks"], found["exit_codes"]) == (1, [])


def test_results_that_a_background_task_holds_back_go_to_their_own_turns(file):
    share = {"opus": {"inputTokens": 30, "outputTokens": 30, "costUSD": 0.3}}
    path = file(
        INIT,
        assistant("m1", use("agent", "Agent")),
        {"type": "system", "subtype": "task_started"},
        answer("agent"),
        assistant("m2", parent_tool_use_id="agent"),
        INIT,
        assistant("m3"),
        result(30, 0.3, 10, model_usage_since_last_result=share),
        result(30, 0.3, 10, model_usage_since_last_result={}),
    )

    found = audited(path)

    assert (inputs(path), found["cost_usd"]) == ([20, 10], 0.3)
    assert (found["outcomes"], found["unfinished"]) == ({"completed": 2}, 0)


def test_a_copy_of_a_claude_run_and_repeated_lines_count_once(file):
    called = [assistant("m1", use("a")), answer("a")]
    events = [{**INIT, "uuid": "u1"}, *called, *called, result(10, 0.1)]

    found = audited(file(*events, name="a.jsonl"), file(*events, name="copy.jsonl"))

    assert (found["tool_calls"], found["usage"]["input_tokens"], found["cost_usd"]) == (1, 10, 0.1)


def test_a_new_start_after_a_crash_leaves_the_old_turn_unfinished(file):
    path = file(INIT, assistant("m1"), INIT, assistant("m2"), result(10, 0.1))

    assert [turn.state for turn in read([path]).turns] == ["unfinished", "ended"]


def test_spans_with_no_times_keep_the_streams_order(file):
    path = file(INIT, assistant("m1", use("a")), answer("a"), assistant("m2"), result(20, 0.1))

    kinds = [span.kind for span in read([path]).turns[0].spans]

    assert kinds == ["interaction", "model", "tool", "model", "usage"]


def test_edits_skills_compactions_and_repeats(file):
    patch = {"structuredPatch": [{"lines": [" same", "-old", "+new", "+more"]}]}
    path = file(
        INIT,
        assistant("m1", use("a", "Edit"), use("b", "Skill", skill="pdf")),
        answer("a", tool_use_result=patch),
        answer("b"),
        {"type": "system", "subtype": "compact_boundary", "compact_metadata": {"pre_tokens": 9}},
        assistant("m2", use("c", command="ls"), use("d", command="ls")),
        answer("c"),
        answer("d"),
        result(20, 0.1),
    )

    found = audited(path)

    assert (found["lines_added"], found["lines_removed"], found["compactions"]) == (2, 1, 1)
    assert found["skills"] == {"pdf": {"loaded": 1}}
    assert [finding["code"] for finding in found["findings"]] == ["repeated_call"]


def test_a_saved_session_is_refused_rather_than_misread(file):
    with pytest.raises(SourceError, match="saved Claude Code session"):
        read([file({**assistant("m1"), "parentUuid": None, "sessionId": "s1"})])


def test_a_run_with_no_times_cannot_be_shipped(file):
    with pytest.raises(SourceError, match="no times"):
        records_of([file(THREAD, STARTED, completed(1, 1))], NO_CONTENT)


@pytest.mark.parametrize("content_allowed", [False, True])
def test_a_live_stream_becomes_spans_with_arrival_times(journal, content_allowed):
    events = [
        *(THREAD, STARTED, command(None, "in_progress", event="started"), command(1, "failed")),
        completed(100, 10),
        *(INIT, assistant("m1", use("a", command="run item_1"))),
    ]
    stream = LiveStream(Parent(TRACE, "run", "p1"), ALL_CONTENT if content_allowed else NO_CONTENT)
    written = stream.feed(b"warning: not JSON\n", at(0))
    for second, event in enumerate(events, 1):
        written += stream.feed(json.dumps(event).encode(), at(second))
    written += stream.finish(at(9))
    wrapper = ours(written[0].parent_id, None, "interaction", 0, 9, {n.WRAPPER: True})
    stored = write_journal(journal, [*written, wrapper]).read_text()

    first, second = map(facts_of, read([journal]).turns)

    assert (first.duration_ms, first.time.tool_ms, first.exit_codes) == (4000, 1000, [1])
    assert (first.usage.input_tokens, second.usage.input_tokens, second.unfinished) == (100, 10, 2)
    assert {r.attributes[names.TIMING] for r in written if isinstance(r, records.Span)} == {
        "arrival"
    }
    assert ("run item_1" in stored) == content_allowed
