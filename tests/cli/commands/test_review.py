import pytest

from support.journals import journal_text
from support.processes import cli, run, script
from support.wrapped import query


@pytest.fixture(autouse=True)
def turns(journal, tmp_path):
    source = """
        for prompt_id in ("task-1", "task-10", "other"):
            with agent_trace.interaction(prompt_id) as turn:
                turn.outcome("completed")
    """
    run(script(tmp_path, source))


def test_the_latest_review_stands_beside_the_reported_outcome():
    cli("review", "oth", "partial")
    done = cli("review", "OTH", "Failed", "--reason", "missed two suppliers")
    cli("review", "task-1", "needs_review")

    assert done.stdout == "other: reported completed, reviewed as failed.\n"
    rows = query("SELECT prompt_id, outcome, reviewed_outcome, review_reason FROM turns ORDER BY 1")
    assert [tuple(row.values()) for row in rows] == [
        ("other", "completed", "failed", "missed two suppliers"),
        ("task-1", "completed", "needs_review", None),
        ("task-10", "completed", None, None),
    ]


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["nope", "failed"], {}, "nope: no turn"),
        (["", "failed"], {}, "empty"),
        (["task", "failed"], {}, "2 prompts match (task-1, task-10)"),
        (["other", "wrong"], {}, "needs_review"),
        (["other", "failed"], {"OTEL_SDK_DISABLED": "true"}, "OTEL_SDK_DISABLED"),
    ],
)
def test_a_review_that_cannot_be_placed_is_refused_with_its_cause(journal, arguments, env, cause):
    assert cause in cli("review", *arguments, env=env, expect=2).stderr
    assert "agent_otel.review" not in journal_text(journal)
