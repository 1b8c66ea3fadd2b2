"""Content in other programs' data follows the same switch as our own."""

import importlib
import pkgutil

import pytest
from opentelemetry.semconv._incubating import attributes as registry

from agent_otel.privacy import label_keys
from agent_otel.privacy.classify import Classifier
from agent_otel.privacy.cleaner import Cleaner
from agent_otel.privacy.policy import ALL_CONTENT, NO_CONTENT, ContentPolicy
from agent_otel.runs.reading import read
from agent_otel.runs.to_journal import records_of
from agent_otel.semantics import dialects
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


def classifier(**policy):
    return Classifier(ContentPolicy(**policy), Cleaner())


def test_only_labels_and_numbers_are_structure():
    structure, content = classifier().split({**CONTENT, **STRUCTURE})

    assert structure == {**STRUCTURE, "url.full": "https://example.com"}
    assert content == CONTENT


def test_keys_that_the_user_lists_are_kept_and_scrubbed():
    given = {"team": "the billing team", "app.api_key": "hunter2", "app.plan": "pro", "tier": "a"}

    structure, content = classifier(keep_attributes=("team", "app.*")).split(given)

    assert structure == {"team": "the billing team", "app.api_key": "[redacted]", "app.plan": "pro"}
    assert content == {"tier": "a"}


@pytest.mark.parametrize(
    ("given", "attributes", "name"),
    [
        ("chat gpt-4o", {}, "chat gpt-4o"),
        ("load config", {}, "load config"),
        ("Senior Data Research Analyst", {}, "Senior Data Research Analyst"),
        ("GET /users/{id}", {"http.route": "/users/{id}"}, "GET /users/{id}"),
        ("GET /reset/9f8e7", {"http.method": "GET", "http.route": "/reset/<t>"}, "GET /reset/<t>"),
        ("POST https://host/bot1:AA/send", {}, "POST"),
        ("SELECT * FROM patients WHERE id = 7", {}, "SELECT"),
        ("cancel my subscription", {}, "span"),
        ("Answer: biopsy.task", {"traceloop.span.kind": "task"}, "step"),
        ("Why is the sky blue?", {"gen_ai.operation.name": "chat", "model": "m"}, "chat m"),
        ("execute_tool find out what I owe", {}, "execute_tool"),
        ("请帮我写一封辞职信", {}, "span"),
    ],
)
def test_a_name_that_reads_like_prose_is_made_from_its_kind(tmp_path, given, attributes, name):
    document = spans.document([spans.foreign(1, 0, given, 0, 1, attributes)])
    (span,) = read([spans.write_lines(tmp_path / "trace.json", [document])]).spans()
    assert span.name == name


def test_every_key_that_a_dialect_reads_is_a_known_label():
    lists = ("_KIND_KEYS", "_MODEL_KEYS", "_PROVIDER_KEYS", "_TOOL_KEYS", "_CALL_ID_KEYS")
    keys = {key for name in (*lists, "_AGENT_KEYS") for key in getattr(dialects, name)}
    assert keys - label_keys.REGISTRY - label_keys.DIALECTS == set()


def test_the_registrys_keys_are_in_the_conventions():
    modules = pkgutil.iter_modules(registry.__path__, registry.__name__ + ".")
    constants = (vars(importlib.import_module(module.name)).values() for module in modules)
    known = {value for values in constants for value in values if isinstance(value, str)}
    assert label_keys.REGISTRY - known == set()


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
