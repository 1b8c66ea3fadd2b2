"""Judges rules against a run, and against a baseline. Missing data never passes."""

from __future__ import annotations

import contextlib
import json
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from agent_otel.notices import counted
from agent_otel.runs.rules import unobserved
from agent_otel.runs.rules.file import Rule, RuleFile, allowance
from agent_otel.runs.sql import limits, tables
from agent_otel.runs.sql.database import Data, with_tables
from agent_otel.runs.sql.engine import Engine, QueryError
from agent_otel.runs.sql.read_only import quoted

ROWS_SHOWN = 10

# What to call a row, the columns that say which one broke a rule, and what to sort them by.
_IDENTITY = {
    "spans": ("span", "name, span_id, turn_id", "started_at"),
    "turns": ("turn", "name, span_id, turn_id", "started_at"),
    "findings": ("finding", "message, span_ids, turn_id", "turn_id"),
    "events": ("event", "name, span_id, turn_id", "time"),
    "logs": ("log record", "name, time, span_id", "time"),
    "metrics": ("data point", "name, time", "time"),
    tables.CONTENT: ("captured value", "name, key, span_id", "time"),
}
# A run can truly have no findings or events. It takes turns or spans to know that.
_IMPLIED_BY = {"findings": "turns", "events": "spans"}
_BOUNDS = {
    "min": (operator.ge, "at least"),
    "max": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}
_TESTS = {"BETWEEN", "COMPARISON", "CONJUNCTION"}
_TEST_OPERATORS = ("COMPARE_", "OPERATOR_NOT", "OPERATOR_IS_")
_TEST_FUNCTIONS = {"contains", "list_contains", "regexp_matches", "starts_with", "~~", "!~~"}
_MOST = 4


class Verdict(msgspec.Struct, kw_only=True):
    file: str
    rule: str
    severity: str
    # A rule of severity "warn" that does not hold is "warned".
    status: Literal["passed", "failed", "warned", "skipped"]
    message: str
    # A measure's result, or the number of rows for which `expect` did not hold.
    value: float | None = None
    baseline: float | None = None
    # The first of the rows to blame.
    rows: list[dict[str, Any]] = []
    more_rows: bool = False


def judge(
    files: Sequence[RuleFile],
    current: Data,
    baseline: Data | None = None,
    *,
    skip_comparisons: bool = False,
    seconds: float = limits.SECONDS,
) -> list[Verdict]:
    """One verdict for each rule. A rule that cannot be run raises `QueryError`."""
    trials = [_Trial(file.name, rule) for file in files for rule in file.rules]
    compared = [trial for trial in trials if trial.rule.compares]

    def measure_baseline(engine: Engine) -> None:
        for trial in compared:
            trial.measure_baseline(engine)

    def decide(engine: Engine) -> list[Verdict]:
        return [trial.verdict(engine, skip_comparisons) for trial in trials]

    if baseline and compared:
        with_tables(baseline, _statements(compared), measure_baseline, seconds)
    return with_tables(current, _statements(trials), decide, seconds)


def _statements(trials: list[_Trial]) -> Iterator[str]:
    for rule in (trial.rule for trial in trials):
        if rule.measure is None:
            yield from (rule.table, rule.where, rule.expect or "")
        else:
            yield from (rule.measure, rule.evidence or "", *_tables_needed(rule.measure))
            yield "turns" if unobserved.counted_in_spans(rule.measure) else ""


def _tables_needed(measure: str) -> list[str]:
    return list(dict.fromkeys(_IMPLIED_BY.get(table, table) for table in tables.named_in(measure)))


