import json
import time

import pytest

pytest.importorskip("duckdb")

from agent_otel.runs.sql import engine, read_only, worker
from agent_otel.runs.sql.engine import QueryError
from support.processes import posix_only
from support.querying import invoke, rows

WAYS_OUT = [
    "SELECT * FROM read_text('{file}')",
    "SELECT * FROM main.READ_CSV('{file}')",
    "FROM '{file}'",
    "FROM glob('{folder}/*')",
    "WITH t AS (SELECT (SELECT content FROM read_blob('{file}'))) FROM t",
    "DESCRIBE FROM read_csv('{file}')",
    "FROM query('FROM read_text(''{file}'')')",
    "FROM query_table('{file}')",
    "COPY spans TO '{folder}/out.csv'",
    "SELECT 1; COPY spans TO '{folder}/out.csv'",
    "EXPORT DATABASE '{folder}/out'",
    "ATTACH '{folder}/out.db'",
    "SET enable_external_access = true",
    "SET memory_limit = '100GB'",
]
ALSO_REFUSED = [
    "SELECT 1; SELECT 2",
    "",
    "INSTALL '{folder}/none.duckdb_extension'",
    "LOAD '{folder}/none.duckdb_extension'",
    "PRAGMA enable_profiling",
    "CALL enable_logging()",
    "FROM enable_logging()",
    "FROM duckdb_settings()",
    "FROM pg_settings",
    "FROM held.spans",
    "CREATE TABLE t AS SELECT 1",
    "DROP VIEW spans",
    "EXPLAIN ANALYZE SELECT 1",
    "WITH gone AS (DELETE FROM spans RETURNING *) FROM gone",
]


@pytest.fixture(scope="module")
def sealed():
    with engine.started(30) as database:
        database.seal({})
        yield database


@pytest.fixture
def neighbour(tmp_path):
    file = tmp_path / "neighbour.csv"
    file.write_text("word\nswordfish\n")
    yield {"file": file.as_posix(), "folder": tmp_path.as_posix()}
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("sql", WAYS_OUT + ALSO_REFUSED)
def test_only_the_tables_can_be_read(sealed, neighbour, sql):
    # DuckDB 1 cannot even parse a DELETE inside a WITH.
    with pytest.raises(QueryError, match=r"^refused: |^there is no table|^A CTE needs a SELECT"):
        sealed.query(sql.format(**neighbour))


@pytest.mark.parametrize("sql", WAYS_OUT)
def test_the_connection_refuses_too_if_the_guard_is_fooled(neighbour, sql, monkeypatch):
    monkeypatch.setattr(read_only, "check", lambda *_: None)
    database = worker.Database()
    database.define({"spans": {"name": "VARCHAR"}})
    database.seal({})
    with pytest.raises(worker.duckdb.Error, match=r"disabled|locked|Cannot"):
        database.answer(sql.format(**neighbour), 10)


@pytest.mark.parametrize(
    "sql",
    [
        "DESCRIBE spans",
        "SHOW TABLES",
        "SUMMARIZE turns",
        "select count(*) from SPANS;",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3) FROM n",
        "FROM range(2), unnest([1, 2])",
        "SELECT 'read_text; COPY' -- COPY",
        "SELECT count(*) FROM (PIVOT spans ON status IN ('ok', 'error') GROUP BY kind)",
    ],
)
def test_reading_statements_are_allowed(sealed, sql):
    assert sealed.query(sql).rows


def test_a_mistake_is_named_on_one_line():
    assert '"duraton_ms"' in invoke("query", "SELECT duraton_ms FROM spans", expect=2).stderr
    assert invoke("query", "FROM span", expect=2).stderr.startswith(
        "agent-otel: there is no table span. SQL can only read spans, turns,"
    )


def test_the_environment_is_out_of_reach(monkeypatch):
    monkeypatch.setenv("HOME", "/swordfish")
    assert "swordfish" not in str(rows("SELECT current_setting('secret_directory')"))
    assert "getenv" in invoke("query", "SELECT getenv('HOME')", expect=2).stderr


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(a.range * b.range) FROM range(10000000) AS a, range(10000000) AS b",
        "SELECT levenshtein(repeat('a', 900000), repeat('b', 900000))",
    ],
)
def test_time_is_bounded(sql):
    started = time.monotonic()
    assert "stopped after 0.5 s" in invoke("query", sql, "--timeout", 0.5, expect=2).stderr
    assert time.monotonic() - started < 25


@posix_only
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT len(list(range)) FROM range(1000000000)",
        "SELECT len(repeat(repeat('x', 1000000), 4000))",
    ],
)
def test_memory_is_bounded(sql):
    assert "needs more than" in invoke("query", sql, "--timeout", 200, expect=2).stderr


def test_rows_are_bounded_and_the_cut_is_said():
    done = invoke("query", "FROM range(100000000000)", "--json", "--limit", 3)
    assert json.loads(done.stdout) == [{"range": 0}, {"range": 1}, {"range": 2}]
    assert "cut at 3 rows" in done.stderr
    assert invoke("query", "FROM range(3)", "--limit", 3).stderr == ""


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT repeat('x', 1000000) FROM range(200)", "result is over"),
        ("SELECT " + "1 + " * 30_000 + "1", "characters long"),
        ("SELECT " + "abs(" * 5000 + "1" + ")" * 5000, "dep|deep|exhausted"),
        ("SELECT '\udcff'", "not text"),
    ],
    ids=["result", "length", "depth", "bytes"],
)
def test_sizes_are_bounded(sealed, sql, said):
    with pytest.raises(QueryError, match=said):
        sealed.query(sql)
