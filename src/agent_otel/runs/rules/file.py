"""Reads rule files and cases. Whatever could make a rule check less than it says is an error."""

import difflib
import math
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Final

import msgspec

from agent_otel.notices import SourceError
from agent_otel.runs.formats import toml_files
from agent_otel.runs.sql.tables import TABLES

BOUNDS: Final = ("min", "max", "above", "below")
CHANGES: Final = ("max_increase", "max_decrease")
STARTER: Final = Path(__file__).with_name("starter.toml")

_OF_EXPECT = ("table", "where")
_OF_MEASURE = (*BOUNDS, *CHANGES, "evidence")
_PERCENT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*%\s*")


class Rule(msgspec.Struct, kw_only=True):
    name: str
    severity: str = "block"
    allow_empty: bool = False

    expect: str | None = None
    table: str = "spans"
    where: str = "true"

    measure: str | None = None
    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None
    # A number is in the measure's own unit. Text, as in "15%", is a share of the baseline.
    max_increase: float | str | None = None
    max_decrease: float | str | None = None
    # A statement whose rows are shown if the measure fails.
    evidence: str | None = None

    @property
    def compares(self) -> bool:
        return self.max_increase is not None or self.max_decrease is not None


class Case(msgspec.Struct, kw_only=True):
    """What to run again, and what should come of it."""

    id: str
    task: str | None = None
    criteria: list[str] = []
    risk: str | None = None
    expected_outcome: str | None = None
    # The file that it was read from, which holds its rules.
    path: str = ""

    def __fspath__(self) -> str:
        return self.path


class RuleFile(msgspec.Struct):
    name: str
    rules: list[Rule]
    case: Case | None = None


def allowance(limit: float | str, baseline: float) -> float:
    """How far a measure may move from `baseline`, in its own unit."""
    if isinstance(limit, str):
        return abs(baseline) * float(limit.replace("%", "")) / 100
    return limit


def load(path: str | os.PathLike[str]) -> list[RuleFile]:
    """One file, or each .toml file in and under a folder."""
    path = Path(path)
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.suffix.lower() == ".toml")
        if not files:
            raise SourceError(f"{path}: this folder holds no .toml file.")
    return [parse(toml_files.text_of(file), str(file)) for file in files]


def parse(text: str, name: str) -> RuleFile:
    document = toml_files.parse(text, name)
    where = name
    try:
        _check_names(document, ("rule", "case"), "key")
        found = document.get("rule")
        if not isinstance(found, list) or not found or not all(type(r) is dict for r in found):
            raise ValueError("it holds no rule. Each begins with [[rule]].")
        rules = []
        for number, fields in enumerate(found, 1):
            title = fields.get("name")
            where = f'{name}: rule "{title}"' if title else f"{name}: rule {number}"
            rules.append(_rule(fields))
        where = f"{name}: [case]"
        case = _case(document["case"], name) if "case" in document else None
        return RuleFile(name, rules, case)
    except (ValueError, msgspec.ValidationError) as error:
        raise SourceError(f"{where}: {str(error).replace(' - at `$.', ' for `')}") from None


def _rule(fields: dict[str, Any]) -> Rule:
    _check_names(fields, Rule.__struct_fields__, "key")
    if ("expect" in fields) == ("measure" in fields):
        raise ValueError("give either `expect` or `measure`.")
    kind, misplaced = ("expect", _OF_MEASURE) if "expect" in fields else ("measure", _OF_EXPECT)
    for key in misplaced:
        if key in fields:
            raise ValueError(f"`{key}` does not go with `{kind}`.")
    if kind == "measure":
        _check_limits(fields)
    rule = msgspec.convert({**fields, "name": fields.get("name") or fields[kind]}, Rule)
    rule.severity, rule.table = rule.severity.lower(), rule.table.lower()
    _check_names([rule.severity], ("block", "warn"), "severity")
    _check_names([rule.table], TABLES, "table")
    return rule


def _check_limits(fields: Mapping[str, Any]) -> None:
    limits = {key: fields[key] for key in (*BOUNDS, *CHANGES) if key in fields}
    if not limits:
        raise ValueError(f"a measure needs a limit: {', '.join((*BOUNDS, *CHANGES))}.")
    for key, value in limits.items():
        is_number = type(value) is int or (type(value) is float and math.isfinite(value))
        if key in BOUNDS and not is_number:
            raise ValueError(f"`{key}` must be a number, in the measure's own unit.")
        is_share = isinstance(value, str) and _PERCENT.fullmatch(value)
        if key in CHANGES and not (is_share or (is_number and value >= 0)):
            raise ValueError(
                f'`{key}` must be a share of the baseline, such as "15%", or a number'
                " in the measure's own unit, and not negative."
            )


def _case(fields: Any, path: str) -> Case:
    case = msgspec.convert(fields, Case)
    _check_names(fields, [key for key in Case.__struct_fields__ if key != "path"], "key")
    return msgspec.structs.replace(case, path=path)


def _check_names(given: Collection[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), list(known), 1)
            hint = f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(known)}."
            raise ValueError(f"unknown {what} `{name}`. {hint}")
