import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_otel.privacy.cleaner import Cleaner
from agent_otel.privacy.scrub import scrub

BODY = "Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7j"
PREFIXES = [
    *("sk-", "sk-ant-api03-", "sk-proj-", "sk_live_", "rk_test_", "xai-", "gsk_", "ghp_", "ghs_"),
    *(
        "github_pat_",
        "glpat-",
        "hf_",
        "npm_",
        "xoxb-",
        "AIza",
        "ya29.",
        "eyJhbGciOiJ9.eyJzdWIiOjF9.",
    ),
]
FRAMES = [
    "Authorization: Bearer {}",
    "authorization: Basic {}",
    "postgres://app:{}@db/main",
    "https://{}@example.com/repo.git",
    "https://example.com/?a=1&api_key={}&b=2",
    "https://example.com/?X-Amz-Signature={}",
    "export AWS_SECRET_ACCESS_KEY={}",
    "DB_PASSWORD = '{} and more'",
    '{{"client_secret": "{}"}}',
    '"{{\\"token\\": \\"{}\\"}}"',
    "password=a\\{}",
    "password=-----BEGIN PRIVATE KEY-----\n{}",
    "token: Bearer {}",
    "secret: password={}",
    "https://ghp_{}:x-oauth-basic@example.com",
    "curl -u sk_live_{}:unused example.com",
    "mysql -u root -p{} shop",
    "<db><Password>{}</Password></db>",
    "deploy --password {} --yes",
    "curl -u admin:{} example.com",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY-----\n{}",
]
SECRETS = [prefix + BODY for prefix in PREFIXES] + [frame.format(BODY) for frame in FRAMES]
PROSE = st.text(string.printable + "é世", max_size=40)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_known_shape_is_masked(secret):
    assert BODY[:8] not in scrub(secret)


@pytest.mark.parametrize("escape", ["\x1b[31m", "\x1b[m", "\x1b[01;31m\x1b[K", "%3d", "\\u0022"])
def test_a_key_is_masked_after_an_escape(escape):
    assert scrub(f"{escape}sk-{BODY}") == f"{escape}[redacted]"


@pytest.mark.parametrize(
    "value",
    [
        ["deploy", "--password", BODY, "--yes"],
        [("Accept", "*/*"), ("X-Api-Key", BODY)],
        {"env": [{"name": "DB_PASSWORD", "value": BODY}]},
        {"cookies": {"session": BODY}},
        {"api_keys": [BODY]},
    ],
)
def test_a_label_is_recognised_in_a_structure(value):
    clean = Cleaner()
    assert BODY not in str(clean.attribute(value)) + clean.content(value)


@pytest.mark.parametrize(
    "value",
    [
        ["grep", "token", "README.md"],
        ["run", "--max-tokens", "5"],
        {"name": "PORT", "value": "80"},
        {"stop_tokens": ["END"]},
    ],
)
def test_an_ordinary_structure_is_left_alone(value):
    assert json.loads(Cleaner().content(value)) == value


def test_an_access_key_id_is_masked():
    assert scrub("id AKIA" + "Q7" * 8) == "id [redacted]"


@given(PROSE, st.sampled_from(SECRETS), PROSE, st.integers(20, 150))
def test_no_surroundings_or_cut_bring_a_secret_back(before, secret, after, limit):
    clean = Cleaner(value_length=limit)
    text = f"{before} {secret} {after}"
    for value in (text, [text], {"note": text}, json.dumps(f"\n{secret}")):
        assert BODY[:8] not in str(clean.attribute(value)) + clean.content(value)


@pytest.mark.parametrize(
    "text",
    [
        "gen_ai.usage.input_tokens=1200 max_tokens: 5",
        "task-management-dashboard-service",
        "sk-learn-compatible-estimators",
        "https://example.com:8080/a?page=2",
        "4bf92f3577b34da6a3ce929d0e0e4736",
        "toolu_01A09q90qw90lq917835lq9",
        "perplexity/pplx-embed-context-v1-0.6b",
        "the bearer instrument was sold",
        "claude-sonnet-4-5",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert scrub(text) == text


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece",
    ["://a:", "eyJaaaaaaaa-", "sk-", "token=", "--a", "-----BEGIN PRIVATE KEY-----", " -u "],
)
def test_repetitive_text_does_not_stall_the_scrubber(piece):
    assert scrub(piece * 50_000 + "=")


ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=10,
)


@given(st.lists(ANY), st.integers(16, 400))
def test_content_is_always_json_within_its_limit(value, limit):
    text = Cleaner(value_length=limit).content(value)
    json.loads(text, parse_constant=pytest.fail)
    assert len(text) <= limit
