import json
import math
import re
import runpy
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from agent_otel.otlp.instruments import INSTRUMENTS
from support.backends import executable, free_port, get_json, serving
from support.collector import Collector
from support.journals import journal_spans
from support.processes import ROOT, run, script
from support.workload import emit_everything

PROMETHEUS, needs_prometheus = executable("AGENT_OTEL_TEST_PROMETHEUS")
GRAFANA = ROOT / "deploy" / "grafana"
DASHBOARD = json.loads((GRAFANA / "dashboards" / "agents.json").read_text("utf-8"))
SERIES = re.compile(r"_over_time\((\w+)(?:\{(.*?)\})?\[")


def panels(datasource):
    return [panel for panel in DASHBOARD["panels"] if panel["datasource"]["uid"] == datasource]


def linked_search(panel):
    (link,) = panel["fieldConfig"]["defaults"]["links"]
    (pane,) = json.loads(parse_qs(urlsplit(link["url"]).query)["panes"][0]).values()
    assert pane["datasource"] == "tempo"
    return pane["queries"][0]["query"]


def samples(points):
    """OTLP points as Prometheus stores them, by OpenTelemetry's compatibility rules."""
    for point in points:
        name = point["name"].replace(".", "_") + ("_seconds" if point["unit"] == "s" else "")
        labels = {key.replace(".", "_"): str(value) for key, value in point["attributes"].items()}
        labels["instance"] = point["resource"]["service.instance.id"]
        seconds = point["time"] / 1e9
        if point["instrument"] == "sum":
            yield f"{name}_total", labels, point["value"], seconds
            continue
        yield f"{name}_sum", labels, point["sum"], seconds
        bounds = [*point["bounds"], "+Inf"]
        for bound, count in zip(bounds, accumulate(point["buckets"]), strict=True):
            yield f"{name}_bucket", {**labels, "le": str(bound)}, count, seconds


def test_the_committed_dashboard_is_what_its_script_builds():
    assert runpy.run_path(str(GRAFANA / "build_dashboard.py"))["dashboard"]() == DASHBOARD


def test_every_metric_label_and_attribute_in_the_dashboard_is_one_that_we_emit(tmp_path):
    with Collector() as collector:
        emit_everything(tmp_path, collector.env("traces", "logs", "metrics"))
    emitted = list(samples(collector.metrics))

    used = set()
    for panel in panels("prometheus"):
        query = panel["targets"][0]["expr"]
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        shown = set(re.findall(r"(?:\{\{|__field\.labels\.)(\w+)", json.dumps(panel)))
        assert shown == grouped - {"le"}, panel["title"]
        for name, selector in SERIES.findall(query):
            used.add(name)
            wanted = dict(re.findall(r'(\w+)="(.*?)"', selector))
            assert any(
                grouped <= labels.keys() and wanted.items() <= labels.items()
                for series, labels, *_ in emitted
                if series == name
            ), panel["title"]
    for name in INSTRUMENTS:
        assert any(series.startswith(name.replace(".", "_")) for series in used), name
    traces = {span["trace_id"] for span in collector.spans}
    for point in collector.metrics:
        assert point["instrument"] == "sum" or point["exemplars"][0]["trace_id"] in traces

    events = [event for span in collector.spans for event in span["events"]]
    holders = {"span": collector.spans, "event": events}
    searches = [linked_search(panel) for panel in panels("prometheus")]
    for search in [*searches, panels("tempo")[0]["targets"][0]["query"]]:
        terms = re.findall(r'\b(span|event)\.([\w.]+)(?: = (".*?"|true))?', search)
        assert terms, search
        for scope, key, value in terms:
            seen = [h["attributes"][key] for h in holders[scope] if key in h["attributes"]]
            assert json.loads(value) in seen if value else seen, search
        assert set(re.findall(r'event:name = "(.*?)"', search)) <= {e["name"] for e in events}

    # Loki spells a dot in a name as an underscore.
    (logs,) = panels("loki")
    keys = [{*log["resource"], *log["attributes"]} for log in collector.logs]
    common = {key.replace(".", "_") for key in set.intersection(*keys)}
    assert set(re.findall(r"(\w+) ?[!=][=~]", logs["targets"][0]["expr"])) <= common


@contextmanager
def prometheus_with(points, folder):
    """Gives a function from a panel's title to what a real Prometheus answers for it.

    The points are backfilled, since Debian's and conda-forge's builds have no OTLP receiver.
    """

    def answer(title, window="1h"):
        (panel,) = [panel for panel in DASHBOARD["panels"] if panel["title"] == title]
        query = re.sub(r"\$__(range|interval)", window, panel["targets"][0]["expr"])
        rows = get_json(f"http://{address}/api/v1/query", query=query)["data"]["result"]
        return {" ".join(row["metric"].values()): float(row["value"][1]) for row in rows}

    text, data, config = folder / "samples.txt", folder / "data", folder / "prometheus.yml"
    with text.open("w", encoding="utf-8", newline="\n") as file:
        for name, labels, value, seconds in samples(points):
            pairs = ",".join(f"{key}={json.dumps(label)}" for key, label in labels.items())
            print(f"{name}{{{pairs}}} {value} {seconds:.3f}", file=file)
        print("# EOF", file=file)
    promtool = Path(PROMETHEUS).with_name("promtool")
    run([promtool, "tsdb", "create-blocks-from", "openmetrics", text, data])
    config.write_text("global: {}\n")
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={data}"]
    command = [PROMETHEUS, *options, f"--web.listen-address={address}"]
    with serving(command, f"http://{address}/-/ready", folder / "prometheus.log"):
        yield answer


@needs_prometheus
def test_a_real_prometheus_answers_every_panel_with_the_journals_figures(tmp_path, journal):
    with Collector() as collector:
        emit_everything(tmp_path, collector.env("metrics"))
    with prometheus_with(collector.metrics, tmp_path) as answer:
        shown = {panel["title"]: answer(panel["title"]) for panel in panels("prometheus")}

    for title, figures in shown.items():
        assert figures and all(map(math.isfinite, figures.values())), title
    spans = [span.attributes for span in journal_spans(journal)]
    cost = sum(span.get("agent_otel.cost_usd", 0) for span in spans)
    tokens = sum(span.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert shown["Turns by outcome"] == {"completed": 2, "needs_review": 1}
    assert shown["Completed"] == {"": pytest.approx(2 / 3)}
    assert shown["Cost"] == {"": pytest.approx(cost)}
    assert shown["Cost per completed turn"] == {"": pytest.approx(cost / 2)}
    assert sum(n for label, n in shown["Tokens"].items() if label.endswith("input")) == tokens
    assert sum(shown["Tool failures"].values()) == 2
    assert shown["Required context missing"] == {"rule:low_volume_suppliers": 1}


@needs_prometheus
def test_a_long_lived_process_counts_only_for_the_turns_within_the_range(tmp_path):
    source = """
        for turns in (5, 2):
            for _ in range(turns):
                with agent_trace.interaction() as turn:
                    turn.outcome("completed")
            assert agent_trace.flush()
    """
    with Collector() as collector:
        run(script(tmp_path, source), env=collector.env("metrics"))
    points = [point for point in collector.metrics if point["name"] == "agent_otel.turn.outcomes"]
    for point in points:
        if point["value"] <= 5:  # As if it had then been idle for three hours.
            point["time"] -= 3 * 3600 * 10**9

    with prometheus_with(points, tmp_path) as answer:
        assert (answer("Turns", "1h"), answer("Turns", "6h")) == ({"": 2}, {"": 7})
