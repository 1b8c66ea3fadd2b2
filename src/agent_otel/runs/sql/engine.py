"""Our end of the DuckDB process: load rows, seal it, then ask."""

import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

import msgspec

from agent_otel.notices import SourceError
from agent_otel.runs.sql import limits
from agent_otel.runs.sql.tables import TABLES

# What Python itself may need in order to start. The worker gets no other variable.
_INHERITED = ("PATH", "SYSTEMROOT", "PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_BATCH_BYTES = 16 << 20


class QueryError(SourceError):
    """A statement that is wrong, refused or too costly."""


class Result(msgspec.Struct):
    columns: list[str]
    # DuckDB's name for each column's type.
    types: list[str]
    # Values as JSON has them: times are ISO 8601 text, and a number that is not finite is None.
    rows: list[list[Any]]
    # There were more rows than these.
    cut: bool

    def objects(self) -> list[dict[str, Any]]:
        """Each row by column name. A name that comes twice gets a suffix."""
        keys: list[str] = []
        for name in self.columns:
            while name in keys:
                name += "_"
            keys.append(name)
        return [dict(zip(keys, row, strict=True)) for row in self.rows]


class Engine:
    def __init__(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        self._process = process
        self._requests = cast(IO[bytes], process.stdin)
        self._answers = cast(IO[bytes], process.stdout)
        self._seconds = seconds
        self._unanswered = False
        tables = {name: {c.name: c.type for c in table.columns} for name, table in TABLES.items()}
        self._send("define", tables=tables)

    def insert(self, table: str, lines: bytes) -> None:
        """Hold rows in memory."""
        start = 0
        while start < len(lines):
            end = lines.find(b"\n", start + _BATCH_BYTES) + 1 or len(lines)
            self._send("load", lines[start:end], table=table)
            start = end

    def seal(self, files: dict[str, list[str]], absent: Sequence[str] = ()) -> None:
        """From now on each table is its rows in memory and its `files`, and nothing changes."""
        self._send("seal", files=files, absent=list(absent))
        self.wait()

    def query(self, sql: str, rows: int = limits.ROWS) -> Result:
        if len(sql) > limits.STATEMENT_LENGTH:
            raise QueryError(f"the statement is over {limits.STATEMENT_LENGTH:,} characters long.")
        if "\0" in sql or sql != sql.encode(errors="replace").decode():
            raise QueryError("the statement holds bytes that are not text.")
        started = time.monotonic()
        self._send("query", sql=sql, rows=rows, seconds=self._seconds)
        try:
            return msgspec.convert(self.wait(), Result)
        except QueryError:
            if self._process.returncode and time.monotonic() - started >= self._seconds:
                raise QueryError(f"the query was stopped after {self._seconds:g} s.") from None
            raise

    def wait(self) -> Any:
        """The answer to the last request. Until it is needed, both processes work at once."""
        if not self._unanswered:
            return None
        self._unanswered = False
        line = self._answers.readline()
        if not line.endswith(b"\n"):
            status = self._process.wait()
            if status == limits.EXIT_MEMORY:
                raise QueryError(limits.TOO_MUCH_MEMORY)
            raise QueryError(f"DuckDB stopped with exit status {status}.")
        answer = msgspec.json.decode(line)
        if "error" in answer:
            raise QueryError(answer["error"])
        return answer["result"]

    def _send(self, action: str, lines: bytes = b"", **request: Any) -> None:
        self.wait()
        self._unanswered = True
        head = json.dumps({"action": action, "size": len(lines), **request})
        with contextlib.suppress(OSError):  # It has died, which `wait` reports.
            self._requests.writelines((head.encode(), b"\n", lines))
            self._requests.flush()


def require(package: str, requirement: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise SourceError(
            f"this needs the {package} package. Run: pip install '{requirement}'"
            f" (or, in a checkout of agent-otel: pip install '.[{extra}]')"
        )


require_duckdb = functools.partial(require, "duckdb", "duckdb>=1.2", "query")


@contextlib.contextmanager
def started(seconds: float) -> Iterator[Engine]:
    """An empty engine, whose statements may each take `seconds`."""
    require_duckdb()
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with tempfile.TemporaryDirectory(prefix="agent-otel-", ignore_cleanup_errors=True) as folder:
        process = subprocess.Popen(
            [sys.executable, "-m", "agent_otel.runs.sql.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env=environment,
        )
        try:
            yield Engine(process, seconds)
        finally:
            process.kill()
            process.communicate()
