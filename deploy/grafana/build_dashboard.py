"""Writes dashboards/agents.json. Change the dashboard here, then run this script."""

import json
from pathlib import Path
from urllib.parse import quote

TARGET = Path(__file__).parent / "dashboards" / "agents.json"
PROMETHEUS, TEMPO, LOKI = ({"type": name, "uid": name} for name in ("prometheus", "tempo", "loki"))
WHOLE_RANGE, EACH_BAR = "$__range", "$__interval"
COLUMNS = 24

TURNS = '{ span.agent_otel.kind = "interaction" }'
MODEL_CALLS = '{ span.agent_otel.kind = "model" } | select(span.gen_ai.request.model)'
TOOL_CALLS = '{ span.agent_otel.kind = "tool" } | select(span.gen_ai.tool.name)'
FAILED_TOOL_CALLS = '{ span.agent_otel.kind = "tool" && status = error } | select(span.error.type)'
NOT_COMPLETED = (
    '{ span.agent_otel.outcome =~ "failed|partial|needs_review|insufficient_data" }'
    " | select(span.agent_otel.outcome)"
)


def growth(series, window):
    """How much each series grew, where a series that is new grew from zero.

    `increase()` needs two samples, and a process that runs one turn sends only one.
    """
    latest = f"max_over_time({series}[{window}])"
    return f"{latest} - last_over_time({series}[7d] offset {window}) or {latest}"


def total(series, by=(), window=WHOLE_RANGE):
    return f"sum by ({', '.join(by)}) ({growth(series, window)})"


def percentile_95(histogram, by):
    buckets = total(f"{histogram}_bucket", ["le", *by], EACH_BAR)
    return f"histogram_quantile(0.95, {buckets})"


def traces(search):
    return {"refId": "A", "datasource": TEMPO, "queryType": "traceql", "query": search, "limit": 50}


def link(search):
    """Opens the search in Explore. It holds no label value, which may be any text."""
    period = {"from": "${__from}", "to": "${__to}"}
    panes = {"traces": {"datasource": TEMPO["uid"], "queries": [traces(search)], "range": period}}
    encoded = quote(json.dumps(panes, separators=(",", ":")), safe="")
    for variable in period.values():
        encoded = encoded.replace(quote(variable), variable)
    return {"title": "Show the traces", "url": f"/explore?schemaVersion=1&panes={encoded}"}


def panel(kind, title, query, by, search, unit="short", **target):
    legend = " ".join(f"{{{{{label}}}}}" for label in by) or title
    return {
        "type": kind,
        "title": title,
        "datasource": PROMETHEUS,
        "targets": [{"refId": "A", "expr": query, "legendFormat": legend, **target}],
        "fieldConfig": {"defaults": {"unit": unit, "min": 0, "links": [link(search)]}},
    }


def figure(title, query, search, unit="short"):
    result = panel("stat", title, query, [], search, unit, instant=True)
    return {**result, "options": {"colorMode": "none", "graphMode": "none"}}


def ranking(title, series, by, search):
    query = f"sort_desc({total(series, by)} > 0)"
    result = panel("bargauge", title, query, by, search, instant=True)
    result["fieldConfig"]["defaults"] |= {
        "displayName": " ".join(f"${{__field.labels.{label}}}" for label in by),
        "color": {"mode": "palette-classic"},
    }
    return {**result, "options": {"orientation": "horizontal", "displayMode": "basic"}}


def bars(title, series, by, search, unit="short"):
    result = panel("timeseries", title, total(series, by, EACH_BAR), by, search, unit)
    style = {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}
    result["fieldConfig"]["defaults"]["custom"] = style
    return {**result, "interval": "1m", "maxDataPoints": 60}


def tail(title, histogram, by, search, unit="s"):
    query = percentile_95(histogram, by)
    result = panel("timeseries", f"{title}, P95", query, by, search, unit, exemplar=True)
    result["fieldConfig"]["defaults"]["custom"] = {"showPoints": "always"}
    return {**result, "interval": "1m", "maxDataPoints": 60}


def row(height, *panels):
    return height, panels


