"""Imports point one way, folders stay small, and what is imported or handed out is declared."""

import ast
import graphlib
import importlib.metadata
import re
import sys
import typing

import msgspec
import pytest

from agent_otel import agent_trace, pytest_capture, testing, types
from support.processes import ROOT

SOURCE = ROOT / "src" / "agent_otel"
LEAVES = {"conventions", "version", "notices"}
SHARED = LEAVES | {"semantics", "privacy", "settings", "process"}
MAY_IMPORT = {
    **dict.fromkeys(LEAVES, frozenset()),
    **dict.fromkeys(("semantics", "privacy", "process"), LEAVES),
    "settings": LEAVES | {"privacy"},
    "journal": SHARED,
    "otlp": SHARED | {"journal"},
    "export": SHARED | {"journal", "otlp"},
    "record": SHARED | {"journal", "export"},
    "runs": SHARED | {"journal"},
    "views": SHARED | {"journal", "runs"},
    "web": SHARED | {"runs", "views"},
    "agent_trace": SHARED | {"record", "export"},
    "testing": SHARED | {"record", "export", "journal"},
    "integrations": SHARED | {"agent_trace", "record", "runs"},
}
MODULES = {
    ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in sorted(SOURCE.rglob("*.py"))
}


def imports(node, *, type_only=True):
    """The dotted name of all that is imported under `node`, in functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "a relative import"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif type_only or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, type_only=type_only)


def imported_by(module, **options):
    return set(imports(ast.parse(MODULES[module].read_text("utf-8")), **options))


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT))
def test_a_layer_imports_only_those_below_it(layer):
    modules = [name for name in MODULES if name.split(".")[1:2] == [layer]]
    allowed = tuple(f"agent_otel.{name}" for name in (layer, *MAY_IMPORT[layer]))
    used = {name for module in modules for name in imported_by(module)}

    assert modules
    assert {n for n in used if n.startswith("agent_otel") and not n.startswith(allowed)} == set()


def test_no_modules_import_each_other():
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {name: set(map(module_of, imported_by(name, type_only=False))) for name in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_no_folder_has_more_than_16_modules():
    folders = {file.parent for file in MODULES.values()}
    assert {folder.name for folder in folders if len(list(folder.glob("*.py"))) > 16} == set()


def test_each_folder_of_tests_mirrors_one_of_the_source():
    folders = {file.parent.relative_to(ROOT / "tests") for file in ROOT.glob("tests/**/test_*.py")}
    assert {str(each) for each in folders if not (SOURCE / each).is_dir()} == {"deploy", "examples"}


def test_generic_code_names_no_client():
    # A provider's parser knows its models' names, and the registry has a line for each client.
    own = r"formats\.(claude_code|codex|registry)|providers\.native"
    own += r"|integrations\.(claude_agent_sdk|registry)"
    texts = {name: file.read_text("utf-8") for name, file in MODULES.items()}
    naming = {name for name, text in texts.items() if re.search("(?i)claude|codex", text)}
    assert {name for name in naming if not re.search(own, name)} == set()


def test_no_private_opentelemetry_name_is_imported():
    used = {name for module in MODULES for name in imported_by(module)}
    assert {name for name in used if name.startswith("opentelemetry") and "._" in name} == set()


def test_every_package_that_is_imported_is_declared():
    declared = {
        re.match(r"[\w.-]+", requirement)[0]
        for requirement in importlib.metadata.requires("agent-otel")
    }
    # By how an import begins, where that is not the distribution's name.
    packages = {
        "google.protobuf": "protobuf",
        "google.rpc": "googleapis-common-protos",
        "backports.zstd": "backports-zstd",
        "compression.zstd": "backports-zstd",  # Python has it from 3.14.
        "grpc": "grpcio",
        "opentelemetry.proto": "opentelemetry-proto",
        "opentelemetry.sdk": "opentelemetry-sdk",
        "opentelemetry": "opentelemetry-api",
    }
    # An adapter and the pytest plugin run only where their host is installed.
    own = [name for name in MODULES if not re.search("integrations|pytest", name)]
    used = {name for module in own for name in imported_by(module)}
    needed = {
        next((package for start, package in packages.items() if name.startswith(start)), top)
        for name in used
        if (top := name.partition(".")[0]) not in {*sys.stdlib_module_names, "agent_otel"}
    }
    assert {name.replace("_", "-") for name in needed} - declared == set()


def test_every_type_that_a_user_is_handed_has_a_documented_import_path():
    public = {
        value: name
        for module in (types, agent_trace, testing, pytest_capture)
        for name in getattr(module, "__all__", dir(module))
        if isinstance(value := getattr(module, name), type)
    }
    hints = [hint for kind in public if hasattr(kind, "__struct_fields__") for hint in _hints(kind)]
    handed = set()
    while hints:
        hint = hints.pop()
        hints += typing.get_args(hint)
        if isinstance(hint, type) and hint.__module__.startswith("agent_otel"):
            handed.add(hint)
    manual = (ROOT / "docs" / "architecture.md").read_text("utf-8")

    assert handed > {types.Usage} and handed - set(public) == set()
    assert {name for name in public.values() if f"`{name}`" not in manual} == set()


def _hints(kind):
    """The types of a record's documented fields. A handle's fields are all private."""
    fields = [] if issubclass(kind, agent_trace.Scope) else msgspec.structs.fields(kind)
    return [field.type for field in fields if field.name not in ("counted", "extras", "policy")]
