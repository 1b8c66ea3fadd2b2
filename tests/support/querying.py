"""Records turns into a journal folder in this process, and asks the commands about them."""

import contextlib
import json
import os
import sys
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

from agent_otel.cli.main import _group
from agent_otel.record import runtime
from agent_otel.settings.loading import load
from support.processes import ROOT, run, skip_without_extra

needs_duckdb = pytest.mark.skipif(not find_spec("duckdb"), reason="needs the query extra")
SUPPLIER_HEALTH = ROOT / "examples" / "supplier_health"


@contextlib.contextmanager
def recording(folder, **options):
    recorder = runtime.Recorder(load({}, folder=folder, strict=True, **options))
    previous = runtime.activate(recorder)
    try:
        yield folder
    finally:
        runtime.activate(previous)
        recorder.retire()


def supplier_run(folder, version):
    run([sys.executable, SUPPLIER_HEALTH, version], {"AGENT_OTEL_DIR": os.fspath(folder)})
    return folder


def invoke(*arguments, expect=0, **options):
    done = CliRunner().invoke(_group, list(map(str, arguments)), catch_exceptions=False, **options)
    skip_without_extra(done.output)
    assert done.exit_code == expect, done.output
    return done


def rows(sql, *arguments):
    """Each row as a tuple."""
    found = json.loads(invoke("query", sql, "--json", *arguments).stdout)
    return [tuple(row.values()) for row in found]


def statuses(rules, *arguments, expect):
    """Each rule's status, by name."""
    report = json.loads(invoke("check", rules, "--json", *arguments, expect=expect).stdout)
    assert report["passed"] == (expect == 0)
    return {verdict["rule"]: verdict["status"] for verdict in report["rules"]}
