import sys

import pytest

from agent_otel import conventions as names
from support.journals import journal_spans, journal_text
from support.processes import ROOT, cli, run
from support.wrapped import audit

CAUSES = {
    "coverage_risk_not_downgraded",
    "required_context_missing",
    "forced_attribution",
    "repeated_decision",
}


def report(version):
    return run([sys.executable, ROOT / "examples" / "supplier_health", version]).stdout


@pytest.mark.parametrize(
    ("version", "answer", "causes"),
    [
        ("faulty", "cedar", CAUSES),
        ("fixed", "cedar, willow, yew", set()),
        ("lucky", "cedar, willow, yew", {"coverage_risk_not_downgraded"}),
    ],
)
def test_each_version_completes_and_only_its_trace_tells_them_apart(version, answer, causes):
    assert report(version) == f"Needs attention: {answer}\n"
    facts = audit()
    assert facts["outcomes"] == {"completed": 1}
    assert {finding["code"] for finding in facts["findings"]} & CAUSES == causes


def test_show_makes_the_three_causes_and_the_loop_plain_with_content_off(journal):
    report("faulty")
    shown = " ".join(cli("show").stdout.split())

    for cause in ("min_calls=20", "12 of 14", "rule:low_volume_suppliers", "token_budget", "0.62"):
        assert cause in shown
    repeats = [span.attributes.get(names.DECISION_REPEATS) for span in journal_spans(journal)]
    assert [count for count in repeats if count is not None] == [0, 1, 2, 3, 4]
    assert "5 times" in shown
    assert "willow" not in journal_text(journal)
