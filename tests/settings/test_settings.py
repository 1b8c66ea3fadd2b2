"""Settings from the environment and from `configure()`."""

import re
import sys

import pytest
from msgspec.structs import replace

from agent_otel import notices
from agent_otel.settings.loading import load
from agent_otel.settings.options import OPTIONS, Options
from support.delivery import assert_whole, harness
from support.processes import ROOT, run

OTLP = "OTEL_EXPORTER_OTLP_"
GENAI = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(notices, "_said", set())


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"ENDPOINT": "http://Host:4318/"}, "http://host:4318/v1/traces"),
        ({"ENDPOINT": "host:4318"}, "http://host:4318/v1/traces"),
        ({"ENDPOINT": "https://host/otlp?key=1"}, "https://host/otlp/v1/traces?key=1"),
        ({"ENDPOINT": "http://other", "TRACES_ENDPOINT": "http://host/in"}, "http://host/in"),
        ({"ENDPOINT": "host:4317", "PROTOCOL": "grpc"}, "https://host:4317"),
        ({"ENDPOINT": "[::1]:4317", "PROTOCOL": "GRPC", "INSECURE": "true"}, "http://[::1]:4317"),
    ],
)
def test_endpoints_follow_the_specification(variables, url):
    settings = load({OTLP + name: value for name, value in variables.items()})
    assert {signal: target.url for signal, target in settings.targets.items()} == {"traces": url}


def test_the_table_has_every_setting_that_the_type_and_the_manual_have():
    manual = (ROOT / "docs" / "configuration.md").read_text("utf-8")
    arguments = {name for name, option in OPTIONS.items() if option.check}
    variables = {name for option in OPTIONS.values() if option.parse for name in option.variables}

    assert arguments == set(Options.__annotations__)
    assert {name for name in arguments | variables if f"`{name}`" not in manual} == set()


def test_a_timeout_meant_in_milliseconds_is_capped():
    env = {OTLP + "ENDPOINT": "http://host", OTLP + "TIMEOUT": "10000"}
    assert load(env).targets["traces"].timeout == 60


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ("off", False)),
        ({GENAI: "SPAN_ONLY"}, ("export", False)),
        ({GENAI: "true"}, ("off", False)),
        ({"OTEL_LOG_USER_PROMPTS": "1"}, ("export", True)),
        ({"OTEL_LOG_USER_PROMPTS": "1", "AGENT_OTEL_CONTENT": "Local"}, ("local", False)),
        ({GENAI: "SPAN_ONLY", "AGENT_OTEL_CONTENT": "loacl"}, ("off", False)),
    ],
)
def test_content_is_off_unless_clearly_asked_for(variables, expected):
    settings = load(variables)
    assert (settings.content.mode, settings.content.prompts_only) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "abc"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "0"),
        ("OTEL_BSP_SCHEDULE_DELAY", "nan"),
        ("OTEL_METRICS_EXPORTER", "prometheus"),
        ("OTEL_RESOURCE_ATTRIBUTES", "no-equals-sign"),
        (OTLP + "HEADERS", "key=made-up%0D%0AHost: other"),
        (OTLP + "PROTOCOL", "carrier-pigeon"),
        ("OTEL_TRACES_EXPORTER", "otlp,zipkin"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("AGENT_OTEL_RETAIN", "10"),
        ("AGENT_OTEL_MAX_SIZE", "-1GB"),
        ("AGENT_OTEL_DESTINATION", "traces-../made-up"),
    ],
)
def test_a_bad_value_gives_one_warning_and_the_default(capsys, name, value):
    base = {OTLP + "ENDPOINT": "http://host"}
    load({**base, name: value})
    assert replace(load({**base, name: value}), origins={}) == replace(load(base), origins={})
    output, said = capsys.readouterr()
    assert (output, said.count("\n"), name in said, "made-up" in said) == ("", 1, True, False)


def test_settings_that_stop_the_sdk_do_not_stop_the_agent(tmp_path, collector):
    env = {
        "OTEL_BSP_MAX_QUEUE_SIZE": "100",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "abc",
        "OTEL_PROPAGATORS": "unheard-of",
    }
    run(harness(tmp_path, "turn()"), {**collector.env(), **env})
    assert_whole(collector.spans, 11)


def test_arguments_win_over_variables():
    env = {
        "OTEL_SERVICE_NAME": "named",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=listed,team=a%20b",
        OTLP + "TRACES_ENDPOINT": "http://other/in",
        "AGENT_OTEL_RETAIN": "10%",
    }
    assert (load(env).resource["service.name"], load(env).retain) == ("named", 0.1)
    settings = load(
        env, service_name="given", endpoint="http://host", retain=0, expected=[KeyError]
    )
    assert (settings.resource["service.name"], settings.resource["team"]) == ("given", "a b")
    assert settings.targets["traces"].url == "http://host/v1/traces"
    assert (settings.retain, settings.expected) == (0, {KeyError: "suspended"})


@pytest.mark.parametrize(
    "wrong",
    [
        {"endpont": "http://host"},
        {"endpoint": "http://host:port"},
        {"content": True},
        {"journal": "off"},
        {"retain": 10},
        {"exit_timeout": -1},
        {"headers": {"key": "a\nb"}},
        {"secret_patterns": ["("]},
        {"expected": [KeyError()]},
        {"expected": {KeyError: "paused"}},
        {"resource": {"team": object()}},
        {"folder": 3},
    ],
)
def test_a_wrong_argument_raises_and_is_named(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        load({}, **wrong)


def test_a_module_is_the_service_name(tmp_path, collector):
    (tmp_path / "shop").mkdir()
    harness(tmp_path / "shop", "turn(0)", "__main__.py")
    run([sys.executable, "-m", "shop"], collector.env(), cwd=tmp_path)
    assert collector.spans[0]["resource"]["service.name"] == "shop"


def test_every_variable_that_is_read_is_documented():
    class Spy(dict):
        def get(self, name, default=None):
            asked.add(re.sub("OTLP_(TRACES|LOGS|METRICS)_(?!TEMP)", "OTLP_", name))
            return super().get(name, default)

    asked = set()
    switches = {f"OTEL_{signal}_EXPORTER": "otlp" for signal in ("LOGS", "METRICS")}
    load(Spy({OTLP + "ENDPOINT": "host:4317", OTLP + "PROTOCOL": "grpc", **switches}))
    page = (ROOT / "docs" / "configuration.md").read_text("utf-8")
    assert len(asked) > 30
    assert {name for name in asked if f"`{name}`" not in page} == set()
