"""The Collector configuration, against our retention rules and the spans that we really send."""

import re

import pytest
import yaml

from agent_otel import conventions as names
from agent_otel.export import retention
from support.collector import Collector
from support.processes import ROOT
from support.workload import emit_everything

GATEWAY, SAMPLER = (
    yaml.safe_load((ROOT / "deploy" / "collector" / name).read_text("utf-8"))
    for name in ("gateway.yaml", "sampler.yaml")
)
POLICIES = SAMPLER["processors"]["tail_sampling"]["policies"]


def of_type(kind):
    return [policy[kind] for policy in POLICIES if policy["type"] == kind]


CONDITIONS = [line for policy in of_type("ottl_condition") for line in policy["span"]]


@pytest.mark.parametrize("config", [GATEWAY, SAMPLER], ids=["gateway", "sampler"])
def test_the_pipelines_use_exactly_the_components_that_are_defined(config):
    pipelines = config["service"]["pipelines"].values()
    for section in ("receivers", "processors", "exporters"):
        assert {name for each in pipelines for name in each[section]} == set(config[section])


def test_traces_are_routed_by_id_and_nothing_else_is_sampled():
    pipelines = GATEWAY["service"]["pipelines"]
    routed = [signal for signal, each in pipelines.items() if "load_balancing" in each["exporters"]]
    assert routed == list(SAMPLER["service"]["pipelines"]) == ["traces"]
    assert GATEWAY["exporters"]["load_balancing"]["routing_key"] == "traceID"


def test_the_policies_keep_what_our_own_retention_keeps():
    assert {policy["key"]: tuple(policy["values"]) for policy in of_type("string_attribute")} == {
        names.OUTCOME: retention.KEPT_OUTCOMES,
        names.RISK: retention.KEPT_RISKS,
        names.PERMISSION_RISK: retention.KEPT_RISKS,
    }
    flags = {policy["key"] for policy in of_type("boolean_attribute") if policy["value"]}
    assert flags == {names.COVERAGE_RISK, names.UNFINISHED, names.RESUMED}
    failed = r'STATUS_CODE_ERROR and span.attributes\["agent_otel.kind"\] == "(\w+)"'
    assert tuple(re.findall(failed, "\n".join(CONDITIONS))) == retention.KEPT_FAILURES


def test_every_attribute_in_a_policy_is_one_that_we_send_with_that_type(tmp_path):
    with Collector() as collector:
        emit_everything(tmp_path, collector.env())

    def sent(key):
        return [span["attributes"][key] for span in collector.spans if key in span["attributes"]]

    for policy in of_type("string_attribute"):
        assert set(sent(policy["key"])) & set(policy["values"]), policy
    for policy in of_type("boolean_attribute"):
        assert any(value is True for value in sent(policy["key"])), policy
    for condition in CONDITIONS:
        key, word = re.search(r'attributes\["(.*?)"\] (?:== "(\w+)"|>=)', condition).groups()
        assert word in sent(key) if word else {*map(type, sent(key))} == {float}, condition
