"""Imports point one way, and only at OpenTelemetry's public names."""

import ast

import pytest

from support.processes import ROOT

SOURCE = ROOT / "src" / "agent_otel"
LEAVES = {"conventions", "version", "privacy"}
MAY_IMPORT = {
    "conventions": set(),
    "version": set(),
    "privacy": LEAVES,
    "journal": LEAVES,
    "export": LEAVES | {"journal"},
    "record": LEAVES | {"journal", "export"},
    "runs": LEAVES | {"journal"},
    "agent_trace": LEAVES | {"record", "export"},
    "testing": LEAVES | {"record", "export", "journal"},
    "integrations": {"agent_trace", "configure", "conventions"},
}
FILES = sorted(SOURCE.rglob("*.py"))


def imports(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    files = [file for file in FILES if file.relative_to(SOURCE).parts[0] in (layer, f"{layer}.py")]
    used = {
        (path[1], file.name) for file in files for path in imports(file) if path[0] == "agent_otel"
    }

    assert files
    assert {pair for pair in used if pair[0] not in {layer, *MAY_IMPORT[layer]}} == set()


def test_no_private_opentelemetry_name_is_imported():
    paths = (path for file in FILES for path in imports(file) if path[0] == "opentelemetry")
    assert [path for path in paths if any(part.startswith("_") for part in path)] == []
