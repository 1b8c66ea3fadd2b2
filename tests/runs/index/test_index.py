"""What the index gives equals a fresh reading, whatever has happened to the journal."""

import functools
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.journal import folders, records
from agent_otel.notices import SourceError
from agent_otel.runs import reading
from agent_otel.runs.audit import audit_of
from agent_otel.runs.index import parts, selection, store, workers
from agent_otel.runs.index.selection import Selection, select
from agent_otel.runs.report.build import report_of
from agent_otel.runs.sql import database, tables
from agent_otel.runs.sql.items import Items
from agent_otel.runs.windows import Window
from support.journals import journal_text
from support.processes import cli, posix_only, script
from support.querying import invoke, needs_duckdb, recording, rows

TURNS = "SELECT turn_id, state, spans, reviewed_outcome FROM turns ORDER BY 1"


@pytest.fixture(autouse=True)
def cache_even_small_journals(monkeypatch):
    monkeypatch.setattr(selection, "SMALL_BYTES", 1)
    monkeypatch.setattr(parts, "PART_BYTES", 1)


def record(folder, prompt_id, **options):
    with recording(folder, **options), agent_trace.interaction(prompt_id, prompt="dear diary"):
        agent_trace.tool("bash").start().end()


def stored(folder):
    return set(store.location(folder).glob("*.part"))


def append(folder, writer, sequence, item):
    file = folders.data_file(folder, writer, sequence)
    header = records.Header(records.FORMAT, records.VERSION, writer, 0, {})
    with file.open("ab") as stream:
        stream.writelines(
            records.encode(r) + b"\n" for r in [header] * (not stream.tell()) + [item]
        )


ACTIONS = st.tuples(
    st.sampled_from(["start", "start", "end", "end", "review", "rotate", "delete", "query"]),
    st.sampled_from("abc"),
    st.integers(0, 3),
)


