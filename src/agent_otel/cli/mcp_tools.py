"""What each MCP tool answers. The docstrings are what the model reads.

Answers are plain text, sized for a model's context, and say so when they were cut.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from agent_otel.cli import sources as inputs
from agent_otel.cli import tabular
from agent_otel.notices import SourceError, counted
from agent_otel.privacy.policy import NO_CONTENT
from agent_otel.runs import reading
from agent_otel.runs.audit import audit_of
from agent_otel.runs.facts import facts_of
from agent_otel.runs.findings import findings_of
from agent_otel.runs.index.selection import Selection, select
from agent_otel.runs.rules import file as rule_file
from agent_otel.runs.rules.judge import judge
from agent_otel.runs.spans import Run
from agent_otel.runs.sql import comparison, tables
from agent_otel.runs.sql.database import Data, with_tables
from agent_otel.runs.times import iso
from agent_otel.views import verdicts
from agent_otel.views.text import safe
from agent_otel.views.turn import turn_lines

# About 4,000 tokens.
ANSWER_CHARACTERS = 12_000
_VALUE_CHARACTERS = 600
_MOST_ROWS = 500
_FINDINGS_SHOWN = 15
_NOTICES_SHOWN = 3


class Tools:
    def __init__(self, sources: Sequence[str], everywhere: bool) -> None:
        self._everywhere = everywhere
        self._paths, self._ids = _split(sources)

    def all(self) -> list[Callable[..., str]]:
        reading_tools = [self.list_turns, self.show_turn, self.audit]
        return [*reading_tools, self.schema, self.query, self.compare, self.check]

    def list_turns(self, source: str = "", limit: int = 20) -> str:
        """List the latest turns, newest first: id, outcome, duration, steps, cost, findings."""
        limit = min(max(limit, 1), _MOST_ROWS)
        run = self._read(source, last=limit + 1)
        lines = []
        for turn in run.turns[::-1][:limit]:
            facts = facts_of(turn)
            row = {
                "id": facts.id,
                "started_at": facts.start and iso(facts.start),
                "name": facts.name,
                "task": facts.task,
                "outcome": facts.outcome,
                "failed": facts.failed or None,
                "state": None if facts.state == "ended" else facts.state,
                "duration_ms": facts.duration_ms,
                "steps": facts.steps,
                "cost_usd": facts.usage.cost_usd,
                "estimated_cost_usd": facts.estimated_cost_usd,
                "not_observed": facts.unseen or None,
                "findings": sorted({finding.code for finding in findings_of(turn)}) or None,
            }
            lines.append(_json({key: value for key, value in row.items() if value is not None}))
        if len(run.turns) > limit:
            lines.append(f"[cut: there are more turns than these {limit}; raise `limit`]")
        return _sized(lines or ["No turns are recorded."], run.notices, "lower `limit`")

    def show_turn(self, source: str = "", max_spans: int = 60) -> str:
        """Show one turn as a tree of spans with times, then its totals and findings.
        Give a turn's id as `source`; by default it is the latest turn."""
        run = self._read(source, last=2 if source else 1)
        if not run.turns:
            return "No turns are recorded."
        if len(run.turns) > 1:
            run.notices.append("this is the latest of several turns; list_turns has their ids.")
        lines = turn_lines(run.turns[-1], width=110, limit=min(max(max_spans, 5), _MOST_ROWS))
        return _sized(lines, run.notices, "lower `max_spans`, or query the spans table")

    def audit(self, source: str = "") -> str:
        """The totals of a run (calls, failures, exit codes, tokens, cost, time) and its findings,
        each with span ids. Null means that the source does not show it."""
        notices: list[str] = []
        whole = audit_of(self._source(source, notices))
        audit, findings = whole.as_json(), whole.findings
        del audit["findings"]
        lines = [f"{key}: {_clipped(value)}" for key, value in audit.items()]
        lines.append(f"findings: {_json(whole.finding_counts)}")
        if len(findings) > _FINDINGS_SHOWN:
            lines.append(f"[cut: only the latest {_FINDINGS_SHOWN}; query the findings table]")
        lines += [
            _clipped([finding.code, finding.message, finding.turn, finding.span_ids])
            for finding in findings[-_FINDINGS_SHOWN:]
        ]
        return _sized(lines, notices, "give one turn's id as `source`")

    def schema(self) -> str:
        """The tables and columns that `query` and `check` can use."""
        return tabular.schema_text()

    def query(self, sql: str, source: str = "", limit: int = 50) -> str:
        """Run one DuckDB SELECT over the tables spans (name, kind, status, duration_ms, turn_id,
        tool_name, model, input_tokens, attributes, ...), turns (turn_id, outcome, steps, cost_usd,
        started_at, ...), findings, events, logs and metrics; `schema` has every column. Read an
        attribute with attr(attributes, 'http.route') or attr_num(...). The answer is the column
        names and then each row, as JSON arrays."""
        limit = min(max(limit, 1), _MOST_ROWS)
        notices: list[str] = []
        data = self._data(source, notices)
        result = with_tables(data, [sql], lambda engine: engine.query(sql, limit))
        lines = [_json(result.columns)]
        lines += ["[" + ",".join(map(_clipped, row)) + "]" for row in result.rows]
        more = "[cut: there are more rows than these {}; aggregate, filter or raise `limit`]"
        lines.append(more.format(limit) if result.cut else f"({counted(len(result.rows), 'row')})")
        if tables.CONTENT in tables.named_in(sql):
            notices.append("captured content is never given to a model, so `content` is empty.")
        return _sized(lines, notices, "select fewer rows or columns")

    def compare(self, before: str, after: str) -> str:
        """Compare two runs, each a turn's or session's id, a file or a folder: outcomes, time,
        steps, tokens, cost and findings per turn, and the spans whose time changed most."""
        notices: list[str] = []
        changes = comparison.compare(self._data(before, notices), self._data(after, notices))
        lines = [line for result in changes for line in (*tabular.as_table(result, 80), "")]
        if changes[-1].cut:
            lines.append("[cut: only the spans whose time changed most; query for the others]")
        return _sized(lines, notices, "use `query`")

    def check(self, rules: str, source: str = "", baseline: str = "") -> str:
        """Check a run against rules. `rules` is the path of a TOML file or folder, or TOML itself:
        [[rule]] tables with `name` and either `expect` (a condition on each row of `table`, by
        default spans, that matches `where`) or `measure` (a SELECT of one number) with `min`,
        `max`, or `max_increase` / `max_decrease` against `baseline`. No data fails a rule."""
        if "[[" in rules or "\n" in rules:
            files = [rule_file.parse(rules, "rules")]
        else:
            files = rule_file.load(_plain_path(rules))
        notices: list[str] = []
        earlier = self._data(baseline, notices) if baseline else None
        found = judge(files, self._data(source, notices), earlier)
        head = f"{'BLOCKED' if verdicts.blocks(found) else 'OK'}: {verdicts.summary(found)}"
        found.sort(key=lambda verdict: (verdict.status != "failed", verdict.status != "warned"))
        return _sized([head, *verdicts.lines(found)], notices, "check fewer rules")

    @staticmethod
    def error_text(error: SourceError) -> str:
        return safe(error, _VALUE_CHARACTERS * 2)

    def _named(self, source: str) -> tuple[list[str], bool]:
        """An id is looked for in the server's own sources, and a path stands alone."""
        paths, ids = _split([source] if source else [])
        return (paths, False) if paths else ([*self._paths, *(ids or self._ids)], self._everywhere)

    def _source(self, source: str, notices: list[str]) -> Selection:
        found = inputs.with_content(select(*self._named(source)), NO_CONTENT)
        return found._replace(notify=notices.append)

    def _read(self, source: str, *, last: int) -> Run:
        return self._source(source, []).run(last=last)

    def _data(self, source: str, notices: list[str]) -> Data:
        return Data(self._source(source, notices), content=False)


