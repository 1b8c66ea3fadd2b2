"""With a healthy collector: what arrives, and how it gets there."""

import base64
import json
import shutil
import ssl

import pytest

from support.collector import Collector, wait_until
from support.delivery import assert_whole, harness, journal_bytes, reported, started
from support.processes import run


@pytest.mark.parametrize(
    ("protocol", "compression"),
    [("http/protobuf", ""), ("http/protobuf", "deflate"), ("http/json", "gzip"), ("grpc", "gzip")],
)
def test_the_whole_tree_arrives_with_only_the_variables_set(tmp_path, protocol, compression):
    command = harness(
        tmp_path,
        """
        with agent_trace.interaction("p1"):
            with agent_trace.model("m", provider="anthropic") as call:
                call.annotate(one=1, real=1.0, yes=True, words=["a", "é"])
            with agent_trace.tool("bash") as first, agent_trace.execution() as process:
                process.exited(127)
            with agent_trace.tool("bash", retry_of=first) as second:
                second.event("noted", one=True)
        """,
    )
    with Collector(protocol) as collector:
        done = run(command, {**collector.env(), "OTEL_EXPORTER_OTLP_COMPRESSION": compression})

    assert (done.stdout, done.stderr) == ("", "")
    assert_whole(collector.spans, 5)
    model, execution, first, second, root = collector.spans
    values = [model["attributes"][key] for key in ("one", "real", "yes", "words")]
    assert repr(values) == repr([1, 1.0, True, ["a", "é"]])
    assert (model["name"], model["kind"], model["parent_id"]) == ("chat m", 3, root["span_id"])
    assert (execution["status"], execution["attributes"]["process.exit.code"]) == (2, 127)
    assert second["links"][0]["span_id"] == first["span_id"]
    assert second["events"][0]["attributes"] == {"one": True}
    assert (root["status"], root["flags"], root["scope"]) == (0, 0x101, "agent_otel")
    assert root["resource"]["service.name"] == "harness"
    assert root["start"] < model["start"] <= model["end"] < root["end"]
    assert {request.signal for request in collector.requests} == {"traces"}


def test_spans_go_in_the_background_while_the_turn_is_open(tmp_path, collector):
    source = """
        with agent_trace.interaction():
            steps(2)
            pause()
            steps(3)
            pause()
        """
    env = {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "20"}
    with started(harness(tmp_path, source), env) as process:
        wait_until(lambda: len(collector.spans) == 2)
        print(file=process.stdin, flush=True)
        wait_until(lambda: len(collector.spans) == 5)


def test_no_endpoint_means_no_network_and_no_thread(tmp_path):
    source = """
        used = []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and used.append(event))
        turn()
        loaded = {"urllib3", "grpc", "google.protobuf"} & set(sys.modules)
        used += loaded
        report(flushed=agent_trace.flush(), used=used, threads=threading.active_count())
        """
    facts = reported(harness(tmp_path, source), {"OTEL_METRICS_EXPORTER": "otlp"})
    assert (facts["flushed"], facts["used"], facts["threads"]) == (True, [], 1)
    assert (facts["recorded"], facts["withheld"], facts["waiting"]) == (11, 11, 0)


def test_a_first_span_loads_no_exporter(tmp_path, collector):
    source = """
        turn()
        report(loaded=list({"urllib3", "google.protobuf", "opentelemetry.sdk"} & set(sys.modules)))
        """
    assert reported(harness(tmp_path, source), collector.env())["loaded"] == []


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HEADERS", "Authorization=Bearer made-up"),
        ("TRACES_HEADERS", "authorization=Bearer%20made-up"),
    ],
)
def test_the_authorization_header_arrives_and_is_never_stored(
    tmp_path, journal, either, variable, value
):
    netrc = tmp_path / "netrc"
    netrc.write_text("machine 127.0.0.1 login someone password else\n")
    env = {**either.env(), f"OTEL_EXPORTER_OTLP_{variable}": value, "NETRC": str(netrc)}
    run(harness(tmp_path, "turn()"), env)
    assert either.requests[0].headers["authorization"] == "Bearer made-up"
    assert b"made-up" not in journal_bytes(journal)


