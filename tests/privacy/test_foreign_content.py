"""Content in other programs' data follows the same switch as our own."""

import pytest

from agent_otel.privacy import classify
from agent_otel.privacy.policy import ALL_CONTENT, NO_CONTENT
from agent_otel.runs.reading import read
from agent_otel.runs.to_journal import records_of
from support import spans
from support.processes import cli

KEY = "sk-ant-api03-" + "A1b2" * 10
CONTENT = {
    "gen_ai.input.messages": "PRIVATE",
    "gen_ai.prompt.0.role": "PRIVATE",
    "gen_ai.tool.call.arguments": "PRIVATE",
    "llm.input_messages.0.message.name": "PRIVATE",
    "input.value": "PRIVATE",
    "full_command": "PRIVATE",
    "exception.message": "PRIVATE",
    "exception.stacktrace": "PRIVATE",
    "db.query.text": "PRIVATE",
    "process.command_args": "PRIVATE",
    "user.email": "PRIVATE@example.com",
    "kagent.user_id": "PRIVATE@example.com",
    "status": "PRIVATE words that make up a sentence",
    "tool.arguments.account_id": "PRIVATE",
    "url.full": "https://me:PRIVATE@example.com/search?q=PRIVATE",
    "some.new.vendor.thing": "PRIVATE",
}
STRUCTURE = {
    "gen_ai.usage.input_tokens": 5,
    "gen_ai.request.model": "gpt",
    "gen_ai.response.finish_reasons": ["stop"],
    "http.route": "/users/{id}",
    "error.type": "TimeoutError",
    "cache.hit": True,
    "ai.toolCall.name": "search",
}


def test_only_labels_and_numbers_are_structure():
    structure, content = classify.split({**CONTENT, **STRUCTURE})

    assert structure == {**STRUCTURE, "url.full": "https://example.com/search"}
    assert content == CONTENT


def test_the_hosts_own_labels_are_kept_and_scrubbed():
    given = {
        "team": "billing",
        "api_key": "hunter2",
        "user_prompt": "hi",
        "db.statement": "select 1",
    }

    structure, content = classify.split(given, in_process=True)

    assert structure == {"team": "billing", "api_key": "[redacted]"}
    assert list(content) == ["user_prompt", "db.statement"]


@pytest.fixture
def path(tmp_path):
    span = spans.foreign(
        1,
        0,
        "GET /search?q=PRIVATE",
        0,
        1,
        {
            **CONTENT,
            "output.value": KEY,
            "request.id": KEY,
            "session.id": "PRIVATE@example.com",
            "gen_ai.tool.name": KEY,
        },
        status={"code": 2, "message": "PRIVATE"},
        events=[{"name": "user said PRIVATE things", "attributes": spans.pairs(CONTENT)}],
        links=[{"traceId": "1" * 32, "spanId": "1" * 16, "attributes": spans.pairs(CONTENT)}],
    )
    value = spans.document([span])
    value["resourceSpans"][0]["resource"]["attributes"] += spans.pairs(CONTENT)
    log = {"body": {"stringValue": "PRIVATE"}, "attributes": spans.pairs(CONTENT)}
    return spans.write_lines(tmp_path / "trace.json", [value, spans.document([log], signal="Logs")])


@pytest.mark.parametrize("allowed", [False, True])
def test_content_is_read_and_shipped_only_on_request_and_never_a_key(path, allowed):
    policy = ALL_CONTENT if allowed else NO_CONTENT
    for kept in (read([path], content=policy), list(records_of([path], policy))):
        assert ("PRIVATE" in repr(kept)) == allowed
        assert KEY not in repr(kept)


def test_names_and_labels_are_screened_for_a_report_too(path):
    kept = repr(read([path], detail=False))

    assert "PRIVATE" not in kept and KEY not in kept


@pytest.mark.parametrize("mode", ["off", "local"])
def test_the_portable_copy_follows_the_switch(path, mode):
    written = cli("audit", path, "--portable", "-", env={"AGENT_OTEL_CONTENT": mode}).stdout

    assert ("PRIVATE" in written) == (mode == "local")


@pytest.mark.parametrize("mode", ["local", "export"])
def test_a_journals_local_content_is_never_shipped(journal, mode):
    span = spans.ours("a", None, "interaction", 0, 1, content={"agent_otel.prompt.text": "PRIVATE"})
    file = spans.write_journal(journal, [span], content=mode)

    assert ("PRIVATE" in repr(list(records_of([file], ALL_CONTENT)))) == (mode == "export")
