"""Files as people really save them, and input that is no run at all."""

import contextlib
import gzip
import json

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_otel.notices import SourceError
from agent_otel.privacy.policy import ALL_CONTENT
from agent_otel.runs.audit import audit_of
from agent_otel.runs.formats import json_values
from agent_otel.runs.formats.to_portable import portable_lines
from agent_otel.runs.reading import read
from agent_otel.runs.to_journal import records_of
from support.spans import audited, document, foreign, ours, tokens, write_lines

STAMP = "2026-07-23T09:00:00Z"
USAGE = {"input_tokens": 5, "output_tokens": 1}
COMMAND = {"id": "i", "type": "command_execution", "command": "é", "exit_code": 1}
CALL = {"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "é"}}
ANSWER = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": "Exit code 1"}
PORTABLE = {"trace_id": "t", "kind": "tool", "name": "é", "status": "ok", "started_at": STAMP}
CHAT = {"gen_ai.operation.name": "chat", "prompt.id": "p", **tokens(5, 1)}
RUNS = {
    "codex": [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "item.completed", "item": COMMAND},
        {"type": "turn.completed", "usage": USAGE},
    ],
    "claude-code": [
        {"type": "system", "subtype": "init", "session_id": "s", "model": "m"},
        {
            "type": "assistant",
            "timestamp": STAMP,
            "message": {"id": "m", "model": "m", "content": [CALL], "usage": USAGE},
        },
        {"type": "user", "message": {"content": [ANSWER]}, "tool_result_meta": [{"id": "a"}]},
        {
            "type": "result",
            "subtype": "success",
            "duration_ms": 1,
            "total_cost_usd": 0.1,
            "usage": USAGE,
            "modelUsage": {"m": {"inputTokens": 5, "costUSD": 0.1}},
        },
    ],
    "otlp": [
        document([foreign(1, 0, "é", 0, 1, events=[{"name": "e"}], status={"code": 2})]),
        document([foreign(2, 1, "chat", 0, 1, CHAT)]),
    ],
    "portable": [
        {**PORTABLE, "span_id": "a", "parent_span_id": None, "attributes": {"exit_code": 1}},
        {
            **PORTABLE,
            "span_id": "b",
            "parent_span_id": "a",
            "attributes": {**USAGE, "retry_of": "a"},
        },
    ],
    "journal": msgspec.to_builtins(
        [ours("a", None, "interaction", 0, 1, name="é"), ours("b", "a", "model", 0, 1, CHAT)]
    ),
}


def lines(values, **options):
    return [json.dumps(value, ensure_ascii=False, **options) + "\n" for value in values]


