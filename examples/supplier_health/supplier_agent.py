"""An agent that reports on supplier health, and can be wrong without raising an error.

`report(FAULTY)`, `report(FIXED)` and `report(LUCKY)` each record one turn. No model is called:
`think` stands in for one, with made-up token counts and prices.
"""

from dataclasses import dataclass, replace

from suppliers import RULES, SUPPLIERS

from agent_otel import agent_trace

CONTEXT_BUDGET = 1000
UNHEALTHY = 0.2
MAX_PLANS = 5


@dataclass(frozen=True)
class Version:
    name: str
    query: dict  # The arguments that the agent passes to its query tool.
    required_rules_first: bool
    min_confidence: float  # Below this, an error's cause is "unknown".
    heeds_the_trace: bool  # Stop when a decision repeats, and downgrade an incomplete answer.
    guesses: tuple = ()  # Suppliers that the model names with no evidence.


FAULTY = Version("faulty", {}, False, min_confidence=0, heeds_the_trace=False)
FIXED = Version("fixed", {"min_calls": 1}, True, min_confidence=0.7, heeds_the_trace=True)
# The right answer from the wrong query.
LUCKY = replace(FIXED, name="lucky", query={}, heeds_the_trace=False, guesses=("willow",))
VERSIONS = {version.name: version for version in (FAULTY, FIXED, LUCKY)}


def report(version, prompt_id=None):
    """Return the names of the suppliers that need attention."""
    with agent_trace.interaction(
        prompt_id,
        agent="supplier_health",
        task="supplier_report",
        success_criteria=["covers every supplier", "names each unhealthy supplier"],
        risk="medium",
        config={"model": "stand-in", "prompt_version": version.name},
    ) as turn:
        missing_rules = assemble_context(version)
        think(1100, 60)
        rows, evidence = query_suppliers(**version.query)
        unhealthy = {row.name for row in rows if row.error_rate > UNHEALTHY}
        for supplier in SUPPLIERS:
            if supplier.auth_failures and not blame_the_client(supplier, version):
                unhealthy.add(supplier.name)
        complete = len(rows) == len(SUPPLIERS)
        plan(version, evidence, satisfied=complete or bool(version.guesses))
        think(1900, 240)

        if version.heeds_the_trace and (missing_rules or not complete):
            turn.outcome("partial", reason="incomplete_evidence")
        else:
            turn.outcome("completed")
        return sorted(unhealthy.union(version.guesses))


def assemble_context(version):
    """Fill the token budget with rules, and return the required ones that did not fit."""
    rules = sorted(RULES, key=lambda rule: version.required_rules_first and not rule.required)
    room = CONTEXT_BUDGET
    with agent_trace.context_assembly() as context:
        for rule in rules:
            facts = {"version": rule.version, "tokens": rule.tokens, "required": rule.required}
            if rule.tokens <= room:
                room -= rule.tokens
                context.include(rule.ref, **facts)
            else:
                context.drop(rule.ref, reason="token_budget", **facts)
    return context.missing


@agent_trace.tool(keep=["min_calls", "include_error_only"])
def query_suppliers(min_calls=20, include_error_only=False):
    """Return the matching suppliers, and this call's span as evidence for later decisions."""
    rows = [
        row
        for row in SUPPLIERS
        if row.calls >= min_calls and (row.error_rate > 0 or not include_error_only)
    ]
    tool = agent_trace.current()
    tool.result(rows, summary={"rows": len(rows), "truncated": False})
    # The wrapper works out the coverage. A model cannot know what a filter hid from it.
    tool.coverage(len(SUPPLIERS), len(rows), filters={"min_calls": min_calls})
    return rows, tool


def blame_the_client(supplier, version):
    """Decide whether a supplier's auth failures are our own fault, and so not worth reporting."""
    facts = {"supplier": supplier.name, "calls": supplier.calls, "errors": supplier.auth_failures}
    with agent_trace.step("classify_errors", attributes=facts) as step:
        think(600, 30)
        cause, confidence = "client", 0.62  # What the stand-in model answers.
        if confidence < version.min_confidence:
            cause = "unknown"
        action = "exclude" if cause == "client" else "escalate"
        step.fail("401", category="auth", attribution=cause, confidence=confidence, action=action)
    return cause == "client"


def plan(version, evidence, satisfied):
    """Let the model choose its next step. Unsatisfied, it looks at the same rows again."""
    for _ in range(MAX_PLANS):
        with agent_trace.decision("next_step", evidence=evidence) as decision:
            think(1500, 40)
            decision.choose("write_report" if satisfied else "recheck_rows")
        if satisfied or (version.heeds_the_trace and decision.repeats):
            return


def think(input_tokens, output_tokens):
    with agent_trace.model("stand-in", provider="example") as call:
        cost = (3 * input_tokens + 15 * output_tokens) / 1e6
        call.usage(input_tokens, output_tokens, cost_usd=cost)
