"""The journal as crashes, live writers and long histories leave it."""

import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_otel import conventions as n
from agent_otel.journal import records
from agent_otel.notices import SourceError
from agent_otel.runs.formats.journal import JournalReader
from agent_otel.runs.reading import read
from agent_otel.settings import paths
from support.processes import cli, script
from support.spans import at, audited, ours, write_journal

PADDING = {"agent_otel.padding": "x" * 2000}


def turn(number, start, length=1, parent=None, **fields):
    ids = {"trace": f"{number + 1:032x}"[::-1], "prompt": f"Prompt-{number:04}"}
    root = f"r{number}"
    return [
        ours(root, parent, "interaction", start, None, **ids, **fields),
        ours(f"t{number}", root, "tool", start, start + length, PADDING, **ids),
        ours(root, parent, "interaction", start, start + length, **ids, **fields),
    ]


def written_at(record):
    return getattr(record, "end", record.start)


def write(journal, written, writer):
    written = sorted(written, key=written_at)
    file = write_journal(journal, written, writer)
    os.utime(file, ns=(written_at(written[-1]) + 1,) * 2)


def shapes(turns):
    return [(t.id, sorted((s.span_id, s.state) for s in t.spans)) for t in turns]


@pytest.fixture
def lines_read(monkeypatch):
    amounts = []
    original = JournalReader.read

    def counting(self, lines, *rest):
        amounts.append(len(lines := list(lines)))
        original(self, lines, *rest)

    monkeypatch.setattr(JournalReader, "read", counting)
    return amounts


def test_open_spans_are_running_until_their_writer_dies(journal, tmp_path):
    source = """
        import sys
        with agent_trace.interaction("p1"), agent_trace.tool("bash"):
            print("ready", flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(tmp_path, source), **pipes) as harness:
        harness.stdout.readline()
        alive = audited(journal)
        harness.kill()
    dead = audited(journal)

    assert (alive["running"], alive["unfinished"], alive["findings"]) == (2, 0, [])
    assert (dead["running"], dead["unfinished"]) == (0, 2)
    assert [finding["code"] for finding in dead["findings"]] == ["unfinished_spans"]


def test_a_span_may_end_in_its_writers_next_file(journal):
    opened, tool, ended = turn(1, 0)
    write_journal(journal, [opened, tool], sequence=1)
    write_journal(journal, [ended], sequence=2)

    assert (audited(journal)["spans"], audited(journal)["unfinished"]) == (2, 0)


def test_a_torn_last_line_is_normal_and_a_damaged_one_is_said(journal):
    file = write_journal(journal, turn(1, 0))
    file.write_bytes(file.read_bytes() + b'{"type":"span","trace')
    assert read([journal]).notices == []

    file.write_bytes(file.read_bytes() + b"\n")
    run = read([journal])

    assert len(run.turns) == 1
    assert run.notices == [f"{file}: skipped 1 damaged line."]


def test_a_newer_format_is_refused(journal):
    file = write_journal(journal, turn(1, 0))
    file.write_bytes(file.read_bytes().replace(b'"version":1', b'"version":99'))

    with pytest.raises(SourceError, match="Upgrade agent-otel"):
        read([journal])


@pytest.mark.parametrize("writers", [1, 200])
@pytest.mark.parametrize("ids", [[], ["prompt-0999"]])
def test_the_last_turn_is_found_without_reading_the_rest(journal, lines_read, writers, ids):
    each = 1000 // writers
    for writer in range(writers):
        numbers = range(writer * each, (writer + 1) * each)
        write(journal, [r for i in numbers for r in turn(i, 2 * i)], f"w{writer}")

    [last] = read([journal], last=1, ids=ids).turns

    assert (last.id, len(last.spans)) == ("Prompt-0999", 2)
    assert sum(lines_read) < 300


@pytest.mark.parametrize("last", [None, 1])
def test_an_id_prefix_selects_an_old_turn_with_its_review(journal, last):
    write(journal, [record for i in range(900) for record in turn(i, i)], "w1")
    said = {n.PROMPT_ID: "Prompt-0007", n.REVIEW_OUTCOME: "failed"}
    write_journal(journal, [records.Log(n.EVENT_REVIEW, at(9999), said)], "reviewer")

    [found] = read([journal], ids=["PROMPT-0007"], last=last).turns

    assert (found.id, len(found.spans), found.review.outcome) == ("Prompt-0007", 2, "failed")


def test_a_late_subagent_is_not_taken_for_the_last_turn(journal):
    write(journal, turn(0, 0), "parent")
    write(journal, [record for i in range(1, 900) for record in turn(i, i)], "busy")
    fields = {"trace": turn(0, 0)[0].trace_id, "remote_parent": True, "nested": True}
    write(journal, [ours("child", "t0", "interaction", 5000, 5001, **fields)], "child")

    assert [t.id for t in read([journal], last=1).turns] == ["Prompt-0899"]


def test_an_inbound_parent_that_is_in_no_journal_is_not_hunted_for(journal, lines_read):
    written = [r for i in range(3000) for r in turn(i, 2 * i, parent="ci", remote_parent=True)]
    write(journal, written, "w1")

    assert [t.id for t in read([journal], last=1).turns] == ["Prompt-2999"]
    assert sum(lines_read) < len(written) / 5


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from([1, 1, 30, 500]), st.booleans()),
        min_size=40,
        max_size=120,
    ),
    st.integers(1, 4),
)
def test_the_last_turns_are_those_of_a_full_read(tmp_path_factory, plan, last):
    journal = tmp_path_factory.mktemp("journal")
    by_writer = {}
    for number, (writer, length, ends) in enumerate(plan):
        opened, tool, ended = turn(number, 3 * number, length)
        by_writer.setdefault(writer, []).extend([opened, ended] if ends else [opened])
        by_writer.setdefault(number % 4, []).append(tool)
    for writer, written in by_writer.items():
        write(journal, written, f"w{writer}")

    assert shapes(read([journal], last=last).turns) == shapes(read([journal]).turns[-last:])


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_STATE_HOME to move the state folder")
def test_all_reads_other_worktrees_too(journal):
    write_journal(journal, turn(1, 0))
    write_journal(paths.user_root() / "deleted-worktree", turn(2, 5))

    assert "1 turn," in cli("audit").stdout
    assert "2 turns," in cli("audit", "--all").stdout
    assert "Add --all" in cli("audit", "Prompt-0002", expect=2).stderr
