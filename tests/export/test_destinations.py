"""Records go only where they were recorded to go, and under the same key."""

import pytest

from agent_otel.settings.loading import load
from support.collector import Collector, Reply
from support.delivery import assert_whole, harness, journal_bytes, reported
from support.processes import cli, posix_only, run

OTLP = "OTEL_EXPORTER_OTLP_"
TOKEN = "Zq8vN2xK7pL4" * 3


def key(tenant):
    return {OTLP + "HEADERS": f"x-api-key=key-of-{tenant}"} if tenant else {}


def keys_of(collector):
    accepted = (request for request in collector.requests if request.accepted)
    return {(r.headers.get("x-api-key"), span["name"]) for r in accepted for span in r.items}


@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("a", None), (None, "b")])
def test_a_backlog_waits_for_its_own_key(tmp_path, journal, collector, first, second):
    child = harness(tmp_path, "steps(1, 'child')", "child.py")
    source = f"with agent_trace.step('first'): subprocess.run({child!r}, env={{}})"
    collector.respond = lambda request: Reply(503)
    run(harness(tmp_path, source), {**collector.env(), **key(first)})
    collector.respond = lambda request: None
    other = {**collector.env(), **key(second)}

    assert "ship --redirect" in run(harness(tmp_path, "turn(0)"), other).stderr
    assert "--redirect" in cli("ship", env=other).stdout
    assert [span["name"] for span in collector.spans] == ["interaction"]
    assert b"key-of" not in journal_bytes(journal)

    assert run(harness(tmp_path, "turn(0)"), {**collector.env(), **key(first)}).stderr == ""
    own = key(first) and f"key-of-{first}"
    assert keys_of(collector) >= {(own or None, "step first"), (own or None, "step child-0")}


def test_a_child_that_lacks_its_parents_key_leaves_sending_to_it(tmp_path, collector):
    child = harness(tmp_path, "steps(1)", "child.py")
    source = f"""
        agent_otel.configure(headers={{"x-api-key": "given-in-code"}})
        with agent_trace.interaction():
            subprocess.run({child!r})
        """
    assert run(harness(tmp_path, source), collector.env()).stderr == ""
    assert keys_of(collector) == {
        ("given-in-code", "interaction"),
        ("given-in-code", "step work-0"),
    }


def test_what_a_wrong_key_left_goes_with_the_command_that_the_notice_names(tmp_path, collector):
    collector.respond = lambda request: Reply(401 if "wrong" in str(request.headers) else 200)
    said = run(harness(tmp_path, "turn()"), {**collector.env(), **key("wrong")}).stderr
    assert "`agent-otel ship --redirect`" in said
    cli("ship", "--redirect", env={**collector.env(), **key("right")})
    assert_whole(collector.spans, 11)


def test_the_hash_of_a_key_is_salted():
    env = {OTLP + "ENDPOINT": "http://host", **key("a")}
    assert load(env).credentials != load(env).credentials


def test_records_that_say_nothing_of_a_key_go_by_url(tmp_path, journal, collector):
    env = {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    run(harness(tmp_path, "turn(); os._exit(0)"), env)
    (file,) = journal.glob("*.jsonl")
    stated = b',"credentials":{"traces":"none"}'
    assert stated in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(stated, b""))
    run(harness(tmp_path, "turn(0)"), {**collector.env(), **key("b")})
    assert_whole(collector.spans, 12)


@pytest.mark.parametrize("knows_endpoint", [True, False])
def test_a_sidecars_records_go_under_the_sidecars_key(tmp_path, collector, knows_endpoint):
    env = collector.env() if knows_endpoint else {}
    run(harness(tmp_path, "turn(0)"), {**env, "AGENT_OTEL_EXPORT": "sidecar"})
    cli("ship", env={**collector.env(), **key("sidecar")})
    assert keys_of(collector) == {("key-of-sidecar", "interaction")}


def test_a_mistake_in_a_signals_own_setting_does_not_fall_back_to_the_general_one():
    general = {OTLP + "ENDPOINT": "http://host", OTLP + "HEADERS": "general=1,oops"}
    assert load(general).targets["traces"].headers == {"general": "1"}
    assert load({**general, OTLP + "TRACES_HEADERS": "own: 2"}).targets["traces"].headers == {}
    assert load({**general, OTLP + "TRACES_ENDPOINT": "htp://own"}).targets["traces"].problem


@pytest.mark.parametrize("endpoint", ["htp://127.0.0.1:{}", "http://127.0.0.1:{}x", "unix:///{}"])
def test_an_endpoint_that_cannot_be_used_fails_the_flush(tmp_path, collector, endpoint):
    command = harness(tmp_path, "turn(); report(flushed=agent_trace.flush())")
    facts = reported(command, {OTLP + "ENDPOINT": endpoint.format(collector.port)})

    assert (facts["flushed"], facts["waiting"]) == (False, 11)
    assert OTLP + "ENDPOINT cannot be used" in facts["last_error"]
    assert "ship --redirect" in facts["stderr"]
    cli("ship", "--redirect", env=collector.env())
    assert_whole(collector.spans, 11)


@pytest.mark.parametrize("address", [f"/in/{TOKEN}", f"/?key={TOKEN}", f"/in/{TOKEN}/v1/traces"])
@pytest.mark.parametrize("status", [401, 404, 302])
def test_a_token_in_the_endpoint_is_never_printed(tmp_path, collector, address, status):
    collector.respond = lambda r: Reply(status, {"Location": r.path}, message=f"no {r.path}")
    env = {OTLP + "ENDPOINT": collector.endpoint + address}
    done = [run(harness(tmp_path, "turn(0); agent_trace.flush(); report()"), env)]
    done += [cli(command, env=env, expect=1) for command in ("doctor", "ship")]
    for each in done:
        assert collector.endpoint in each.stdout + each.stderr
        assert TOKEN not in each.stdout + each.stderr


@pytest.mark.parametrize(("no_proxy", "direct"), [("a, 127.0.0.0/8", True), ("10.0.0.0/8", False)])
def test_no_proxy_may_name_a_range(tmp_path, collector, no_proxy, direct):
    with Collector() as proxy:
        env = {**collector.env(), "http_proxy": proxy.endpoint, "no_proxy": no_proxy}
        run(harness(tmp_path, "turn(0)"), env)
    assert (len(collector.spans), len(proxy.spans)) == (direct, not direct)


@posix_only
@pytest.mark.parametrize("insecure", ["true", ""])
def test_grpc_takes_a_unix_socket(tmp_path, tmp_path_factory, insecure):
    address = f"unix://{tmp_path_factory.mktemp('s')}/otlp"
    with Collector("grpc", listening=False) as collector:
        collector._server.add_insecure_port(address)
        collector.listen()
        env = {**collector.env(), OTLP + "ENDPOINT": address, OTLP + "INSECURE": insecure}
        run(harness(tmp_path, "turn()"), env)
    assert_whole(collector.spans, 11)


def test_resource_detectors_run_and_leave_the_command_line_out(tmp_path, collector):
    env = {"OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "host,process,unheard-of"}
    done = run([*harness(tmp_path, "turn(0)"), "my prompt"], {**collector.env(), **env})
    resource = collector.spans[0]["resource"]
    assert {"host.name", "process.runtime.name"} <= resource.keys()
    assert "my prompt" not in repr(resource) and "unheard-of" in done.stderr