def _split(sources: Sequence[str]) -> tuple[list[str], list[str]]:
    found = select(sources)
    return list(map(_plain_path, found.paths)), list(found.ids)


def _plain_path(path: str) -> str:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    if path == reading.STDIN or is_special or "\0" in path:
        raise SourceError(f"{path}: give a file or a folder. Stdin carries the protocol.")
    return path


def _json(value: Any) -> str:
    plain = msgspec.to_builtins(dict(value) if isinstance(value, Counter) else value)
    return safe(json.dumps(plain, ensure_ascii=False, separators=(",", ":")))


def _clipped(value: Any) -> str:
    text = _json(value)
    over = len(text) - _VALUE_CHARACTERS
    return (
        text if over <= 0 else _json(f"{text[:_VALUE_CHARACTERS]}[cut: {over:,} more characters]")
    )


def _sized(lines: Iterable[str], notices: list[str], remedy: str) -> str:
    noted = [f"note: {safe(n, _VALUE_CHARACTERS)}" for n in notices[:_NOTICES_SHOWN]]
    if len(notices) > _NOTICES_SHOWN:
        noted.append(f"[cut: {len(notices) - _NOTICES_SHOWN:,} more notes]")
    text = "\n".join([*noted, *lines]).rstrip()
    if len(text) <= ANSWER_CHARACTERS:
        return text
    kept = text[: ANSWER_CHARACTERS - 200]
    kept = kept.rpartition("\n")[0] or kept
    left_out = counted(text.count("\n") - kept.count("\n"), "more line")
    return f"{kept}\n[cut: the answer is too long, with {left_out}; {remedy}]"
