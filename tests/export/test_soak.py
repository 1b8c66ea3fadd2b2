"""Small, seeded versions of the soak and of the benchmark of limits."""

import sys

import pytest

from support.processes import ROOT, posix_only


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@posix_only
def test_random_kills_and_faults_lose_no_span_and_orphan_none(tmp_path):
    from benchmarks import soak

    counts = soak.soak(tmp_path, runs=10)
    assert (counts["lost"], counts["orphans"]) == (0, 0)
    assert counts["ended"] and counts["unfinished"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_level_while_the_collector_is_down(tmp_path):
    from benchmarks import limits

    # Nearly all of the growth is the exporter's import. These records, if kept, would add 40 MB.
    growth, shipped = limits.outage(tmp_path, 60_000)
    assert growth < 30
    assert shipped == 60_000
