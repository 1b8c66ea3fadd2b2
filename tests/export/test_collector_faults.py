"""A collector that fails costs no span and tells no lie."""

import pytest

from support.collector import SILENCE, Reply, wait_until
from support.delivery import assert_whole, harness, reported, started
from support.processes import cli, run

FLUSH = """
    turn()
    began = time.monotonic()
    report(flushed=agent_trace.flush({timeout}), took=time.monotonic() - began)
    os._exit(0)
    """
LOGIN_PAGE = Reply(body=b"<html><body>Sign in</body></html>")


def flushed(tmp_path, env, timeout=30):
    return reported(harness(tmp_path, FLUSH.format(timeout=timeout)), env)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(401, message="bad key made-up-key"), "OTEL_EXPORTER_OTLP_HEADERS"),
        (Reply(302, {"Location": "/login"}), "redirect"),
        (LOGIN_PAGE, "web page"),
        (Reply(404), "404"),
        (Reply(400, message="\x1b[2J unknown tenant made-up-key"), "unknown tenant [redacted]"),
    ],
)
def test_a_refusal_is_a_failure_and_the_spans_are_kept(tmp_path, collector, reply, cause):
    collector.respond = lambda request: reply
    env = {**collector.env(), "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer made-up-key"}
    facts = flushed(tmp_path, env)

    assert (facts["flushed"], facts["sent"], facts["waiting"]) == (False, 0, 11)
    assert cause in facts["last_error"]
    assert facts["stderr"] == f"agent-otel: cannot send {facts['last_error']}\n"
    assert "made-up-key" not in facts["stderr"] and "\x1b" not in facts["stderr"]
    assert len(collector.requests) <= 2

    collector.respond = lambda request: None
    cli("ship", env=env)
    assert_whole(collector.spans, 11)


@pytest.mark.parametrize("body", [b"success", b"OK\n", b"[]", b'"ok"', b'{"code": 0}'])
def test_a_gateways_own_word_for_success_is_an_acceptance(tmp_path, collector, body):
    collector.respond = lambda request: Reply(body=body)
    facts = flushed(tmp_path, collector.env())
    assert (facts["flushed"], facts["sent"], len(collector.requests)) == (True, 11, 1)


def test_a_collector_that_always_crashes_loses_nothing(tmp_path, either):
    either.respond = lambda request: Reply(500)
    facts = flushed(tmp_path, either.env(), timeout=2)
    assert (facts["flushed"], facts["rejected"], facts["waiting"]) == (False, 0, 11)

    either.respond = lambda request: None
    cli("ship", env=either.env())
    assert_whole(either.spans, 11)


def test_a_collector_that_starts_to_call_everything_invalid_loses_nothing(tmp_path, collector):
    collector.script.append(Reply())
    collector.respond = lambda request: Reply(400, message="quota used up")
    source = "turn(); agent_trace.flush(); turn(); report(flushed=agent_trace.flush(1.5))"
    facts = reported(harness(tmp_path, source), collector.env())
    assert (facts["flushed"], facts["rejected"], facts["waiting"]) == (False, 0, 11)

    collector.respond = lambda request: None
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 22)


def test_flush_returns_in_time_from_a_silent_collector(tmp_path, either):
    either.respond = lambda request: SILENCE
    facts = flushed(tmp_path, either.env(), timeout=0.5)
    assert (facts["flushed"], facts["waiting"]) == (False, 11)
    assert facts["took"] < 5
    assert "did not answer" in facts["last_error"]


def test_a_partial_rejection_is_counted_and_not_sent_again(tmp_path, either):
    either.script.append(Reply(rejected=4, message="too old"))
    source = """
        turn()
        first = agent_trace.flush()
        turn()
        report(flushes=[first, agent_trace.flush()])
        """
    facts = reported(harness(tmp_path, source), either.env())
    assert (facts["flushes"], facts["sent"], facts["rejected"]) == ([False, True], 18, 4)
    assert "rejected 4 (too old)" in facts["last_error"]
    assert "too old" in facts["stderr"]
    assert len(either.requests) == 2


LARGE = """
    with agent_trace.interaction():
        for size in {sizes}:
            with agent_trace.step("large") as step:
                step.annotate(text="x" * size, data=["y" * 1000] * 2 + [1])
    report(flushed=agent_trace.flush(60))
    """
NO_LENGTH_LIMIT = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "10000000"}


def test_a_batch_that_is_too_large_is_split(tmp_path, either):
    either.respond = lambda request: Reply(413) if request.size > 1 << 20 else None
    command = harness(tmp_path, LARGE.format(sizes=[500_000] * 10))
    assert reported(command, {**either.env(), **NO_LENGTH_LIMIT})["flushed"]
    assert_whole(either.spans, 11)
    assert [len(span["attributes"]["text"]) for span in either.spans[:10]] == [500_000] * 10


