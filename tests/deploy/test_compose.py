import json
import re

import yaml

from support.backends import executable
from support.processes import ROOT, run

COMPOSE, needs_compose = executable("AGENT_OTEL_TEST_COMPOSE")
FILE = yaml.safe_load((ROOT / "docker-compose.yml").read_text("utf-8"))
SERVICES = FILE["services"]
PORTS = [port for service in SERVICES.values() for port in service["ports"]]


def resolved(*options):
    return json.loads(run([COMPOSE, *options, "config", "--format", "json"], cwd=ROOT).stdout)


def test_images_are_pinned():
    assert re.fullmatch(r"jaegertracing/jaeger:2\.\d+\.\d+", SERVICES["jaeger"]["image"])
    assert re.fullmatch(r"grafana/otel-lgtm:\d+\.\d+\.\d+", SERVICES["lgtm"]["image"])


def test_every_port_is_on_loopback_and_the_two_backends_share_none():
    defaults = [re.fullmatch(r"127\.0\.0\.1:\$\{\w+:-(\d+)\}:\d+", port)[1] for port in PORTS]
    assert len(set(defaults)) == len(defaults) == 6


def test_nothing_has_a_name_that_a_second_worktree_would_want():
    assert "name" not in FILE
    assert not [service for service in SERVICES.values() if "container_name" in service]


def test_grafana_looks_for_the_dashboard_where_it_is_mounted():
    lgtm = SERVICES["lgtm"]
    mounts = {inside: ROOT / host for host, inside, _ in (v.split(":") for v in lgtm["volumes"])}
    (provider,) = [host for inside, host in mounts.items() if "/provisioning/dashboards/" in inside]
    folder = yaml.safe_load(provider.read_text("utf-8"))["providers"][0]["options"]["path"]
    home = lgtm["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert (mounts[folder] / home.removeprefix(folder + "/")).is_file()


@needs_compose
def test_compose_starts_jaeger_alone_unless_asked_for_lgtm():
    services = resolved()["services"]
    assert list(services) == ["jaeger"]
    assert {port["published"] for port in services["jaeger"]["ports"]} == {"16686", "4317", "4318"}


@needs_compose
def test_the_env_file_frees_every_port():
    services = resolved("--profile", "lgtm", "--env-file", "deploy/free-ports.env")["services"]
    ports = [port for service in services.values() for port in service["ports"]]
    assert [(port["host_ip"], port["published"]) for port in ports] == [("127.0.0.1", "0")] * 6
