"""One small run, written in each format, gives the same facts. Each format has such a file."""

import json

import pytest

from agent_otel.runs.formats import registry
from agent_otel.runs.formats.base import Format
from agent_otel.runs.reading import read
from support.processes import ROOT
from support.spans import audited, write_lines

FILES = sorted((ROOT / "tests" / "fixtures" / "formats").iterdir())


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_each_format_gives_the_same_facts_and_no_content(file):
    found = audited(file)
    used = [found["usage"][f"{way}_tokens"] for way in ("input", "cache_read", "output")]

    assert used == [100, 40, 7]
    assert (found["turns"], found["tool_calls"], found["failed_tool_calls"]) == (1, 1, 1)
    assert (found["exit_codes"], found["errors"]) == ([127], {"command_not_found": 1})
    assert found == audited(file, detail=True)
    assert read([file]).notices == []
    assert "PRIVATE" not in repr(read([file]))


def test_every_format_has_a_file():
    firsts = (json.loads(file.read_text("utf-8").partition("\n")[0]) for file in FILES)
    found = {registry.format_of(value).title for value in firsts}
    assert found == {each.title for each in registry.FORMATS if each.read}


def test_the_format_in_the_architecture_page_needs_only_its_line(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    module = {}
    exec(page.partition("```python\n")[2].partition("```")[0], module)
    assert isinstance(module["FORMAT"], Format)
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, module["FORMAT"]))
    lines = [{"acme_run": "r1", "tool": "grep", "ok": ok} for ok in (True, False)]

    found = audited(write_lines(tmp_path / "acme.jsonl", lines))
    assert (found["sources"], found["tool_calls"], found["failed_tool_calls"]) == (["acme"], 2, 1)