def test_a_span_that_is_too_large_is_shortened_and_marked(tmp_path, either):
    either.respond = lambda request: Reply(413) if request.size > 4 << 20 else None
    command = harness(tmp_path, LARGE.format(sizes=[1] * 5 + [5_000_000] + [1] * 4))
    assert reported(command, {**either.env(), **NO_LENGTH_LIMIT})["flushed"]
    assert_whole(either.spans, 11)
    (cut,) = (s["attributes"] for s in either.spans if "agent_otel.shortened" in s["attributes"])
    assert cut["text"].endswith("x…[shortened]")


def test_a_batch_that_fails_halfway_through_its_parts_repeats_none(tmp_path, collector):
    collector.script.extend([Reply(413), Reply(), Reply(), Reply(401)])
    assert flushed(tmp_path, collector.env())["sent"] == 5
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 11)


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed(tmp_path, either, status):
    either.script.append(Reply(status, retry_after=1))
    assert flushed(tmp_path, either.env())["flushed"]
    first, second = either.requests
    assert second.time - first.time >= 1
    assert_whole(either.spans, 11)


def test_a_long_retry_after_holds_up_neither_flush_nor_exit(tmp_path, collector):
    collector.respond = lambda request: Reply(429, retry_after=600)
    source = "turn(); report(flushed=agent_trace.flush(100))"
    facts = reported(harness(tmp_path, source), collector.env(), timeout=25)
    assert (facts["flushed"], facts["waiting"], len(collector.requests)) == (False, 11, 1)


def test_an_outage_is_said_once_and_ridden_out_in_the_background(tmp_path, collector):
    collector.script.extend([Reply(503), Reply(hang_up=True), Reply(503), Reply(503), Reply(503)])
    env = {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "20"}
    with started(harness(tmp_path, "turn(); pause()"), env) as process:
        wait_until(lambda: len(collector.spans) == 11)
        _, said = process.communicate("\n")
    assert said.count("\n") == 1 and "503" in said
    assert_whole(collector.spans, 11)


def test_spans_arrive_when_a_collector_that_was_down_starts(tmp_path, down):
    source = "turn(); agent_trace.flush(0.5); pause(); report(flushed=agent_trace.flush())"
    with started(harness(tmp_path, source), down.env()) as process:
        down.listen()
        assert '"flushed": true' in process.communicate("\n")[0]
    assert_whole(down.spans, 11)


def has_poison(request):
    return any(span["name"] == "step work-3" for span in request.items)


def test_one_invalid_span_is_rejected_alone(tmp_path, either):
    either.respond = lambda request: Reply(400, message="no") if has_poison(request) else None
    facts = flushed(tmp_path, either.env())
    assert (facts["flushed"], facts["sent"], facts["rejected"]) == (False, 10, 1)
    assert_whole(either.spans, 10)


def test_one_span_that_crashes_the_collector_waits_without_blocking_the_rest(tmp_path, collector):
    collector.respond = lambda request: Reply(500) if has_poison(request) else None
    with started(harness(tmp_path, "turn(); agent_trace.flush(0); pause()"), collector.env()):
        wait_until(lambda: len(collector.spans) == 10)
        tries = len(collector.requests)
        wait_until(lambda: len(collector.requests) > tries + 1)
    collector.respond = lambda request: None
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 11)


def test_a_backend_that_ignores_metrics_does_not_hold_up_traces(tmp_path, collector):
    collector.respond = lambda request: SILENCE if request.signal == "metrics" else None
    env = {**collector.env("traces", "metrics"), "OTEL_EXPORTER_OTLP_TIMEOUT": "60"}
    source = "turn(); agent_trace.flush(0); pause(); turn(); agent_trace.flush(0); pause()"
    with started(harness(tmp_path, source), env) as process:
        wait_until(lambda: any(request.signal == "metrics" for request in collector.requests))
        print(file=process.stdin, flush=True)
        wait_until(lambda: len(collector.spans) == 22)


def test_the_timeout_is_read_in_seconds(tmp_path, collector):
    collector.script.append(SILENCE)
    facts = flushed(tmp_path, {**collector.env(), "OTEL_EXPORTER_OTLP_TIMEOUT": "0.5"}, timeout=8)
    assert facts["flushed"]
    assert "no answer in 0.5 s" in facts["last_error"]


def test_a_broken_stderr_does_not_hurt_the_harness(tmp_path, down):
    done = run(harness(tmp_path, "turn(); sys.stderr.close(); agent_trace.flush(0.5)"), down.env())
    assert done.stdout == ""
