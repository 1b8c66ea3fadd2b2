"""`ship`, `doctor` and `clean`."""

import json
import sys

import pytest

from support.collector import Collector, Reply, wait_until
from support.delivery import assert_whole, harness, started
from support.processes import cli, posix_only, run

SIDECAR = {"AGENT_OTEL_EXPORT": "sidecar"}


def test_ship_needs_an_endpoint():
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in cli("ship", expect=2).stderr


def test_ship_sends_what_is_owed_and_the_rest_only_on_request(tmp_path, collector, down):
    run(harness(tmp_path, "turn(0); os._exit(0)"), {**collector.env(), **SIDECAR})
    run(harness(tmp_path, "turn(1)"))
    run(harness(tmp_path, "turn(2); os._exit(0)"), down.env())
    run(harness(tmp_path, "turn(9)"), {**collector.env(), "OTEL_TRACES_EXPORTER": "none"})

    said = cli("ship", env=collector.env()).stdout
    assert "Sent 1 span " in said and "Left 1 run recorded for another endpoint" in said
    assert "Left 1 run with no endpoint. --local" in said
    assert "Sent 3 spans" in cli("ship", "--redirect", env=collector.env()).stdout
    assert "Sent 2 spans" in cli("ship", "--local", env=collector.env()).stdout
    assert cli("ship", env=down.env()).stdout == "Nothing was waiting for this endpoint.\n"
    assert_whole(collector.spans, 6)


def test_ship_fails_when_the_collector_does_and_keeps_the_data(tmp_path, down):
    run(harness(tmp_path, "turn(); os._exit(0)"), down.env("traces", "logs", "metrics"))
    done = cli("ship", "--timeout", "0", env=down.env(), expect=1)
    assert (done.stdout, "could not connect" in done.stderr) == ("", True)

    down.listen()
    down.script.extend([Reply(503), Reply(hang_up=True)])
    cli("ship", env=down.env())
    assert_whole(down.spans, 11)
    assert down.logs and down.metrics


def test_ship_all_covers_other_worktrees(tmp_path, monkeypatch, collector):
    monkeypatch.delenv("AGENT_OTEL_DIR")
    (tmp_path / "elsewhere" / ".git").mkdir(parents=True)
    run(harness(tmp_path, "turn()"), SIDECAR, cwd=tmp_path / "elsewhere")
    cli("ship", env=collector.env(), cwd=tmp_path)
    assert collector.spans == []
    cli("ship", "--all", env=collector.env(), cwd=tmp_path)
    assert_whole(collector.spans, 11)


@posix_only
def test_a_sidecar_sends_for_a_harness_that_knows_no_endpoint(tmp_path, collector):
    source = """
        turn()
        report(flushed=agent_trace.flush(60), threads=threading.active_count())
        turn()
        """
    follow = [sys.executable, "-m", "agent_otel", "ship", "--follow"]
    with started(follow, collector.env("traces", "metrics"), paused=False) as sidecar:
        facts = json.loads(run(harness(tmp_path, source), SIDECAR).stdout)
        wait_until(lambda: len(collector.spans) == 22)
        sidecar.terminate()
        assert sidecar.wait() == 0
    assert (facts["flushed"], facts["sent"], facts["threads"]) == (True, 11, 1)
    assert_whole(collector.spans, 22)
    assert collector.total("agent_otel.turn.outcomes") == 2


def portable(tmp_path, **times):
    file = tmp_path / "run.jsonl"
    common = {"trace_id": "t", "status": "ok", **times}
    spans = [
        {**common, "span_id": "a", "parent_span_id": None, "kind": "agent", "name": "coder"},
        {**common, "span_id": "b", "parent_span_id": "a", "kind": "tool", "name": "bash"},
    ]
    file.write_text("".join(json.dumps(span) + "\n" for span in spans))
    return file


