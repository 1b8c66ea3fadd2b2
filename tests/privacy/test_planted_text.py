"""Text that is planted in every field of another program's data goes nowhere with content off."""

import hashlib
import json
import random
import sys

import pytest

from agent_otel.privacy import label_keys
from support import spans
from support.delivery import harness, journal_bytes
from support.processes import cli, run

MARKS = ("zebrine", "斑马")
SENTENCES = (
    "cancel my zebrine",
    "I have zebrine",
    "the results of the zebrine test came back positive",
    "SELECT * FROM patients WHERE illness = 'zebrine'",
    "Answer: zebrine.task",
    "what is zebrine?",
    "zebrine@example.com",
    "https://example.com/reset/zebrine",
    "print(zebrine); exit()",
    '{"q":"zebrine"}',
    '["I am zebrine"]',
    "first line\nzebrine",
    "请帮我写一封关于斑马的信",
)
# A single word looks like a label, so it is planted only where none is expected.
WORDS = ("zebrine", "/reset/zebrine", "斑马")
KNOWN = sorted(label_keys.REGISTRY | label_keys.DIALECTS)
UNKNOWN = ("utterance", "ssn", "code", "chat.history", "customer.name", "order.status", "url.path")


def planted(seed):
    """Forty spans, each as the texts for its fields."""
    chance = random.Random(seed)

    def text():
        return chance.choice(SENTENCES)

    def attributes():
        found = {key: text() for key in chance.sample(KNOWN, 12)}
        found |= {key: chance.choice(SENTENCES + WORDS) for key in chance.sample(UNKNOWN, 4)}
        found |= {"agent_otel.note": text(), text(): 1, "http.url": f"https://host/{text()}"}
        operation = chance.choice(["chat", "execute_tool", "invoke_agent", text()])
        return found | {"gen_ai.operation.name": operation, "gen_ai.usage.input_tokens": 1}

    texts = ("name", "scope", "version", "event", "status", "log", "body")
    lists = ("attributes", "of_event", "of_link", "of_log", "resource")
    return [{k: text() for k in texts} | {k: attributes() for k in lists} for _ in range(40)]


def document(items):
    groups = {"resourceSpans": [], "resourceLogs": [], "resourceMetrics": []}
    for number, item in enumerate(items, 1):
        of_link = {"attributes": spans.pairs(item["of_link"])}
        span = spans.foreign(
            *(number, number > 1, item["name"], 0, 1, item["attributes"]),
            status={"code": 2, "message": item["status"]},
            events=[
                {"name": name, "attributes": spans.pairs(item["of_event"])}
                for name in (item["event"], "exception")
            ],
            links=[{"traceId": "1" * 32, "spanId": "1" * 16, **of_link}],
        )
        of_log = {"attributes": spans.pairs(item["of_log"]), "timeUnixNano": str(spans.at(0))}
        log = {"eventName": item["log"], "body": {"stringValue": item["body"]}, **of_log}
        point = {**of_log, "asInt": "1"}
        metric = {"name": item["log"], "unit": item["body"], "gauge": {"dataPoints": [point]}}
        scope = {"scope": {"name": item["scope"], "version": item["version"]}}
        for signal, key, record in (
            ("Spans", "spans", span),
            ("Logs", "logRecords", log | {"severityText": item["status"]}),
            ("Metrics", "metrics", metric),
        ):
            resource = {"resource": {"attributes": spans.pairs(item["resource"])}}
            groups[f"resource{signal}"] += [
                resource | {f"scope{signal}": [scope | {key: [record]}]}
            ]
    return groups


IN_PROCESS = """
    from opentelemetry import trace
    agent_otel.configure()
    with agent_trace.interaction() as turn:
        for item in json.load(sys.stdin):
            tracer = trace.get_tracer(item["scope"], item["version"])
            links = [trace.Link(turn.span.get_span_context(), item["of_link"])]
            theirs = tracer.start_span(item["name"], attributes=item["attributes"], links=links)
            for span in (theirs, agent_trace.step("ours").start().span):
                span.update_name(item["name"])
                span.set_attributes({**item["of_log"], "words": [item["body"]]})
                span.add_event(item["event"], item["of_event"])
                span.record_exception(ValueError(item["body"]))
                span.set_status(trace.StatusCode.ERROR, item["status"])
                span.end()
    """
POSTING = """
import json, os, sys, urllib.request as http
for name, groups in json.load(sys.stdin).items():
    signal = name.removeprefix("resource").lower().replace("spans", "traces")
    url = f"{os.environ['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/{signal}"
    body = json.dumps({name: groups}).encode()
    http.urlopen(http.Request(url, body, {"Content-Type": "application/json"}))
"""


@pytest.mark.parametrize("way", ["in process", "received", "file"])
@pytest.mark.parametrize(("seed", "content"), [(1, "off"), (2, "off"), (3, "export")])
def test_it_reaches_no_journal_wire_or_page(tmp_path, journal, collector, way, seed, content):
    items, switch, source = planted(seed), {"AGENT_OTEL_CONTENT": content}, []
    sending = {**collector.env("traces", "logs", "metrics"), **switch}
    if way == "in process":
        run(harness(tmp_path, IN_PROCESS), sending, input=json.dumps(items))
    elif way == "received":
        command = ("run", "--", sys.executable, "-c", POSTING)
        cli(*command, env=switch, input=json.dumps(document(items)))
        cli("ship", "--local", env=sending)
        source = [spans.TRACE]
    else:
        source = [spans.write_lines(tmp_path / "trace.json", [document(items)])]
        cli("ship", *source, env=sending)
    views = (["show", "--html", "-"], ["show", "--json"], ["report", "--html", "-"], ["list"])
    views += (["audit", "--json"], ["audit", "--portable", "-"])
    places = {" ".join(view): cli(view[0], *source, *view[1:], env=switch).stdout for view in views}
    places["wire"] = repr([request.items for request in collector.requests])
    places["journal"] = "" if way == "file" else journal_bytes(journal).decode()

    assert len(collector.spans) >= len(items)
    spellings = [*MARKS, ascii(MARKS[1])[1:-1], f"&#{ord(MARKS[1][0])};"]
    found = {place for place, text in places.items() if any(map(text.__contains__, spellings))}
    assert found == set() if content == "off" else found >= {"wire", "show --html -"}


def test_a_users_id_is_hashed_wherever_it_is_given(tmp_path, journal, collector):
    source = """
        from opentelemetry import trace
        agent_otel.configure(resource={"user.id": "customer-42", "db.password": "hunter2"})
        ids = dict.fromkeys(["user.id", "enduser.id", "langfuse.user.id", "userId"], "customer-42")
        with agent_trace.interaction(user_id="customer-42", attributes=ids) as turn:
            turn.event("login", **ids)
            turn.span.set_attributes(ids)
            trace.get_tracer("library").start_span("call", attributes=ids).end()
        """
    env = {**collector.env(), "AGENT_OTEL_HASH_USER_IDS": "1", "AGENT_OTEL_CONTENT": "export"}
    run(harness(tmp_path, source), env)
    span = spans.foreign(1, 0, "call", 0, 1, {"user.id": "customer-42"})
    cli("ship", spans.write_lines(tmp_path / "trace.json", [spans.document([span])]), env=env)

    stored = repr(collector.spans) + journal_bytes(journal).decode()
    assert "customer-42" not in stored and "hunter2" not in stored
    hashes = [span["attributes"]["user.hash"] for span in collector.spans]
    assert hashes == [hashlib.sha256(b"customer-42").hexdigest()] * 3
