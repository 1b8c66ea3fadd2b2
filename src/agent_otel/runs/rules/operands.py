"""Finds the values that a condition compares, so that a failure can show them."""

from __future__ import annotations

import json
from typing import Any

from agent_otel.runs.sql.engine import Engine
from agent_otel.runs.sql.quoting import quoted

_TESTS = {"BETWEEN", "COMPARISON", "CONJUNCTION"}
_TEST_OPERATORS = ("COMPARE_", "OPERATOR_NOT", "OPERATOR_IS_")
_TEST_FUNCTIONS = {"contains", "list_contains", "regexp_matches", "starts_with", "~~", "!~~"}
_MOST = 4


def operands(condition: str, engine: Engine) -> list[str]:
    """For `len(x) < 3 AND y`, the expressions `len(x)` and `y`."""
    statement = quoted(f"SELECT ({condition}\n)")
    [[parsed]] = engine.query(f"SELECT json_serialize_sql({statement})").rows
    if not parsed.get("statements"):
        return []
    select = parsed["statements"][0]["node"]
    found: dict[str, None] = {}
    pending = select.get("select_list", [])[:1]
    while pending and len(found) < _MOST:
        node = pending.pop(0)
        if _is_test(node):
            pending[:0] = _children(node)
        elif node["class"] != "SUBQUERY" and '"COLUMN_REF"' in json.dumps(node):
            select["select_list"] = [node]
            sql = f"SELECT json_deserialize_sql({quoted(json.dumps(parsed))})"
            found[engine.query(sql).rows[0][0].removeprefix("SELECT ")] = None
    return list(found)


def _is_test(node: dict[str, Any]) -> bool:
    return (
        node["class"] in _TESTS
        or node["type"].startswith(_TEST_OPERATORS)
        or node.get("function_name") in _TEST_FUNCTIONS
    )


def _children(node: dict[str, Any]) -> list[Any]:
    sides = [node[key] for key in ("left", "right", "input", "lower", "upper") if key in node]
    # DuckDB 1 lists a function's arguments as children.
    arguments = [argument["expression"] for argument in node.get("arguments", ())]
    return [*sides, *node.get("children", ()), *arguments]