def test_ship_sends_a_file_that_has_times(tmp_path, either):
    file = portable(tmp_path, started_at="2026-01-01T00:00:00Z", ended_at="2026-01-01T00:00:02Z")
    either.script.append(Reply(503))
    assert "Sent 2 spans" in cli("ship", file, env=either.env()).stdout
    assert_whole(either.spans, 2)
    assert {span["end"] - span["start"] for span in either.spans} == {2 * 10**9}

    either.script.append(Reply(rejected=1))
    cli("ship", file, env=either.env(), expect=1)
    assert "no times" in cli("ship", portable(tmp_path), env=either.env(), expect=2).stderr


def test_doctor_shows_origins_hides_secrets_and_sends_each_canary(journal, either):
    env = {**either.env("traces", "logs", "metrics"), "OTEL_EXPORTER_OTLP_HEADERS": "x-key=made-up"}
    said = cli("doctor", env=env).stdout
    assert "x-key=[hidden]  (OTEL_EXPORTER_OTLP_HEADERS)" in said and "made-up" not in said
    assert said.count("the canary was accepted") == 3
    assert either.spans[0]["trace_id"] in said
    assert either.logs and either.metrics and not journal.exists()


def test_doctor_with_no_endpoint_or_a_malformed_one():
    assert "nothing leaves this machine" in cli("doctor").stdout
    done = cli("doctor", env={"OTEL_EXPORTER_OTLP_ENDPOINT": "http://"}, expect=1)
    assert "OTEL_EXPORTER_OTLP_ENDPOINT cannot be used" in done.stdout


@pytest.mark.parametrize(
    ("serves", "protocol", "endpoint", "advice"),
    [
        ("grpc", "http/protobuf", "http://{}", "speaks gRPC, not HTTP"),
        ("http/protobuf", "grpc", "http://{}", "speaks HTTP, not gRPC"),
        ("http/protobuf", "http/protobuf", "https://{}", "speaks plain text, not TLS"),
        ("grpc", "grpc", "https://{}", "speaks plain text, not TLS"),
        ("http/protobuf", "http/protobuf", "http://{}/v1/traces", "path is doubled"),
        ("http/protobuf", "http/protobuf", "http://{}/otlp", "path is wrong"),
    ],
)
def test_doctor_names_the_usual_mistakes(serves, protocol, endpoint, advice):
    with Collector(serves) as collector:
        collector.respond = lambda r: None if r.path in ("", "/v1/traces") else Reply(404)
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint.format(f"127.0.0.1:{collector.port}"),
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-key=made-up",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3",
        }
        assert advice in cli("doctor", env=env, expect=1).stdout
    if endpoint.startswith("https"):
        assert not any("x-key" in request.headers for request in collector.requests)


def test_doctor_names_a_bad_key_and_a_backend_for_traces_only(either):
    either.respond = lambda request: Reply(401)
    assert "No key is set" in cli("doctor", env=either.env(), expect=1).stdout
    either.respond = lambda request: None if request.signal == "traces" else Reply(404)
    said = cli("doctor", env=either.env("traces", "metrics"), expect=1).stdout
    assert "takes only traces, as Jaeger does. Unset OTEL_METRICS_EXPORTER" in said


def test_clean_deletes_ours_and_nothing_else(tmp_path, journal):
    theirs = ["notes.jsonl", "log.000001.jsonl", "state/app.json", "cache/model.bin"]
    for name in (*theirs, "cache/agent-otel.tables/part"):
        (journal / name).parent.mkdir(parents=True, exist_ok=True)
        (journal / name).write_text("kept")
    run(harness(tmp_path, "turn()"), SIDECAR)

    with started(harness(tmp_path, "turn(); pause()")):
        assert "Would delete 1 run" in cli("clean", "--dry-run").stdout
        said = cli("clean").stdout
    assert "Deleted 1 run" in said and "1 had not been sent" in said and "Left 1 run" in said
    assert "Deleted 1 run" in cli("clean").stdout
    left = [path.relative_to(journal).as_posix() for path in journal.rglob("*") if path.is_file()]
    assert sorted(left) == sorted(theirs)