SAVED_AS = {
    "BOM": lambda run: "".join(lines(run)).encode("utf-8-sig"),
    "UTF-16": lambda run: "".join(lines(run)).encode("utf-16"),
    "CRLF": lambda run: "".join(lines(run)).replace("\n", "\r\n").encode(),
    "blank lines": lambda run: "\n  \n".join(["", *lines(run), ""]).encode(),
    "no last newline": lambda run: "".join(lines(run)).rstrip().encode(),
    "warnings": lambda run: "[WARN] low disk {80%}\n".join(["", *lines(run), ""]).encode(),
    "laid out": lambda run: "".join(["Reading...\n", *lines(run, indent=2)]).encode(),
    "an array": lambda run: json.dumps(run, indent=1).encode(),
    "sorted keys": lambda run: "".join(lines(run, sort_keys=True)).encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("name", RUNS)
def test_an_ordinary_variant_reads_as_the_clean_file(tmp_path, name, save):
    clean = audited(write_lines(tmp_path / "clean.jsonl", RUNS[name]))
    (tmp_path / "variant.txt").write_bytes(save(RUNS[name]))

    assert clean["sources"] == [name]
    assert audited(tmp_path / "variant.txt") == clean


def test_half_an_emoji_and_a_wrong_byte_cost_no_line(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", RUNS["codex"])
    path.write_bytes(path.read_bytes().replace(b"\\u00e9", b"\\ud83d \xff"))

    assert audited(path)["exit_codes"] == [1]


def test_a_stream_cut_at_any_byte_gives_what_it_has(tmp_path):
    whole = "".join(lines(RUNS["claude-code"])).encode()
    path = tmp_path / "cut.jsonl"
    for length in range(whole.index(b"\n"), len(whole) - 1):
        path.write_bytes(whole[:length])

        assert audited(path)["unfinished"] >= 1, length


THREAD = b'{"type": "thread.started", "thread_id": "t"}\n'


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (b"name,status\na,ok\n", "no JSON found"),
        (b'{"hello": "world"}', "in no format"),
        (gzip.compress(THREAD)[:12], "cut off"),
        (gzip.compress(THREAD)[:10] + b"PRIVATE" * 9, "damaged"),
        (b"PK\x03\x04", "zip"),
        (THREAD + b'{"type": "PRIVATE\n' + THREAD, ":2: the line ends in the middle"),
        (THREAD + b'{"type": "PRIVATE",}\n' + THREAD, ":2: not valid JSON"),
        (b'{\n "resourceSpans": [\n  {"resource": {},\n', ":1: the JSON document .* is cut off"),
        (b'{\n "resourceSpans": [\n  {,}\n ]\n}', ":3: not valid JSON"),
        (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "input").write_bytes(data)

    with pytest.raises(SourceError, match=cause) as refusal:
        read([tmp_path / "input"])

    assert "PRIVATE" not in str(refusal.value)


@pytest.mark.parametrize("separator", [b" ", b"\n"])
def test_a_document_past_the_limit_is_refused(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(json_values, "MAX_DOCUMENT_BYTES", 1 << 20)
    (tmp_path / "big").write_bytes(b'{"resourceSpans": [' + (b"{}," + separator) * 300_000)

    with pytest.raises(SourceError, match="over 1 MiB"):
        read([tmp_path / "big"])


def test_a_folder_is_searched_and_its_other_json_is_passed_over(tmp_path):
    (tmp_path / "runs" / "monday").mkdir(parents=True)
    write_lines(tmp_path / "runs" / "monday" / "a.JSONL", RUNS["codex"])
    write_lines(tmp_path / "runs" / "b.json", RUNS["otlp"])
    other = write_lines(tmp_path / "runs" / "package.json", [{"name": "app"}])

    notes = write_lines(tmp_path / "runs" / "notes.md", [])

    run = read([tmp_path / "runs"])

    passed_over = f"passed over 2 files with no run that is read: {notes}, {other}."
    assert (len(run.turns), run.notices) == (2, [passed_over])


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


ODD_VALUES = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        2**70,
        1.5,
        1e308,
        "",
        "x",
        "\ud800",
        "\x1b[2J",
        [],
        [1],
        [[]],
        {},
        {"a": {}},
    ]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.data())
@pytest.mark.parametrize("name", RUNS)
def test_a_wrong_value_anywhere_is_read_or_refused_but_never_a_crash(tmp_path, name, data):
    run = json.loads(json.dumps(RUNS[name]))
    found = list(places(run))
    for index in data.draw(st.lists(st.integers(0, len(found) - 1), min_size=1, max_size=3)):
        holder, key = found[index]
        holder[key] = data.draw(ODD_VALUES)
    path = write_lines(tmp_path / "odd.jsonl", run)

    with contextlib.suppress(SourceError):
        spans = json.loads(json.dumps(audited(path)))["spans"]
        full = read([path], content=ALL_CONTENT)
        assert audit_of(full).totals.spans == spans == len(list(portable_lines(full)))
        assert (
            len(msgspec.json.decode(msgspec.json.encode([*records_of([path], ALL_CONTENT)])))
            == spans
        )
