"""Estimates of cost: by the request, only where none is reported, and from one's own prices."""

import json
import random
import sys
from datetime import datetime, timezone

import pytest

from agent_otel import agent_trace
from agent_otel.notices import SourceError
from agent_otel.runs.prices import estimate
from agent_otel.runs.reading import read
from support import wire
from support.querying import invoke, needs_duckdb, recording, rows
from support.spans import audited, write_lines

SONNET = "claude-sonnet-4-5"
OWN = '["In-House"]\ninput = 2\noutput = 10\n\n[vllm-1.5]\nINPUT = 1\noutput = 1\n'


@pytest.fixture
def genai_prices():
    return pytest.importorskip("genai_prices")


def call(model, provider=None, at=None, **usage):
    span = agent_trace.model(model, provider).start(at=at)
    span.usage(**{"input_tokens": 100_000, "output_tokens": 10_000, **usage})
    span.end(at=at)


def estimated(journal):
    return audited(journal)["estimated_cost_usd"]


def test_it_agrees_with_the_price_list_for_any_model_size_and_date(genai_prices, journal):
    from genai_prices.data import providers

    rng, expected = random.Random(7), []
    listed = [(p.id, m.id) for p in providers for m in p.models if m.match.is_match(m.id)]
    varying = [(p.id, m.id) for p in providers for m in p.models if isinstance(m.prices, list)]
    with recording(journal), agent_trace.interaction():
        for provider, model in rng.sample(listed, 200) + [
            each for each in varying if each in listed
        ]:
            given = rng.choice([1000, 150_000, 900_000])
            usage = {
                "input_tokens": given,
                "cache_read_tokens": given // 2,
                "cache_write_tokens": 70,
                "output_tokens": 500,
            }
            at = datetime(
                rng.choice([2025, 2026]),
                rng.randint(1, 12),
                2,
                rng.randrange(24),
                tzinfo=timezone.utc,
            )
            call(model, provider, at, **usage)
            tokens = genai_prices.Usage(**usage)
            price = genai_prices.calc_price(
                tokens, model, provider_id=provider, genai_request_timestamp=at
            )
            expected.append((provider, model, pytest.approx(float(price.total_price))))

    spans = [span for span in read(journals=[journal]).spans() if span.kind == "model"]
    found = [(span.provider, span.model, span.estimated_cost_usd or 0) for span in spans]
    assert [each for each in expected if each not in found] == []


@pytest.mark.parametrize(
    ("provider", "model", "cost"),
    [
        ("anthropic", SONNET, 0.45),
        (None, f"anthropic/{SONNET}", 0.45),
        ("strands-agents", SONNET, 0.45),
        ("aws.bedrock", f"us.anthropic.{SONNET}-20250929-v1:0", 0.495),
        ("x_ai", "grok-4", 0.45),
        ("ollama", "deepseek-r1:8b", None),
        ("openai", "made-up", None),
    ],
)
def test_a_call_has_its_own_providers_price(genai_prices, journal, provider, model, cost):
    with recording(journal):
        call(model, provider)

    facts = audited(journal)
    assert (facts["cost_usd"], facts["estimated_cost_usd"]) == (None, cost)
    assert facts["unpriced_models"] == ([] if cost else [model])


@pytest.mark.parametrize("source", ["response", "stream", "result"])
def test_the_one_hour_cache_has_its_price_and_a_sum_no_long_context_rate(
    genai_prices, journal, tmp_path, source
):
    tokens = 1_000_000 if source == "result" else 100_000
    message = wire.messages(
        wire.Answer(model=SONNET, fresh=0, cache_read=0, cache_write=tokens, output=0, reasoning=0)
    )
    message["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": tokens}
    by_model = {SONNET: {"inputTokens": 0, "cacheCreationInputTokens": tokens, "outputTokens": 0}}
    result = {
        "type": "result",
        "subtype": "success",
        "session_id": "s",
        "usage": message["usage"],
        "modelUsage": by_model,
    }
    if source == "response":
        with recording(journal), agent_trace.model() as span:
            span.record(message)
    else:
        events = [{"type": "assistant", "session_id": "s", "message": message}] * (
            source == "stream"
        )
        journal = write_lines(tmp_path / "run.jsonl", [*events, result])

    assert estimated(journal) == pytest.approx(tokens * 6 / 1e6)


def test_every_view_has_it_where_nothing_is_reported_and_marks_it(genai_prices, journal, tmp_path):
    with recording(journal), agent_trace.interaction():
        call(SONNET)
        call(SONNET, cost_usd=2)
    invoke("show", "--html", tmp_path / "turn.html")
    invoke("report", "--html", tmp_path / "report.html")

    assert "$2.00 · and about $0.4500 (estimated)" in invoke("show").stdout
    assert "$0.4500 (estimated)" in (tmp_path / "turn.html").read_text("utf-8")
    assert "~$2.45" in invoke("list").stdout
    assert "~$2.45" in (tmp_path / "report.html").read_text("utf-8")
    assert "$2.00 as reported; $0.4500 estimated" in invoke("audit").stdout
    report = json.loads(invoke("report", "--json").stdout)
    assert report["estimated_cost_usd"] == report["by_model"][0]["estimated_cost_usd"] == 0.45
    assert (
        json.loads(invoke("audit", "--json", "--estimate-cost").stdout)["estimated_cost_usd"] == 0.9
    )


@pytest.mark.parametrize("saved", [OWN, "\ufeff" + OWN.replace("\n", "\r\n")])
def test_ones_own_prices_need_no_extra(journal, tmp_path, monkeypatch, saved):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    (tmp_path / "prices.toml").write_bytes(saved.encode())
    monkeypatch.setenv("AGENT_OTEL_PRICES", str(tmp_path / "prices.toml"))
    with recording(journal):
        call("in-house", cache_read_tokens=500)
        call("VLLM-1.5")

    assert estimated(journal) == pytest.approx(0.3 + 0.11)


@needs_duckdb
def test_cached_tables_follow_a_change_of_prices(journal, tmp_path, monkeypatch):
    monkeypatch.setattr("agent_otel.runs.index.selection.SMALL_BYTES", 0)
    monkeypatch.setenv("AGENT_OTEL_PRICES", str(tmp_path / "prices.toml"))
    with recording(journal):
        call("in-house", "vllm")

    for price, cost in ((1, 0.1), (2, 0.2)):
        (tmp_path / "prices.toml").write_text(f'["vllm/*"]\ninput = {price}\noutput = 0')
        assert rows(
            "SELECT t.estimated_cost_usd, s.estimated_cost_usd AS s FROM turns t, spans s"
        ) == [(cost, cost)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input = 1", "under a model's name"),
        ("[m]\ninput = 1", "give `input` and `output`"),
        ("[m]\ninput = 1\noutput = 1\ncached = 1", "`cached` is none of"),
        ('[m]\ninput = "$1"\noutput = 1', "`input` must be a number"),
        ("[m", "not valid TOML"),
    ],
)
def test_a_wrong_file_of_prices_is_refused_with_the_cause(tmp_path, monkeypatch, text, cause):
    (tmp_path / "prices.toml").write_text(text)
    monkeypatch.setenv("AGENT_OTEL_PRICES", str(tmp_path / "prices.toml"))

    with pytest.raises(SourceError, match=cause):
        estimate.add([])


def test_without_any_prices_asking_for_an_estimate_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)

    with pytest.raises(SourceError, match=r"pip install 'agent-otel\[prices\]'"):
        estimate.add([], everything=True)
