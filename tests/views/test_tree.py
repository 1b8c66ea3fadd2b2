import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from wcwidth import wcswidth as cell_len

from agent_otel.views.turn import tree_lines, turn_lines
from support.viewed import HOSTILE, deep_turn, span, turn_of, wide_turn


def test_a_tree_has_guides_times_bars_and_notes(tmp_path):
    turn = turn_of(
        tmp_path,
        [
            span(0, kind="agent", at=0, ms=1600),
            span(1, 0, "model", at=0, ms=400, input_tokens=1200, output_tokens=30),
            span(2, 0, at=400, ms=850, status="error", exit_code=127),
            span(3, 2, "step", at=800, ms=1),
            span(4, 0, at=1250, ms=350, exit_code=0, retry_of="2"),
        ],
    )

    assert tree_lines(turn) == [
        "agent s0     1.6 s ████████████████",
        "├ model s1  400 ms ████             1,200 in, 30 out",
        "├ tool s2   850 ms     ████████▌    exit 127",
        "│ └ step s3   1 ms         ▏",
        "└ tool s4   350 ms             ▐███ retry 1 · exit 0",
    ]


def test_a_source_with_no_times_gets_no_bar_and_no_zero(tmp_path):
    lines = turn_lines(turn_of(tmp_path, [span(0, kind="agent"), span(1, 0, exit_code=0)]))

    assert lines[3:5] == ["agent s0", "└ tool s1 exit 0"]
    assert "Time    this source has no times" in lines
    assert "Tokens  not reported" in lines


def test_wide_characters_keep_the_columns_in_line(tmp_path):
    names = ["plain", "读取文件", "ファイル", "e\u0301te\u0301"]
    calls = [span(name, 0, name=name, at=0, ms=100) for name in names]
    lines = tree_lines(turn_of(tmp_path, [span(0, kind="agent", at=0, ms=100), *calls]))

    assert len(lines) == 5
    assert len({cell_len(line[: line.index("█")]) for line in lines}) == 1


def test_a_long_name_is_given_a_line_and_not_cut(tmp_path):
    name = "mcp__the_ticket_system__look_up_a_ticket_by_its_number"
    lines = tree_lines(
        turn_of(tmp_path, [span(0, kind="agent", at=0), span(1, 0, name=name, at=0)])
    )

    assert lines[1] == f"└ tool {name}"
    assert lines[2].index("1 ms") == lines[0].index("1 ms")


def test_folding_keeps_the_failure_and_both_ends_and_accounts_for_the_rest(tmp_path):
    lines = tree_lines(turn_of(tmp_path, wide_turn(3000, failing={1234})), limit=30)

    shown = re.findall(r" s(\d+) ", "\n".join(lines))
    folded = sum(int(n.replace(",", "")) for n in re.findall(r"… ([\d,]+) span", "\n".join(lines)))
    assert 20 < len(lines) <= 30
    assert {"0", "1", "1234", "3000"} <= set(shown)
    assert len(shown) + folded == 3001
    assert lines[-1] == f"{folded:,} of 3,001 spans are folded."


def test_a_fold_says_how_many_failures_it_hides(tmp_path):
    lines = tree_lines(turn_of(tmp_path, wide_turn(500, failing=range(501))), limit=12)

    assert any(re.search(r"… (\d+) spans \(\1 tool, \1 error\)", line) for line in lines)


def test_housekeeping_is_folded_only_where_it_buries_calls(tmp_path):
    chores = [span(n, n - 1, "other") for n in range(1, 30)]
    top = span(0, kind="agent")

    assert len(tree_lines(turn_of(tmp_path, [top, *chores]), limit=100)) == 30
    assert tree_lines(turn_of(tmp_path, [top, *chores, span("x", 29)]), limit=100) == [
        "agent s0",
        "└ tool sx",
        "29 of 31 spans are folded as housekeeping.",
    ]


@pytest.mark.parametrize("limit", [40, None])
def test_a_very_deep_tree_keeps_its_width_and_its_leaf(tmp_path, limit):
    lines = tree_lines(turn_of(tmp_path, deep_turn(5000)), limit=limit)

    assert max(map(cell_len, lines)) <= 80
    assert any("step s4999" in line for line in lines)
    assert limit or lines[-1].startswith("4999:")


NAMES = st.sampled_from(["a", "读取" * 40, HOSTILE, "x" * 300, " ", "a b " * 40, "👩‍💻" * 30])
KINDS = st.sampled_from(["tool", "model", "other", "agent", HOSTILE])
SPANS = st.tuples(st.integers(0, 3), KINDS, NAMES, st.none() | st.integers(0, 10**9), st.booleans())


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(SPANS, min_size=1, max_size=40), st.integers(40, 200), st.integers(1, 60))
def test_any_tree_fits_its_width_and_limit_and_is_printable(tmp_path, shapes, width, limit):
    spans = [
        span(
            n,
            max(0, n - 1 - back) if n else None,
            kind,
            f"n{name}",
            at,
            ms=at or 0,
            status="error" if failed else "ok",
            **{"error.type": name, "input_tokens": 10**12},
        )
        for n, (back, kind, name, at, failed) in enumerate(shapes)
    ]
    turn = turn_of(tmp_path, spans)

    assert 1 <= len(tree_lines(turn, width=width, limit=limit)) <= limit
    for line in turn_lines(turn, width=width, limit=limit):
        assert cell_len(line) <= width
        assert not re.search("[\x00-\x1f\x7f-\x9f\u202e]", line)