@settings(max_examples=150)
@given(st.lists(ACTIONS, max_size=40), st.sampled_from([1, 1500, 10**6]))
def test_cached_rows_equal_a_fresh_reading_after_any_history(actions, part_bytes):
    with tempfile.TemporaryDirectory() as name, mock.patch.object(parts, "PART_BYTES", part_bytes):
        folder = Path(name)
        sequence, opened, roots = dict.fromkeys("abc", 1), {w: [] for w in "abc"}, {}
        for now, (action, writer, pick) in enumerate([*actions, ("query", "a", 0)]):
            said = {names.PROMPT_ID: f"p{pick}"}
            if action == "start":
                said[names.KIND] = "tool" if pick in roots else "interaction"
                span = records.Start(
                    f"{pick:032}", f"{now:016}", roots.get(pick), "x", now + 1, said
                )
                roots.setdefault(pick, span.span_id)
                opened[writer].append(span)
                append(folder, writer, sequence[writer], span)
            elif action == "end" and opened[writer]:
                s = opened[writer].pop(pick % len(opened[writer]))
                fields = (s.trace_id, s.span_id, s.parent_id, s.name, s.start, s.attributes)
                append(folder, writer, sequence[writer], records.Span(*fields, end=now + 1))
            elif action == "review":
                said[names.REVIEW_OUTCOME] = f"verdict{now}"
                append(folder, writer, sequence[writer], records.Log(names.EVENT_REVIEW, now, said))
            elif action == "rotate":
                sequence[writer] += 1
            elif action == "delete" and (files := sorted(folder.glob("*.jsonl"))):
                files[pick % len(files)].unlink()
                sequence[writer] += 1
            elif action == "query":
                assert_cache_is_right(folder, Window(now // 3, now - 2) if pick == 3 else Window())


def lines_of(table, run):
    return tables.encoded(table, Items(run))


def figures(source):
    data, plain = report_of(source).as_json()
    facts = msgspec.to_builtins(audit_of(source).as_json(), enc_hook=list)
    return facts, msgspec.to_builtins(data, enc_hook=plain)


def assert_cache_is_right(folder, window=Window()):  # noqa: B008
    """The rows are stored as they come, so that hundreds of refreshes start no process."""
    source = Selection(journals=[folder.resolve()], window=window)
    fresh = window.select(reading.read(journals=[folder]))
    named = ("spans", "turns", "findings", "logs")
    jobs = [
        store.Job(f"{table}-lines", functools.partial(lines_of, table), True) for table in named
    ]

    def through(index):
        found = index.results(jobs, window)
        return [b"".join(each[job.name].read_bytes() for each in found) for job in jobs]

    for table, lines in zip(named, source.indexed(through, lambda: [b""] * 4), strict=True):
        assert sorted(lines.splitlines()) == sorted(lines_of(table, fresh).splitlines())
    assert figures(source) == figures(fresh)


def test_a_new_turn_leaves_the_other_parts_alone(journal):
    record(journal, "a")
    assert rows(TURNS) == [("a", "ended", 2, None)]
    first = stored(journal)
    record(journal, "b")
    assert rows(TURNS) == [("a", "ended", 2, None), ("b", "ended", 2, None)]
    assert first and first < stored(journal)


def test_small_parts_are_merged(journal, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 10**6)
    for number in range(16):
        record(journal, f"p{number}")
        assert_cache_is_right(journal)
    assert len([file for file in stored(journal) if file.name.startswith("spans")]) <= 4


def test_a_running_turn_grows_and_its_writer_dies(journal, tmp_path):
    source = """
        with agent_trace.interaction("a"):
            while True:
                print(flush=True)
                input()
                agent_trace.tool("bash").start().end()
        """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(script(tmp_path, source), **pipes) as harness:
        try:
            harness.stdout.readline()
            assert rows(TURNS) == [("a", "running", 1, None)]
            harness.stdin.write(b"\n")
            harness.stdout.readline()
            assert rows(TURNS) == [("a", "running", 2, None)]
        finally:
            harness.kill()
    assert rows(TURNS) == [("a", "unfinished", 2, None)]


def test_a_later_review_reaches_the_turn_and_its_findings(journal):
    with recording(journal), agent_trace.interaction("a") as turn:
        turn.outcome("completed")
    assert rows("FROM findings") == []
    with recording(journal):
        agent_trace.review("a", "failed")
    assert rows("SELECT reviewed_outcome, code FROM turns JOIN findings USING (turn_id)") == [
        ("failed", "outcome_differs")
    ]


def test_the_rows_of_a_deleted_file_are_deleted(journal):
    record(journal, "a")
    rows(TURNS)
    next(journal.glob("*.jsonl")).unlink()
    assert rows(TURNS) == []
    assert stored(journal) == set()


def test_other_code_makes_new_rows(journal, monkeypatch):
    record(journal, "a")
    rows(TURNS)
    before = stored(journal)
    monkeypatch.setattr("agent_otel.version.__version__", "99")
    assert rows(TURNS) == [("a", "ended", 2, None)]
    assert stored(journal) and stored(journal).isdisjoint(before)


@pytest.mark.parametrize("victim", ["*.part", "manifest"])
@pytest.mark.parametrize(
    "harm",
    [Path.unlink, lambda f: f.write_bytes(b"x"), lambda f: f.write_bytes(bytes(f.stat().st_size))],
    ids=["deleted", "cut", "zeroed"],
)
def test_a_damaged_cache_changes_no_answer(journal, victim, harm):
    record(journal, "a")
    rows(TURNS)
    for file in store.location(journal).glob(victim):
        harm(file)
    assert rows(TURNS) == [("a", "ended", 2, None)]


@needs_duckdb
def test_the_cache_may_be_deleted_during_a_query(journal):
    record(journal, "a")

    def work(engine):
        shutil.rmtree(journal / "cache", ignore_errors=True)
        return engine.query(TURNS).rows

    assert database.with_tables(database.Data(select([])), [TURNS], work) == [
        ["a", "ended", 2, None]
    ]


def test_a_folder_that_cannot_take_a_cache_is_read_directly(journal):
    record(journal, "a")
    (journal / "cache").write_text("in the way, even for root")
    assert rows(TURNS) == [("a", "ended", 2, None)]


def test_a_read_only_cache_is_used_and_left_as_it_is(journal, monkeypatch):
    record(journal, "a")
    rows(TURNS)
    before = journal_text(journal / "cache")
    record(journal, "b")
    monkeypatch.setattr(folders, "make_private", mock.Mock(side_effect=PermissionError))
    monkeypatch.setattr(parts, "read", read := mock.Mock(wraps=parts.read))
    assert rows(TURNS) == [("a", "ended", 2, None), ("b", "ended", 2, None)]
    assert read.call_count == 1
    assert journal_text(journal / "cache") == before


def test_queries_at_once_agree_while_turns_arrive(journal):
    record(journal, "first")
    rows(TURNS)
    with ThreadPoolExecutor(4) as pool:
        asked = []
        for number in range(4):
            record(journal, f"p{number}")
            sql = f"SELECT count(*) AS n FROM spans WHERE turn_id <= 'p{number}'"
            asked.append(pool.submit(cli, "query", sql, "--json"))
    assert [json.loads(done.result().stdout)[0]["n"] for done in asked] == [4, 6, 8, 10]


def test_content_is_never_cached(journal):
    record(journal, "a", content="local")
    assert ("dear diary",) in rows("SELECT value FROM content")
    shutil.rmtree(journal / "cache")
    assert_cache_is_right(journal)  # Again, in files that can be searched.
    assert "bash" in journal_text(journal / "cache")
    assert "diary" not in journal_text(journal / "cache")


@posix_only
def test_the_cache_is_private_and_clean_removes_it(journal):
    record(journal, "a")
    rows(TURNS)
    made = [journal / "cache", *(journal / "cache").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o700, 0o600}
    invoke("clean")
    assert not (journal / "cache").exists()


def test_sql_cannot_name_the_journal_or_the_cache(journal):
    record(journal, "a")
    rows(TURNS)
    for file in (next(journal.glob("*.jsonl")), min(stored(journal))):
        assert "refused" in invoke("query", f"FROM spans, read_blob('{file}')", expect=2).stderr


@pytest.mark.parametrize("name", ["it's [a] b", "turn_id=7"])
def test_any_folder_name_will_do(tmp_path, name):
    record(tmp_path / name, "a")
    for _ in range(2):
        assert rows(TURNS, tmp_path / name) == [("a", "ended", 2, None)]
    assert (store.location(tmp_path / name) / "manifest").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="moves the state folder by XDG_STATE_HOME")
def test_all_worktrees_share_reviews(journal):
    other = Path(os.environ["XDG_STATE_HOME"], "agent-otel", "other")
    record(journal, "a")
    record(other, "b")
    assert rows(TURNS, "--all") == [("a", "ended", 2, None), ("b", "ended", 2, None)]
    with recording(journal):
        agent_trace.review("b", "failed")
    assert rows(TURNS, "--all")[1] == ("b", "ended", 2, "failed")
    assert rows(TURNS) == [("a", "ended", 2, None)]


def record_many(folder, tmp_path):
    source = """
        import sys
        for n in range(40):
            with agent_trace.interaction(f"{sys.argv[1]}-{n}", task=f"t{n % 2}") as turn:
                with agent_trace.model("m") as call:
                    call.usage(input_tokens=n, output_tokens=1, cost_usd=n / 64)
                with agent_trace.tool("bash") as tool:
                    tool.exited(n % 5)
                turn.outcome("completed" if n % 7 else "needs_review")
    """
    writers = [subprocess.Popen([*script(tmp_path, source, f"{w}.py"), w]) for w in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    return Selection(journals=[folder])


def test_other_processes_give_what_this_one_does(journal, tmp_path, monkeypatch):
    source, seen = record_many(journal, tmp_path), []
    monkeypatch.setattr(store, "PARALLEL_BYTES", 0)
    monkeypatch.setattr(store, "_FILES_AT_ONCE", 1)
    monkeypatch.setattr(workers, "cores", lambda: 2)
    expected = figures(reading.read(journals=[journal]))
    monkeypatch.setattr(parts, "read", None)

    assert figures(source._replace(progress=lambda *amounts: seen.append(amounts))) == expected
    assert len(seen) == 6 and seen[0][0] < seen[2][0] == seen[2][1]


def test_another_processs_refusal_is_raised_here(journal, tmp_path, monkeypatch):
    source = record_many(journal, tmp_path)
    file = next(journal.glob("*.jsonl"))
    file.write_bytes(file.read_bytes().replace(b'"version":1', b'"version":99', 1))
    monkeypatch.setattr(store, "PARALLEL_BYTES", 0)

    with pytest.raises(SourceError, match="format 99 is newer"):
        audit_of(source)


def test_a_second_report_reads_only_the_new_turn(journal, tmp_path, monkeypatch):
    source = record_many(journal, tmp_path)
    report_of(source)
    record(journal, "new")
    monkeypatch.setattr(parts, "read", read := mock.Mock(wraps=parts.read))

    assert (report_of(source).turn_count, read.call_count) == (121, 1)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT attr(attributes, 'gen_ai.tool.name') FROM spans WHERE kind = 'tool'",
        "SELECT attr(to_json(s)->('attri' || 'butes'), 'gen_ai.tool.name')"
        " FROM spans s WHERE depth = 1",
    ],
    ids=["by name", "through the row"],
)
def test_the_columns_that_are_left_out_at_first_are_there_when_read(journal, sql):
    record(journal, "a")

    assert rows("SELECT count(*) FROM spans") == [(2,)]
    assert rows(sql) == [("bash",)]


def test_the_page_has_the_trees_of_an_indexed_journal(journal, tmp_path):
    record_many(journal, tmp_path)
    invoke("report", "--html", tmp_path / "page.html")

    assert (tmp_path / "page.html").read_text("utf-8").count("execute_tool bash") == 120


def test_a_turn_that_is_made_of_log_events_in_several_files_counts_once(journal):
    journal.mkdir()
    for writer in "ab":
        said = {names.SESSION_ID: "s", "prompt_id": "p", "input_token_count": 9}
        append(journal, writer * 16, 1, records.Log("qwen-code.api_response", ord(writer), said))

    assert_cache_is_right(journal)
    assert rows("SELECT turn_id, input_tokens FROM turns") == [("p", 18)]
