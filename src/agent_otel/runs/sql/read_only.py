"""Decides from DuckDB's own syntax tree whether a statement only reads our tables.

The connection is locked down too, so this is the first of two fences. It lists what is allowed,
because each DuckDB release brings new table functions, and some of them change settings.
"""

from collections.abc import Collection, Iterator
from typing import Any

_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "unnest"}
_CATALOGUE = {("information_schema", "columns"), ("information_schema", "tables")}
_ONLY_SELECT = "only a SELECT statement is allowed (WITH, FROM, DESCRIBE and SUMMARIZE count)."


class Refused(Exception):
    """The message says what is not allowed."""


def check(parsed: dict[str, Any], tables: Collection[str]) -> None:
    """`parsed` is what `json_serialize_sql` returns."""
    if parsed["error"]:
        if parsed["error_type"] == "parser":
            raise Refused(f"{parsed['error_message']}.")
        raise Refused(f"refused: {_ONLY_SELECT}")
    if len(parsed["statements"]) != 1:
        raise Refused(f"refused: give one statement, not {len(parsed['statements'])}.")
    nodes = list(_nodes(parsed["statements"]))
    known = {*tables}
    for node in nodes:
        known.update(entry["key"].lower() for entry in node.get("cte_map", {}).get("map", ()))
    listed = ", ".join(tables)
    for node in nodes:
        kind = str(node.get("type"))
        if kind.endswith("_NODE") and kind not in _QUERIES:
            raise Refused(f"refused: {_ONLY_SELECT}")
        if kind == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            if name.lower() not in _TABLE_FUNCTIONS:
                raise Refused(f"refused: {name}() is not allowed. SQL can only read {listed}.")
        elif kind == "BASE_TABLE":
            schema, name = node.get("schema_name", "").lower(), node["table_name"]
            ours = name.lower() in known and schema in ("", "main", "recurring")
            if not ours and (schema, name.lower()) not in _CATALOGUE:
                raise Refused(f"there is no table {name}. SQL can only read {listed}.")


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def quoted(text: str) -> str:
    parts = ("'" + part.replace("'", "''") + "'" for part in text.split("\0"))
    joined = " || chr(0) || ".join(parts)
    return f"({joined})" if "\0" in text else joined
