"""Drafts an evaluation case from a turn: what was asked, and rules against what went wrong.

A case is meant for version control, so it holds no captured content and all its text is scrubbed.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from agent_otel import conventions as names
from agent_otel.privacy import classify
from agent_otel.privacy.cleaner import ATTRIBUTE_LENGTH, Cleaner
from agent_otel.runs.facts import Facts, facts_of
from agent_otel.runs.findings import KINDS, Finding, findings_of
from agent_otel.runs.rules.file import Case
from agent_otel.runs.spans import Turn
from agent_otel.runs.sql.read_only import quoted

# A review that gives one of these says what went wrong, not what should have happened.
_NEVER_WANTED = ("failed", "cancelled", "suspended")
_REASONS_SHOWN = 3
_NOT_PRINTABLE = re.compile("[^ -~]")


class DraftedRule(msgspec.Struct):
    # What the turn did, for a comment.
    reasons: list[str]
    fields: dict[str, str]


class Draft(msgspec.Struct):
    case: Case
    rules: list[DraftedRule]
    # False if nothing is known to be wrong with the turn, so that it passes its own case.
    fails: bool


def draft(turn: Turn, expected: str | None = None) -> Draft:
    facts, findings = facts_of(turn), findings_of(turn)
    reviewed = facts.reviewed_outcome
    stated = expected or (reviewed if reviewed not in _NEVER_WANTED else None)
    case = Case(
        id=_scrubbed(turn.id),
        task=facts.task and _scrubbed(facts.task),
        criteria=list(map(_scrubbed, facts.success_criteria)),
        risk=facts.risk and _scrubbed(facts.risk),
        expected_outcome=_scrubbed(stated or "completed"),
    )
    # With the task named, a folder of cases can be checked against one run of them all.
    scope = [f"task = {quoted(case.task)}"] if case.task and case.task == facts.task else []
    outcome = _outcome_rule(facts, case, scope, must_be_stated=bool(stated or facts.outcome))
    codes = list(dict.fromkeys(finding.code for finding in findings))
    has_worse = bool(outcome.reasons or not all(KINDS[code].mild for code in codes))
    rules = [outcome, *_filter_rules(findings, scope)]
    for code in codes:
        rule = _rule(
            [finding.message for finding in findings if finding.code == code],
            KINDS[code].title,
            scope,
            f"NOT list_contains(findings, {quoted(code)})",
        )
        if has_worse and KINDS[code].mild:
            rule.fields["severity"] = "warn"
        rules.append(rule)
    return Draft(case, rules, fails=bool(outcome.reasons or codes))


def as_json(drafted: Draft) -> dict[str, Any]:
    case = msgspec.structs.asdict(drafted.case)
    del case["path"]
    return {**case, "rules": [rule.fields for rule in drafted.rules]}


def as_toml(drafted: Draft) -> str:
    fields = as_json(drafted)
    del fields["rules"]
    lines = ["# Drafted from a recorded turn. Edit the rules to say what a good turn does."]
    lines += ["", "[case]", *_pairs(fields)]
    for rule in drafted.rules:
        reasons = (f"# Seen: {_printable(_scrubbed(reason))}" for reason in rule.reasons)
        lines += ["", *reasons, "[[rule]]", *_pairs(rule.fields)]
    return "\n".join(lines)


def _rule(reasons: list[str], name: str, where: list[str], expect: str, **more: str) -> DraftedRule:
    scope = {"where": " AND ".join(where)} if where else {}
    fields = {"name": name, **more, **scope, "expect": expect}
    return DraftedRule(list(dict.fromkeys(reasons))[:_REASONS_SHOWN], fields)


def _outcome_rule(facts: Facts, case: Case, scope: list[str], must_be_stated: bool) -> DraftedRule:
    wanted = case.expected_outcome or ""
    tests, reasons = [], []
    if must_be_stated:
        tests.append(f"outcome = {quoted(wanted)}")
        if facts.outcome != wanted:
            reasons.append(f"the outcome was {facts.outcome or 'not stated'}")
    else:
        # The harness may state none when all is well, and one that crashes never does.
        tests.append(f"coalesce(outcome = {quoted(wanted)}, state = 'ended')")
        if facts.state != "ended":
            reasons.append(f"the turn was {facts.state}")
    if wanted != "failed":
        tests.append("NOT failed")
        if facts.failed:
            reasons.append("the turn failed")
    if facts.reviewed_outcome not in (None, wanted):
        tests.append(f"coalesce(reviewed_outcome = {quoted(wanted)}, true)")
        reasons.append(f"it was reviewed as {facts.reviewed_outcome}")
    return _rule(reasons, f"the outcome is {wanted}", scope, " AND ".join(tests), table="turns")


def _filter_rules(findings: list[Finding], scope: list[str]) -> Iterator[DraftedRule]:
    """The filters that hid part of the data are wrong even when the answer comes out right."""
    seen = set()
    for finding in findings:
        if finding.code != "coverage_risk_not_downgraded" or finding.detail["kind"] != "tool":
            continue
        tool, arguments = finding.detail["name"], finding.detail["arguments"]
        tests, words = [], []
        for key, value in finding.detail["filters"].items():
            if _scrubbed(f"{key}={value}") == f"{key}={value}":
                kept = key in arguments and arguments[key] == value
                path = key if kept else names.COVERAGE_FILTER_PREFIX + key
                tests.append(_differs("arguments" if kept else "attributes", path, value))
                words.append(f"{key}={value}")
        name = f"{tool} is not called with {', '.join(words)}"
        if tests and name not in seen:
            seen.add(name)
            where = [*scope, f"tool_name = {quoted(tool)}"]
            yield _rule([finding.message], name, where, " OR ".join(tests))


def _differs(column: str, key: str, value: Any) -> str:
    if type(value) in (int, float):
        return f"attr_num({column}, {quoted(key)}) IS DISTINCT FROM {value}"
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return f"attr({column}, {quoted(key)}) IS DISTINCT FROM {quoted(text)}"


def _scrubbed(text: str) -> str:
    return Cleaner().text(classify.without_addresses(text), ATTRIBUTE_LENGTH)


def _pairs(fields: dict[str, Any]) -> Iterator[str]:
    # JSON's strings and arrays are TOML's too, but for the escapes of `_printable`.
    for key, value in fields.items():
        if value is not None:
            yield f"{key} = {_printable(json.dumps(value, ensure_ascii=False))}"


def _printable(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return match[0] if match[0].isprintable() else f"\\U{ord(match[0]):08X}"

    return _NOT_PRINTABLE.sub(escaped, text)
