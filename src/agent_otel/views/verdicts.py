"""Verdicts as text, JUnit XML and Markdown. Names from a trace or a rule file stay text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agent_otel.runs.rules.judge import Verdict
from agent_otel.views.text import cell, safe

_LABELS = {"passed": "PASS", "failed": "FAIL", "warned": "WARN", "skipped": "SKIP"}
_IDS = {"span_id": "span", "span_ids": "spans", "turn_id": "turn"}
_LONGEST_VALUE = 200


def blocks(verdicts: Sequence[Verdict]) -> bool:
    return any(verdict.status == "failed" for verdict in verdicts)


def summary(verdicts: Sequence[Verdict]) -> str:
    counts: Counter[str] = Counter(verdict.status for verdict in verdicts)
    return ", ".join(f"{counts[status]} {status}" for status in _LABELS if status in counts)


def as_text(verdicts: Sequence[Verdict]) -> str:
    return "\n".join([*lines(verdicts), "", summary(verdicts)])


def lines(verdicts: Sequence[Verdict]) -> Iterator[str]:
    several = len({verdict.file for verdict in verdicts}) > 1
    file = None
    for verdict in verdicts:
        if several and verdict.file != file:
            yield safe(file := verdict.file)
        yield f"{_LABELS[verdict.status]}  {safe(verdict.rule)}"
        yield from (f"      {line}" for line in _details(verdict))


def as_junit(verdicts: Sequence[Verdict]) -> str:
    """A warning is a test that passes, with its details as output."""
    from xml.etree import ElementTree

    counts = Counter(verdict.status for verdict in verdicts)
    totals = {"tests": len(verdicts), "failures": counts["failed"], "skipped": counts["skipped"]}
    fields = {"name": "agent-otel", "errors": "0", **{k: str(n) for k, n in totals.items()}}
    root = ElementTree.Element("testsuites", fields)
    suite = ElementTree.SubElement(root, "testsuite", fields)
    tags = {"failed": "failure", "skipped": "skipped"}
    for verdict in verdicts:
        names = {"classname": safe(verdict.file), "name": safe(verdict.rule)}
        test = ElementTree.SubElement(suite, "testcase", names)
        details = _details(verdict)
        if verdict.status in tags:
            inner = ElementTree.SubElement(test, tags[verdict.status], message=details[0])
        else:
            inner = ElementTree.SubElement(test, "system-out")
        inner.text = "warning: " * (verdict.status == "warned") + "\n".join(details)
    ElementTree.indent(root)
    document = ElementTree.tostring(root, "unicode")
    # `safe` has taken out every other character that XML forbids.
    document = re.sub("[\ufffe\uffff]", "\ufffd", document)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + document


def as_markdown(verdicts: Sequence[Verdict]) -> str:
    """All of the users' text is in code spans, where no link, image or mention comes alive."""
    items = [f"### agent-otel check: {summary(verdicts)}", ""]
    for verdict in verdicts:
        items.append(f"- **{_LABELS[verdict.status]}** {_code(safe(verdict.rule))}")
        items += [f"  - {_code(line.strip())}" for line in _details(verdict)]
    return "\n".join(items)


def _details(verdict: Verdict) -> list[str]:
    rows = [f"  {_row(row)}" for row in verdict.rows] + ["  and more"] * verdict.more_rows
    return [safe(line) for line in (verdict.message, *rows)]


def _row(row: dict[str, Any]) -> str:
    """As in `execute_tool bash: duration_ms = 2400 (span 5f3a..., turn 9c1e...)`."""
    said = {key: safe(cell(value), _LONGEST_VALUE) for key, value in row.items()}
    title = said.pop("name", None) or said.pop("message", "")
    ids = [
        f"{word} {safe(_joined(row[key]), _LONGEST_VALUE)}"
        for key, word in _IDS.items()
        if said.pop(key, None) and row[key]
    ]
    values = ", ".join(f"{key} = {value}" for key, value in said.items())
    return ": ".join(filter(None, (title, values))) + (f" ({', '.join(ids)})" if ids else "")


def _joined(value: Any) -> str:
    return " ".join(map(cell, value)) if isinstance(value, list) else cell(value)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
