"""Another tool's file of lines gives the same through the index as when it is read whole."""

import json
import random
import shutil
from unittest import mock

import msgspec
import pytest

from agent_otel import conventions as names
from agent_otel.notices import SourceError
from agent_otel.runs import reading
from agent_otel.runs.audit import audit_of
from agent_otel.runs.index import blocks, parts, selection
from agent_otel.runs.index.selection import select
from support.journals import journal_text
from support.processes import SHARED
from support.querying import invoke, rows
from support.spans import document, foreign, write_lines

OUTSIDE = sorted([*SHARED.glob("recordings/tools/*.jsonl"), *SHARED.glob("samples/*/*.otlp.jsonl")])
CHAT = {names.OPERATION: "chat", names.USAGE["input_tokens"]: 9, "prompt": "PRIVATE words"}


@pytest.fixture(autouse=True)
def a_block_for_each_line(monkeypatch):
    monkeypatch.setattr(selection, "SMALL_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(parts, "PART_BYTES", 1)


def facts(source):
    return msgspec.to_builtins(audit_of(source).as_json(), enc_hook=list)


def turn(n):
    trace = {"traceId": f"{n:032x}"}
    root = foreign(1, 0, "invoke_agent a", n * 9, n * 9 + 5, **trace)
    return [root, *(foreign(c, 1, "chat", n * 9 + c, n * 9 + c + 1, CHAT, **trace) for c in (2, 3))]


def one_record_a_line(file):
    for line in file.read_text("utf-8").splitlines():
        for signal, groups in json.loads(line).items():
            for group in groups:
                for key in group.keys() & {"scopeSpans", "scopeLogs"}:
                    for scope in group[key]:
                        kind = "spans" if "spans" in scope else "logRecords"
                        for at in range(0, len(scope[kind]), step := len(scope[kind]) // 6 + 1):
                            part = {**scope, kind: scope[kind][at : at + step]}
                            yield {signal: [{**group, key: [part]}]}


@pytest.mark.parametrize("file", OUTSIDE, ids=lambda file: file.name)
def test_a_recording_in_many_blocks_gives_the_same_facts(tmp_path, journal, file):
    spread = write_lines(tmp_path / "run.jsonl", one_record_a_line(file))

    assert facts(select([str(spread)])) == facts(reading.read([file]))
    assert list(journal.glob("cache/*/audit-*"))


@pytest.mark.parametrize("seed", range(5))
def test_spans_may_come_in_any_order_and_twice_beside_housekeeping(tmp_path, seed):
    spans = [span for n in range(1, 6) for span in turn(n)]
    spans += [*spans[:4], foreign(1, 0, "Settings.load", 0, 1, traceId="f" * 32)]
    random.Random(seed).shuffle(spans)
    file = write_lines(tmp_path / "run.jsonl", [document([span]) for span in spans])

    found = facts(select([str(file)]))

    assert found == facts(reading.read([file]))
    assert (found["turns"], found["usage"]["input_tokens"]) == (5, 90)
    latest = json.loads(invoke("list", "-n", "2", "--json", file).stdout)
    assert [each["id"] for each in latest] == [f"{n:032x}" for n in (5, 4)]


def test_of_a_file_that_grows_only_the_new_lines_are_read(tmp_path, monkeypatch):
    file = write_lines(tmp_path / "run.jsonl", [document(turn(n)) for n in range(1, 9)])
    facts(select([str(file)]))
    write_lines(file, [document(turn(n)) for n in range(1, 10)])
    monkeypatch.setattr(blocks, "read", read := mock.Mock(wraps=blocks.read))

    assert facts(select([str(file)]))["turns"] == 9
    assert len({call.args[0] for call in read.call_args_list}) == 1


def test_the_index_is_in_our_folder_and_holds_no_content(tmp_path, journal, monkeypatch):
    monkeypatch.setenv("AGENT_OTEL_CONTENT", "local")
    (tmp_path / "runs").mkdir()
    file = write_lines(tmp_path / "runs" / "run.jsonl", [document(turn(1))])
    notes = shutil.copy(file, tmp_path / "runs" / "notes.txt")

    assert ("PRIVATE words",) in rows("SELECT value FROM content", file.parent)
    assert rows("SELECT count(attributes) FROM spans", file.parent) == [(3,)]
    assert "passed over 1 file" in invoke("audit", file.parent).stderr
    assert set(file.parent.iterdir()) == {file, notes}
    assert "chat" in journal_text(journal) and "PRIVATE" not in journal_text(journal)


def test_a_broken_line_is_refused_and_a_cut_last_one_is_said(tmp_path):
    line = json.dumps(document(turn(1))) + "\n"
    file = tmp_path / "run.jsonl"
    file.write_text(line + line[:50], "utf-8")
    assert "cut off" in invoke("audit", file).stderr
    file.write_text(line + line[:50] + "\n" + line, "utf-8")
    with pytest.raises(SourceError, match=f"from byte {len(line):,}"):
        facts(select([str(file)]))
