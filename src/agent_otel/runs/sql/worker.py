"""The process that runs DuckDB, on behalf of `engine.Engine`.

DuckDB's memory limit leaves out strings and lists, and its interrupt is not seen inside one
function call, so a hard bound takes a process that can be ended. Each request is a line of JSON
and then `size` bytes; each answer is a line of JSON.
"""

import faulthandler
import glob
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from agent_otel.runs.sql import limits, loading, read_only
from agent_otel.runs.sql.read_only import quoted
from agent_otel.semantics.outcomes import COMPLETION_RATE_SQL

_MACROS = f"""
CREATE MACRO completion_rate(outcome) AS {COMPLETION_RATE_SQL};
CREATE MACRO attr(object, key) AS
    json_extract_string(object, '/' || replace(replace(key, '~', '~0'), '/', '~1'));
CREATE MACRO attr_num(object, key) AS TRY_CAST(attr(object, key) AS DOUBLE);
"""
_ROWS_AT_ONCE = 16
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


class Database:
    def __init__(self) -> None:
        self._tables: dict[str, dict[str, str]] = {}
        self._connection = duckdb.connect(
            config={
                **loading.SETTINGS,
                "temp_directory": os.path.abspath("spill"),
                "threads": min(os.cpu_count() or 1, 8),
            }
        )
        self._execute = self._connection.execute
        self._execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'; CREATE SCHEMA held")

    def define(self, tables: dict[str, dict[str, str]]) -> None:
        self._tables = tables
        for table, columns in tables.items():
            fields = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
            self._execute(f"CREATE TABLE held.{table} ({fields})")

    def load(self, table: str, lines: bytes) -> None:
        """Add JSON Lines to a table."""
        columns, file = self._tables[table], Path("rows").absolute()
        rows = loading.rows_in(lines, file, columns)
        self._execute(f"INSERT INTO held.{table} {rows}")
        file.unlink()

    def seal(self, files: dict[str, list[str]], absent: Sequence[str] = ()) -> None:
        """Make the tables, and take away everything else. `files` lack the `absent` columns."""
        for table, columns in self._tables.items():
            parts = [f"FROM held.{table}"]
            if files.get(table):
                # DuckDB would expand brackets and stars in a folder's name.
                listed = ", ".join(quoted(glob.escape(file)) for file in files[table])
                values = ", ".join(
                    f'error({quoted(limits.ABSENT)})::{kind} AS "{name}"'
                    if f"{table}.{name}" in absent
                    else f'"{name}"'
                    for name, kind in columns.items()
                )
                source = f"read_parquet([{listed}], hive_partitioning = false)"
                parts.insert(0, f"SELECT {values} FROM {source}")
            self._execute(f"CREATE VIEW {table} AS {' UNION ALL '.join(parts)}")
        [(held,)] = self._execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()
        paths = {file for group in files.values() for file in group}
        allowed = ", ".join(map(quoted, paths.union(map(glob.escape, paths))))
        self._execute(f"""{_MACROS}
            SET memory_limit = '{held + limits.MEMORY_BYTES}B';
            SET max_temp_directory_size = '{limits.DISK_BYTES}B';
            SET allowed_paths = [{allowed}];
            SET enable_external_access = false;
            SET lock_configuration = true;""")

    def query(self, sql: str, rows: int, seconds: float) -> dict[str, Any]:
        # This timer needs no interpreter lock, and still fires if our parent has been killed.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            return self.answer(sql, rows)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def answer(self, sql: str, most: int) -> dict[str, Any]:
        [(parsed,)] = self._execute(f"SELECT json_serialize_sql({quoted(sql)})").fetchall()
        read_only.check(json.loads(parsed), self._tables)
        relation = self._connection.sql(sql)
        columns, types = relation.columns, [str(kind) for kind in relation.types]
        if any("WITH TIME ZONE" in kind for kind in types):
            # Fetching a time with a zone would need pytz.
            plain = (kind.replace(" WITH TIME ZONE", "") for kind in types)
            casts = (f"#{at}::{kind}" for at, kind in enumerate(plain, 1))
            sql = relation.project(", ".join(casts)).sql_query()
        cursor = self._execute(sql)
        found: list[msgspec.Raw] = []
        size = 0
        while len(found) <= most and (batch := cursor.fetchmany(_ROWS_AT_ONCE)):
            encoded = [_encode(list(map(_plain, row, types))) for row in batch]
            found += map(msgspec.Raw, encoded)
            size += sum(map(len, encoded))
            if size > limits.RESULT_BYTES:
                raise read_only.Refused(limits.TOO_LARGE)
        return {"columns": columns, "types": types, "rows": found[:most], "cut": len(found) > most}


def _plain(value: Any, kind: str) -> Any:
    if isinstance(value, datetime):
        return value.replace(tzinfo=timezone.utc)
    return json.loads(value) if kind == "JSON" and value is not None else value


def _watch_memory() -> None:
    if sys.platform == "win32":
        return
    import resource

    def peak() -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def watch(ceiling: int) -> None:
        while peak() < ceiling:
            time.sleep(0.02)
        os._exit(limits.EXIT_MEMORY)

    threading.Thread(target=watch, args=[peak() + 2 * limits.MEMORY_BYTES], daemon=True).start()


def _serve() -> None:
    os.umask(0o077)
    database = Database()
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    for line in requests:
        request = json.loads(line)
        if size := request.pop("size", 0):
            request["lines"] = requests.read(size)
        action = request.pop("action")
        try:
            answer = {"result": getattr(database, action)(**request)}
            if action == "seal":
                _watch_memory()
        except (duckdb.OutOfMemoryException, MemoryError):
            answer = {"error": limits.TOO_MUCH_MEMORY}
        except RecursionError:
            answer = {"error": "the statement or its result is nested too deeply."}
        except (duckdb.Error, read_only.Refused, TypeError, ValueError, OverflowError) as error:
            answer = {"error": " ".join(str(error).partition("\n\nLINE ")[0].split())}
        answers.write(_encode(answer) + b"\n")
        answers.flush()


if __name__ == "__main__":
    _serve()