def test_a_login_in_the_url_becomes_a_header(tmp_path, journal, collector):
    endpoint = collector.endpoint.replace("://", "://user:made%20up@")
    run(harness(tmp_path, "turn()"), {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    login = collector.requests[0].headers["authorization"].removeprefix("Basic ")
    assert base64.b64decode(login) == b"user:made up"
    assert b"127.0.0.1" not in journal_bytes(journal)


def test_parent_and_child_post_under_the_same_prefix(tmp_path, collector):
    child = harness(tmp_path, "turn(1)", "child.py")
    source = f"""
        with agent_trace.interaction():
            subprocess.run({child!r})
        """
    run(harness(tmp_path, source), {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.endpoint + "/otlp/"})
    assert_whole(collector.spans, 3)
    assert {request.path for request in collector.requests} == {"/otlp/v1/traces"}


def test_a_proxy_is_used_unless_the_host_is_exempt(tmp_path, collector):
    with Collector() as proxy:
        env = {**collector.env(), "http_proxy": proxy.endpoint}
        run(harness(tmp_path, "turn(1)"), env)
        run(harness(tmp_path, "turn(2)"), {**env, "no_proxy": "127.0.0.1"})
    assert [request.path for request in proxy.requests] == [f"{collector.endpoint}/v1/traces"]
    assert_whole(collector.spans, 3)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_mutual_tls_with_a_private_authority(tmp_path, protocol):
    import grpc

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run(["openssl", *making.split(), "-keyout", key, "-out", certificate])
    if protocol == "grpc":
        pair = (key.read_bytes(), certificate.read_bytes())
        tls = grpc.ssl_server_credentials([pair], pair[1], require_client_auth=True)
    else:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
        tls.load_cert_chain(certificate, key)
        tls.verify_mode = ssl.CERT_REQUIRED
    files = {"CERTIFICATE": certificate, "CLIENT_CERTIFICATE": certificate, "CLIENT_KEY": key}
    with Collector(protocol, tls=tls) as collector:
        untrusting = run(harness(tmp_path, "turn()"), collector.env())
        assert "OTEL_EXPORTER_OTLP_CERTIFICATE" in untrusting.stderr
        assert not collector.requests
        trust = {f"OTEL_EXPORTER_OTLP_{name}": str(path) for name, path in files.items()}
        run(harness(tmp_path, "turn()"), {**collector.env(), **trust})
    assert_whole(collector.spans, 22)


def test_the_console_exporter_writes_otlp_json_to_stderr(tmp_path, collector):
    for exporter in ("console", "otlp,console"):
        done = run(
            harness(tmp_path, "turn(1)"), {**collector.env(), "OTEL_TRACES_EXPORTER": exporter}
        )
        spans = json.loads(done.stderr)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        assert (done.stdout, [span["name"] for span in spans]) == (
            "",
            ["step work-0", "interaction"],
        )
    assert [span["span_id"] for span in collector.spans] == [span["spanId"] for span in spans]


@pytest.mark.parametrize("mode", ["off", "local", "export"])
def test_content_leaves_only_if_it_was_recorded_for_export(tmp_path, journal, collector, mode):
    source = """
        with agent_trace.interaction(prompt="the plan for Tuesday"):
            pass
        """
    env = {**collector.env("traces", "logs", "metrics"), "AGENT_OTEL_CONTENT": mode}
    run(harness(tmp_path, source), env)
    sent = b"".join(request.message.SerializeToString() for request in collector.requests)
    assert (b"Tuesday" in sent, b"Tuesday" in journal_bytes(journal)) == (
        mode == "export",
        mode != "off",
    )


def test_on_lambda_a_turn_is_delivered_before_the_handler_returns(tmp_path, collector):
    env = {**collector.env(), "AWS_LAMBDA_FUNCTION_NAME": "f", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    run(harness(tmp_path, "turn(); os._exit(0)"), env)
    assert_whole(collector.spans, 11)


def test_another_librarys_span_around_the_turn_is_delivered_too(tmp_path, collector):
    source = """
        from opentelemetry import trace
        agent_otel.configure(export="sync")
        with trace.get_tracer("framework").start_as_current_span("request"):
            turn()
        os._exit(0)
        """
    run(harness(tmp_path, source), {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "600000"})
    assert_whole(collector.spans, 12)


def test_reconfiguring_sends_each_turn_to_the_endpoint_of_its_time(tmp_path, collector):
    with Collector() as second:
        source = f"""
            turn(1)
            agent_otel.configure(endpoint={second.endpoint!r}, headers={{"X-Team": "a"}})
            turn(2)
            """
        run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 2)
    assert_whole(second.spans, 3)
    assert second.requests[0].headers["x-team"] == "a"


def test_a_burst_from_many_threads_is_delivered_whole(tmp_path, collector):
    source = """
        threads = [threading.Thread(target=turn, args=(2999,)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        report(flushed=agent_trace.flush(60))
        """
    facts = reported(harness(tmp_path, source), collector.env())
    assert (facts["flushed"], facts["sent"], facts["waiting"]) == (True, 12000, 0)
    assert_whole(collector.spans, 12000)