def rows():
    outcomes, cost = "agent_otel_turn_outcomes_total", "agent_otel_cost_total"
    completed = total(outcomes + '{agent_otel_outcome="completed"}')
    model, tool = ["gen_ai_request_model"], ["gen_ai_tool_name"]
    yield row(
        4,
        figure("Sessions", total("agent_otel_sessions_total"), TURNS),
        figure("Turns", total(outcomes), TURNS),
        figure(
            "Completed", f"({completed} or vector(0)) / {total(outcomes)}", TURNS, "percentunit"
        ),
        figure(
            "Need review",
            total(outcomes + '{agent_otel_outcome="needs_review"}'),
            '{ span.agent_otel.outcome = "needs_review" }',
        ),
        figure("Cost", total(cost), MODEL_CALLS, "currencyUSD"),
        figure("Cost per completed turn", f"{total(cost)} / {completed}", TURNS, "currencyUSD"),
    )
    yield row(
        8,
        bars("Turns by outcome", outcomes, ["agent_otel_outcome"], TURNS),
        bars("Tokens", "gen_ai_client_token_usage_sum", [*model, "gen_ai_token_type"], MODEL_CALLS),
        bars("Cost by model", cost, model, MODEL_CALLS, "currencyUSD"),
    )
    yield row(
        8,
        ranking(
            "Tool failures",
            "agent_otel_tool_failures_total",
            [*tool, "agent_otel_error_class"],
            FAILED_TOOL_CALLS,
        ),
        ranking(
            "Coverage risks",
            "agent_otel_coverage_risks_total",
            tool,
            "{ span.agent_otel.coverage.risk = true }",
        ),
        ranking(
            "Required context missing",
            "agent_otel_context_required_missing_total",
            ["agent_otel_ref"],
            '{ event:name = "agent_otel.context.drop" && event.agent_otel.ref.required = true }',
        ),
        ranking(
            "Skills",
            "agent_otel_skills_total",
            ["gen_ai_skill_name", "agent_otel_skill_status"],
            '{ span.agent_otel.kind = "skill" } | select(span.agent_otel.skill.status)',
        ),
    )
    yield row(
        8,
        tail("Turn", "gen_ai_invoke_agent_duration_seconds", ["gen_ai_agent_name"], TURNS),
        tail("Steps per turn", "agent_otel_turn_steps", ["agent_otel_task"], TURNS, "short"),
        tail(
            "Permission wait",
            "agent_otel_permission_wait_duration_seconds",
            ["agent_otel_permission_by"],
            '{ span.agent_otel.kind = "permission_wait" } | select(span.agent_otel.permission.by)',
        ),
    )
    yield row(
        8,
        tail("Model call", "gen_ai_client_operation_duration_seconds", model, MODEL_CALLS),
        tail(
            "Time to first chunk",
            "gen_ai_client_operation_time_to_first_chunk_seconds",
            model,
            MODEL_CALLS,
        ),
        tail("Tool call", "gen_ai_execute_tool_duration_seconds", tool, TOOL_CALLS),
    )
    yield row(
        10,
        {
            "type": "table",
            "title": "Turns to look at",
            "datasource": TEMPO,
            "targets": [traces(NOT_COMPLETED)],
        },
        {
            "type": "logs",
            "title": "Audit events",
            "description": "Open a line for its attributes and the link to its trace.",
            "datasource": LOKI,
            "targets": [{"refId": "A", "expr": '{service_name=~".+"} | prompt_id != ""'}],
            "options": {"showTime": True},
        },
    )


def dashboard():
    panels, top = [], 0
    for height, members in rows():
        width = COLUMNS // len(members)
        for column, made in enumerate(members):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, **made, "gridPos": place})
        top += height
    return {
        "uid": "agent-otel",
        "title": "Agents",
        "schemaVersion": 39,
        "time": {"from": "now-1h", "to": "now"},
        "refresh": "30s",
        "panels": panels,
    }


if __name__ == "__main__":
    TARGET.write_text(json.dumps(dashboard(), indent=1) + "\n", "utf-8")
