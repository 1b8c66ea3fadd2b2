import dataclasses
import hashlib
import json
import re

import pytest

from agent_otel import agent_trace
from agent_otel.testing import capture
from support.collector import Collector
from support.journals import journal_text
from support.processes import run, script

# Made up, and joined here so that secret scanners do not take this file for a leak.
KEY = "sk-" + "ant-api03-" + "Zq7" * 12
PLACES = ("prompt", "argument", "result", "command", "url", "message")

HARNESS = f"""
import contextlib, dataclasses, subprocess, sys
KEY = {KEY!r}

@dataclasses.dataclass
class Client:
    endpoint: str

@agent_trace.tool(keep=["mirror"])
def fetch(note, command, url, mirror):
    with agent_trace.execution() as run:
        run.exited(subprocess.call(command))
    return {{"text": f"private-result {{KEY}}"}}

with agent_trace.interaction(prompt=f"private-prompt {{KEY}}") as turn:
    turn.annotate(client=Client(KEY), header=f"Bearer {{KEY}}")
    fetch(
        f"private-argument {{KEY}}",
        [sys.executable, "-c", "pass", "private-command", KEY],
        "https://bot:pa55-in-url@example.com/private-url",
        mirror="https://bot:pa55-in-url@example.com/",
    )
    with contextlib.suppress(ValueError), agent_trace.model("m") as call:
        call.usage(input_tokens=5)
        raise ValueError(f"private-message {{KEY}}")
"""


@pytest.mark.parametrize(
    ("env", "stored", "sent"),
    [
        ({}, (), ()),
        ({"AGENT_OTEL_CONTENT": "local"}, PLACES, ()),
        ({"AGENT_OTEL_CONTENT": "local", "OTEL_LOG_USER_PROMPTS": "1"}, PLACES, ()),
        ({"AGENT_OTEL_CONTENT": "export"}, PLACES, PLACES),
        ({"OTEL_LOG_USER_PROMPTS": "1"}, ("prompt",), ("prompt",)),
        ({"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "span_only"}, PLACES, PLACES),
    ],
)
def test_content_goes_only_where_asked_and_keys_go_nowhere(tmp_path, journal, env, stored, sent):
    with Collector() as collector:
        signals = ("traces", "logs", "metrics")
        done = run(script(tmp_path, HARNESS), env={**collector.env(*signals), **env})
    exported = repr([collector.accepted(signal) for signal in signals])
    on_disk = journal_text(journal)

    assert tuple(place for place in PLACES if f"private-{place}" in on_disk) == stored
    assert tuple(place for place in PLACES if f"private-{place}" in exported) == sent
    for secret in (KEY[-12:], "pa55-in-url"):
        assert secret not in exported + on_disk + done.stderr
    assert "'gen_ai.usage.input_tokens': 5" in exported


def test_arguments_are_recorded_as_they_were_at_the_call():
    @agent_trace.tool
    def call(request):
        request["added_later"] = "plain words"

    with capture(content="export") as recorded:
        call({"query": "q", "password": "correct horse", "max_tokens": 5})

    assert json.loads(recorded.spans[0].content["gen_ai.tool.call.arguments"]) == {
        "request": {"query": "q", "password": "[redacted]", "max_tokens": 5}
    }


def test_the_host_can_add_patterns_and_a_hook_and_hash_user_ids():
    options = {"secret_patterns": [r"ACME-\d+"], "scrub": lambda text: text.replace("Rome", "X")}
    with capture(content="local", hash_user_ids=True, **options) as recorded:
        agent_trace.interaction(user_id="u7", prompt="ACME-123 in Rome").start().end()

    (span,) = recorded.spans
    assert span.content == {
        "agent_otel.prompt.text": "[redacted] in X",
        "gen_ai.input.messages": '[{"role":"user","parts":'
        '[{"type":"text","content":"[redacted] in X"}]}]',
    }
    assert span.attributes["user.hash"] == hashlib.sha256(b"u7").hexdigest()
    assert "user.id" not in span.attributes


def test_text_that_a_failing_hook_could_not_scrub_is_not_kept():
    with capture(content="local", scrub=lambda text: text[9] and text) as recorded:
        agent_trace.interaction(prompt="short").start().end()
    assert set(re.findall(r"\w+", "".join(recorded.spans[0].content.values()))) == {"redacted"}


def test_users_keep_their_own_hashes_when_their_ids_match_a_secret_pattern():
    with capture(hash_user_ids=True, secret_patterns=[r"\S+@\S+"]) as recorded:
        agent_trace.interaction(user_id="u7@example.com").start().end()
    expected = hashlib.sha256(b"u7@example.com").hexdigest()
    assert recorded.spans[0].attributes["user.hash"] == expected


def test_a_mapping_under_a_secrets_name_is_masked_whole(recorded):
    config = {"credentials": {"prod": "plain words"}, "limits": {"max_tokens": 5}}
    agent_trace.interaction(config=config).start().end()

    attributes = recorded.spans[0].attributes
    assert attributes["agent_otel.config.credentials"] == "[redacted]"
    assert attributes["agent_otel.config.limits.max_tokens"] == 5


def test_a_field_hidden_from_the_repr_of_the_arguments_is_not_captured():
    @dataclasses.dataclass
    class Search:
        query: str
        login: str = dataclasses.field(repr=False)

    with capture(content="local") as recorded:
        agent_trace.tool("search", arguments=Search("q", "plain words")).start().end()
    assert recorded.spans[0].content == {"gen_ai.tool.call.arguments": '{"query":"q"}'}


def test_counts_and_identifiers_that_mention_tokens_keep_their_values(recorded):
    facts = {
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.token.type": "input",
        "gen_ai.response.id": "msg_01XFDUDYJgAACzvnptvVoYEL",
    }
    agent_trace.model("m", attributes=facts).start().end()
    with agent_trace.model("m") as call:
        call.span.set_attributes(facts)

    assert [facts.items() <= span.attributes.items() for span in recorded.spans] == [True, True]
