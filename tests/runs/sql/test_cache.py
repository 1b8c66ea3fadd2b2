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

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.cli import tabular
from agent_otel.journal import folders, records
from agent_otel.runs import reading
from agent_otel.runs.sql import cache, database, parts, tables
from agent_otel.runs.sql.items import Items
from agent_otel.runs.sql.parts import stamps_of
from support.journals import journal_text
from support.processes import cli, posix_only, script
from support.querying import invoke, needs_duckdb, recording, rows

TURNS = "SELECT turn_id, state, spans, reviewed_outcome FROM turns ORDER BY 1"


@pytest.fixture(autouse=True)
def cache_even_small_journals(monkeypatch):
    monkeypatch.setattr(database, "SMALL_JOURNAL_BYTES", 1)
    monkeypatch.setattr(parts, "PART_BYTES", 1)


def record(folder, prompt_id, **options):
    with recording(folder, **options), agent_trace.interaction(prompt_id, prompt="dear diary"):
        agent_trace.tool("bash").start().end()


def stored(folder):
    return set(cache.location(folder).glob("*.parquet"))


def append(folder, writer, sequence, item):
    file = folders.data_file(folder, writer, sequence)
    header = records.Header(records.FORMAT, records.VERSION, writer, 0, {})
    with file.open("ab") as stream:
        stream.writelines(
            records.encode(r) + b"\n" for r in [header] * (not stream.tell()) + [item]
        )


class PlainFiles:
    """Stores the rows as they come, so that hundreds of refreshes start no process."""

    def write(self, table, lines, file):
        file.write_bytes(lines)

    def wait(self):
        pass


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
                span = records.Start(f"{pick:032}", f"{now:016}", roots.get(pick), "x", now, said)
                roots.setdefault(pick, span.span_id)
                opened[writer].append(span)
                append(folder, writer, sequence[writer], span)
            elif action == "end" and opened[writer]:
                s = opened[writer].pop(pick % len(opened[writer]))
                fields = (s.trace_id, s.span_id, s.parent_id, s.name, s.start, s.attributes)
                append(folder, writer, sequence[writer], records.Span(*fields, end=now))
            elif action == "review":
                said[names.REVIEW_OUTCOME] = f"verdict{now}"
                append(folder, writer, sequence[writer], records.Log(names.EVENT_REVIEW, now, said))
            elif action == "rotate":
                sequence[writer] += 1
            elif action == "delete" and (files := sorted(folder.glob("*.jsonl"))):
                files[pick % len(files)].unlink()
                sequence[writer] += 1
            elif action == "query":
                assert_cache_is_right(folder)


def assert_cache_is_right(folder):
    fresh = Items(reading.read(journals=[folder]))
    with cache.Cache(folder, stamps_of(folder)) as cached:
        cached.refresh(PlainFiles(), tables.TABLES)
        for table in ("spans", "turns", "findings", "logs"):
            lines = b"".join(Path(file).read_bytes() for file in cached.files(table))
            assert sorted(lines.splitlines()) == sorted(tables.encoded(table, fresh).splitlines())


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


@pytest.mark.parametrize("victim", ["*.parquet", "manifest"])
@pytest.mark.parametrize(
    "harm",
    [Path.unlink, lambda f: f.write_bytes(b"x"), lambda f: f.write_bytes(bytes(f.stat().st_size))],
    ids=["deleted", "cut", "zeroed"],
)
def test_a_damaged_cache_changes_no_answer(journal, victim, harm):
    record(journal, "a")
    rows(TURNS)
    for file in cache.location(journal).glob(victim):
        harm(file)
    assert rows(TURNS) == [("a", "ended", 2, None)]


@needs_duckdb
def test_the_cache_may_be_deleted_during_a_query(journal):
    record(journal, "a")

    def work(engine):
        shutil.rmtree(journal / "cache", ignore_errors=True)
        return engine.query(TURNS).rows

    assert database.with_tables(tabular.data_of([]), [TURNS], work) == [["a", "ended", 2, None]]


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
    monkeypatch.setattr(parts, "build", build := mock.Mock(wraps=parts.build))
    assert rows(TURNS) == [("a", "ended", 2, None), ("b", "ended", 2, None)]
    assert build.call_count == 1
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
    assert (cache.location(tmp_path / name) / "manifest").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="moves the state folder by XDG_STATE_HOME")
def test_all_worktrees_share_reviews_but_not_caches(journal):
    other = Path(os.environ["XDG_STATE_HOME"], "agent-otel", "other")
    record(journal, "a")
    record(other, "b")
    assert rows(TURNS, "--all") == [("a", "ended", 2, None), ("b", "ended", 2, None)]
    with recording(journal):
        agent_trace.review("b", "failed")
    assert rows(TURNS, "--all")[1] == ("b", "ended", 2, "failed")
    assert rows(TURNS) == [("a", "ended", 2, None)]
