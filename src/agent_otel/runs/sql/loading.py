"""Rows as JSON Lines, on their way into DuckDB or into a Parquet file."""

import functools
import glob
import tempfile
from pathlib import Path
from typing import Any

from agent_otel.runs.sql.read_only import quoted

SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
# DuckDB's own limit on the length of a line.
_USUAL_LINE_BYTES = 16 << 20


def rows_in(lines: bytes, file: Path, columns: dict[str, str]) -> str:
    """Write `lines` to `file`, and give a SELECT of them. Times are in nanoseconds there."""
    file.write_bytes(lines)
    times = [name for name, kind in columns.items() if kind == "TIMESTAMP"]
    types = {**columns, **dict.fromkeys(times, "BIGINT")}
    shape = ", ".join(f"{quoted(name)}: {quoted(kind)}" for name, kind in types.items())
    values = ", ".join(
        f'make_timestamp("{name}" // 1000) AS "{name}"' if name in times else f'"{name}"'
        for name in columns
    )
    longest = max(_USUAL_LINE_BYTES, min(len(lines), 2**31))
    return f"""SELECT {values} FROM read_json({quoted(glob.escape(str(file)))},
        format = 'newline_delimited', columns = {{{shape}}}, hive_partitioning = false,
        maximum_object_size = {longest})"""


def parquet(lines: bytes, columns: dict[str, str]) -> bytes:
    if not lines:
        return b""
    with tempfile.TemporaryDirectory(prefix="agent-otel-") as folder:
        rows, target = rows_in(lines, Path(folder, "rows"), columns), Path(folder, "parquet")
        _connection().cursor().execute(
            f"COPY ({rows}) TO {quoted(str(target))} (FORMAT parquet, COMPRESSION snappy)"
        )
        return target.read_bytes()


@functools.cache
def _connection() -> Any:
    import duckdb

    return duckdb.connect(config={**SETTINGS, "threads": 1})
