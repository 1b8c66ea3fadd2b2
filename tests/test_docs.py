"""The manual's code runs, its links lead somewhere, and its reference matches the code."""

import re
import sys

import pytest

from agent_otel import agent_trace, conventions
from agent_otel.cli.main import COMMANDS
from support.processes import ROOT, run

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TEXT = {page: page.read_text("utf-8") for page in PAGES}
BLOCKS = [
    pytest.param(block["code"], id=f"{page.name}:{text.count(chr(10), 0, block.start()) + 2}")
    for page, text in TEXT.items()
    for block in re.finditer(r"(?m)^(?P<above>.*)\n```python\n(?P<code>(?s:.*?))^```", text)
    if "not run:" not in block["above"]
]


@pytest.mark.parametrize("code", BLOCKS)
def test_code_in_the_docs_runs(tmp_path, code):
    (tmp_path / "example.py").write_text(code, "utf-8")
    run([sys.executable, "example.py"], env={"AGENT_OTEL_STRICT": "1"}, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", TEXT[page])
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_name_that_the_code_has_and_no_other():
    written = {"agent_otel."}
    for constant, value in vars(conventions).items():
        if constant.isupper() and not constant.startswith(("ENV_", "SCOPE_")):
            values = value.values() if isinstance(value, dict) else [value]
            written.update(name for name in values if isinstance(name, str))
    quoted = re.findall(
        r"`([a-z_]+(?:\.[a-z0-9_]+)*\.?)(?:\{\w+\})?`", TEXT[ROOT / "docs/reference.md"]
    )

    assert written - set(quoted) == set()
    assert {name for name in quoted if name.startswith(("agent_otel.", "gen_ai."))} <= written


def test_the_manual_mentions_every_command_function_and_variable():
    manual = "".join(TEXT.values())
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("src/**/*.py"))
    wanted = [
        *(f"agent-otel {command}" for command in COMMANDS),
        *(f"{name}(" for name in agent_trace.__all__ if name.islower()),
        *re.findall(r"AGENT_OTEL_[A-Z_]*[A-Z]", source),
    ]
    assert {name for name in wanted if name not in manual} == set()
    assert all(f"docs/{page.name}" in TEXT[ROOT / "README.md"] for page in ROOT.glob("docs/*.md"))
