import re

import pytest

from agent_otel.runs.rules import file as rule_file
from agent_otel.runs.sql.tables import TABLES
from support.processes import ROOT
from support.querying import rows, statuses, supplier_run

QUERY, GATES = ((ROOT / "docs" / name).read_text("utf-8") for name in ("query.md", "gates.md"))


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page)


def test_every_column_and_rule_key_is_named():
    columns = {column.name for table in TABLES.values() for column in table.columns}
    assert [name for name in (*TABLES, *columns) if f"`{name}`" not in QUERY] == []
    assert [key for key in rule_file.Rule.__struct_fields__ if f"`{key}`" not in GATES] == []


def test_each_example_query_finds_rows(journal):
    supplier_run(journal, "faulty")
    [examples] = blocks(QUERY, "sql")
    assert all(rows(sql) for sql in examples.split("\n\n"))


@pytest.mark.parametrize("rules", blocks(GATES, "toml"), ids=["arguments", "budgets", "case"])
def test_each_example_rule_passes_on_the_fixed_agent(journal, tmp_path, rules):
    supplier_run(journal, "fixed")
    (tmp_path / "rules.toml").write_text(rules, "utf-8")
    assert "passed" in statuses(tmp_path / "rules.toml", "--baseline", journal, expect=0).values()