class _Trial:
    def __init__(self, file: str, rule: Rule) -> None:
        self.file, self.rule = file, rule
        self._has_baseline = False
        self._baseline: float | None = None
        # The count that the latest measure lacked.
        self._unobserved: str | None = None

    def measure_baseline(self, engine: Engine) -> None:
        with self._named():
            self._has_baseline, self._baseline = True, self._measured(engine)

    def verdict(self, engine: Engine, skip_comparisons: bool) -> Verdict:
        with self._named():
            if self.rule.expect is not None:
                return self._expectation(self.rule.expect, engine)
            verdict = self._limits(self._measured(engine), skip_comparisons)
            if self.rule.evidence:
                # It runs even when nothing is wrong, so that a mistake in it shows on day one.
                blamed = engine.query(self.rule.evidence, ROWS_SHOWN)
                lacks_baseline = self.rule.compares and self._baseline is None
                if verdict.status in ("failed", "warned") and not lacks_baseline:
                    verdict.rows, verdict.more_rows = blamed.objects(), blamed.cut
            return verdict

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            raise QueryError(f'{self.file}: rule "{self.rule.name}": {error}') from None

    def _decided(self, holds: bool, message: str, value: float | None = None) -> Verdict:
        rule = self.rule
        return Verdict(
            file=self.file,
            rule=rule.name,
            severity=rule.severity,
            status="passed" if holds else "failed" if rule.severity == "block" else "warned",
            message=message,
            value=value,
            baseline=self._baseline,
        )

    def _no_data(self, cause: str, value: float | None = None) -> Verdict:
        allowed = self.rule.allow_empty
        return self._decided(allowed, f"no data{', as allowed' if allowed else ''}: {cause}", value)

    def _expectation(self, condition: str, engine: Engine) -> Verdict:
        rule = self.rule
        noun, identity, order = _IDENTITY[rule.table]
        # On lines of their own, so that a comment at the end of one hides nothing.
        expect, where = f"({condition}\n)", f"({rule.where}\n)"
        rows = f"FROM {rule.table} WHERE {where}"
        counts = unobserved.counts_in(expect + where) if rule.table == "turns" else []
        if counts and not rule.allow_empty and (verdict := self._blind(counts, where, engine)):
            return verdict
        try:
            types = engine.query(f"SELECT {expect}, {where} FROM {rule.table} LIMIT 0").types
            if wrong := [kind for kind in types if kind != "BOOLEAN"]:
                raise QueryError(f"`expect` and `where` must be true or false, not {wrong[0]}.")
            [[matched, false, unknown]] = engine.query(
                f"SELECT count(*), count(*) FILTER (NOT {expect}),"
                f" count(*) FILTER ({expect} IS NULL) {rows}"
            ).rows
        except QueryError as error:
            hint = " For a total, use `measure`." if "aggregate" in str(error).lower() else ""
            raise QueryError(f"{error}{hint}") from None
        if not matched:
            scope = "" if rule.where == "true" else f" where {_one_line(rule.where)}"
            return self._no_data(f"there is no {noun}{scope}")
        unknown *= not rule.allow_empty
        amount = counted(matched, noun)
        if not false + unknown:
            return self._decided(True, f"holds for {amount}", 0)
        causes = [f"false for {false:,}"] * bool(false) + [f"null for {unknown:,}"] * bool(unknown)
        message = f"{_one_line(condition)} is {' and '.join(causes)} of {amount}"
        verdict = self._decided(False, message, false + unknown)
        values = [
            value for value in operands(condition, engine) if value not in identity.split(", ")
        ]
        broken = f"NOT {expect}" if rule.allow_empty else f"{expect} IS NOT TRUE"
        blamed = engine.query(
            f"SELECT {', '.join([identity, *values])} {rows} AND {broken} ORDER BY {order}, 1, 2",
            ROWS_SHOWN,
        )
        blamed.columns = [*identity.split(", "), *values]
        verdict.rows, verdict.more_rows = blamed.objects(), blamed.cut
        return verdict

    def _blind(self, counts: list[str], where: str, engine: Engine) -> Verdict | None:
        """A verdict if one of `counts` was not observed in a turn that `where` may select."""
        _, identity, order = _IDENTITY["turns"]
        selected = f"{where} IS NOT FALSE" if unobserved.counts_in(where) else where
        rows = f"FROM turns WHERE {selected} AND {unobserved.condition(counts)}"
        [[blind, lacking]] = engine.query(
            f"SELECT count(*), list_distinct(flatten(list(not_observed))) {rows}"
        ).rows
        if not blind:
            return None
        named = ", ".join(count for count in counts if count in lacking)
        verdict = self._decided(False, f"not observed in {counted(blind, 'turn')}: {named}", blind)
        blamed = engine.query(f"SELECT {identity} {rows} ORDER BY {order}, 1, 2", ROWS_SHOWN)
        verdict.rows, verdict.more_rows = blamed.objects(), blamed.cut
        return verdict

    def _measured(self, engine: Engine) -> float | None:
        measure = self.rule.measure or ""
        result = engine.query(measure, 1)
        if len(result.columns) != 1 or result.cut:
            raise QueryError("`measure` must give one column and one row.")
        value = result.rows[0][0] if result.rows else None
        if value is not None and type(value) not in (int, float):
            raise QueryError(f"`measure` must give a number, not {result.types[0]}.")
        self._unobserved = None if self.rule.allow_empty else unobserved.read_by(measure, engine)
        if self._unobserved:
            return None
        # A count over nothing is zero, which would pass for a clean run.
        if found := " OR ".join(f"EXISTS (FROM {table})" for table in _tables_needed(measure)):
            return value if engine.query(f"SELECT {found}").rows[0][0] else None
        return value

    def _limits(self, value: float | None, skip_comparisons: bool) -> Verdict:
        rule, baseline = self.rule, self._baseline
        wanted = [
            (test, limit, f"{words} {_shown(limit)}")
            for key, (test, words) in _BOUNDS.items()
            if (limit := getattr(rule, key)) is not None
        ]
        if rule.compares and not self._has_baseline:
            if not skip_comparisons:
                return self._decided(False, "no baseline was given to compare with", value)
            if not wanted:
                skipped = self._decided(True, "it needs a baseline", value)
                return msgspec.structs.replace(skipped, status="skipped")
        if self._unobserved:
            return self._decided(False, f"not observed in at least one turn: {self._unobserved}")
        if value is None:
            return self._no_data("the measure is null, or its tables are empty")
        if baseline is not None:
            for key, sign, change in (
                ("max", 1, rule.max_increase),
                ("min", -1, rule.max_decrease),
            ):
                if change is not None:
                    test, words = _BOUNDS[key]
                    limit = baseline + sign * allowance(change, baseline)
                    step = change.strip() if isinstance(change, str) else _shown(change)
                    basis = f"baseline {_shown(baseline)} {'+' if sign > 0 else '-'} {step}"
                    wanted.append((test, limit, f"{words} {_shown(limit)} ({basis})"))
        # Sums of floats differ in their last digits with the order of the rows.
        missed = [
            words
            for test, limit, words in wanted
            if not test(limit if math.isclose(value, limit, rel_tol=1e-12) else value, limit)
        ]
        if missed:
            return self._decided(False, f"found {_shown(value)}, expected {missed[0]}", value)
        if self._has_baseline and baseline is None:
            return self._no_data("in the baseline, the measure is null or its tables empty", value)
        limits_met = " and ".join(words for *_, words in wanted)
        if rule.compares and not self._has_baseline:
            limits_met += "; the comparison was skipped"
        return self._decided(True, f"found {_shown(value)}, which is {limits_met}", value)


def _shown(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e6 else f"{value:.6g}"


def _one_line(sql: str) -> str:
    return " ".join(line.strip() for line in sql.strip().splitlines())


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
