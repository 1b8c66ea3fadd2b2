"""Retention keeps what matters, thins the rest, and leaves no orphan."""

from collections import Counter

from support.delivery import assert_whole, harness, orphans, reported
from support.processes import cli, run

THIN_ALL = {"AGENT_OTEL_RETAIN": "0"}
SIMULATION = """
    import random
    chance = random.Random(7)
    reasons = ["failed", "partial", "needs_review", "raised", "risk", "tool", "coverage"]
    costs, special = {}, []
    for number in range(10_000):
        prompt, reason = f"p{number}", chance.choice(reasons) if chance.random() < 0.05 else None
        costs[prompt] = chance.lognormvariate(-3, 1)
        special += [prompt] if reason else []
        try:
            with agent_trace.interaction(prompt, risk="high" if reason == "risk" else None) as turn:
                with agent_trace.model("m") as call:
                    call.usage(cost_usd=costs[prompt])
                with agent_trace.tool("query") as tool, agent_trace.execution() as process:
                    process.exited(int(reason == "tool"))
                    tool.coverage(risk=reason == "coverage")
                if reason == "raised":
                    raise KeyError
                turn.outcome(reason if reason in reasons[:3] else "completed")
        except KeyError:
            pass
    costliest = sorted(costs, key=costs.get)[-100:]
    report(flushed=agent_trace.flush(200), must=special + costliest)
    """


def names(spans):
    return sorted(span["name"] for span in spans)


def test_ten_thousand_turns(tmp_path, collector):
    facts = reported(harness(tmp_path, SIMULATION), {**collector.env(), "AGENT_OTEL_RETAIN": "10%"})
    sizes = Counter(span["attributes"]["prompt.id"] for span in collector.spans)
    must = set(facts["must"])

    assert (len(sizes), set(sizes.values())) == (10_000, {1, 4})
    assert [prompt for prompt in must if sizes[prompt] != 4] == []
    others = [size == 4 for prompt, size in sizes.items() if prompt not in must]
    assert 0.08 < sum(others) / len(others) < 0.13
    assert_whole(collector.spans, facts["sent"])
    assert (facts["flushed"], facts["waiting"], facts["withheld"]) == (
        True,
        0,
        40_000 - facts["sent"],
    )


def test_a_span_whose_context_left_goes_with_its_ancestors(tmp_path, collector):
    child = harness(tmp_path, "turn(1, 'child')", "child.py")
    source = f"""
        with agent_trace.interaction():
            steps(3)
            with agent_trace.tool("bash"), agent_trace.execution():
                subprocess.run({child!r})
        """
    run(harness(tmp_path, source), {**collector.env(), **THIN_ALL})
    assert names(collector.spans) == [
        "execute_tool bash",
        "execution",
        "interaction",
        "interaction",
        "step child-0",
    ]
    assert not orphans(collector.spans)


def test_a_span_that_a_standard_propagator_carried_away_goes_too(tmp_path, collector):
    source = """
        from opentelemetry import propagate
        headers = {}
        with agent_trace.interaction():
            steps(3)
            with agent_trace.model("m"):
                propagate.inject({})
            with agent_trace.tool("remote"):
                propagate.inject(headers)
        agent_trace.step("server", parent=headers).start().end()
        """
    run(harness(tmp_path, source), {**collector.env(), **THIN_ALL})
    assert names(collector.spans) == ["execute_tool remote", "interaction", "step server"]
    assert not orphans(collector.spans)


def test_a_verdict_waits_for_spans_that_outlast_the_turn(tmp_path, collector):
    source = """
        with agent_trace.interaction():
            with agent_trace.step("launch"):
                tool = agent_trace.tool("background").start()
        agent_trace.flush()
        tool.fail("timeout")
        tool.end()
        """
    run(harness(tmp_path, source), {**collector.env(), **THIN_ALL})
    assert_whole(collector.spans, 3)


def test_a_span_that_starts_after_its_turn_was_thinned_is_no_orphan(tmp_path, collector):
    source = """
        with agent_trace.interaction(), agent_trace.step("launch") as launch:
            pass
        agent_trace.step("quiet", parent=launch).start().end()
        with agent_trace.tool("late", parent=launch) as tool:
            steps(1)
            tool.fail("timeout")
        """
    run(harness(tmp_path, source), {**collector.env(), **THIN_ALL})
    assert names(collector.spans) == ["execute_tool late", "interaction", "step work-0"]
    assert not orphans(collector.spans)


def test_a_killed_turn_is_kept_by_whoever_ships_it(tmp_path, collector):
    source = """
        turn(5)
        with agent_trace.interaction():
            steps(5)
            agent_trace.flush()
            os._exit(0)
        """
    run(harness(tmp_path, source), {**collector.env(), **THIN_ALL})
    assert len(collector.spans) == 1
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 7)


def test_processes_of_one_turn_each_learn_what_is_costly(tmp_path, collector):
    source = """
        with agent_trace.interaction(), agent_trace.model(sys.argv[1]) as call:
            call.usage(input_tokens=int(sys.argv[1]))
        """
    for tokens in (100, 100, 90, 9000, 100):
        run([*harness(tmp_path, source), tokens], {**collector.env(), **THIN_ALL})
    assert [name for name in names(collector.spans) if name != "interaction"] == ["chat 9000"]
