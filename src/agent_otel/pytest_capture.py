"""What the `agent_otel` pytest fixture gives: a journal of the test's own, and ways to read it."""

import contextlib
import os
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from agent_otel import conventions as names
from agent_otel.cli import sources
from agent_otel.record import runtime
from agent_otel.record.kinds import open_streams
from agent_otel.record.propagation import carriers
from agent_otel.runs import reading
from agent_otel.runs.facts import Facts, facts_of
from agent_otel.runs.findings import Finding, findings_of
from agent_otel.runs.index.selection import Selection
from agent_otel.runs.rules import file as rule_file
from agent_otel.runs.rules.judge import Verdict, judge
from agent_otel.runs.spans import Run, Span
from agent_otel.runs.sql.database import Data, with_tables
from agent_otel.runs.sql.limits import ROWS
from agent_otel.settings.endpoints import SIGNALS
from agent_otel.settings.loading import load
from agent_otel.settings.options import Settings
from agent_otel.views import verdicts
from agent_otel.views.turn import tree_lines, turn_lines

__all__ = ["Captured"]

_WIDTH = 100
_TURNS_SHOWN = 5
_LINES_SHOWN = 60
# What would nest the test in an outer trace, stop it from recording, or send what it records.
_WITHHELD = (
    *(*carriers.TRACE_VARIABLES, *carriers.ID_VARIABLES),
    *(names.ENV_WRAPPER, names.ENV_RECEIVER, names.ENV_DESTINATION),
    *("AGENT_OTEL_EXPORT", "AGENT_OTEL_JOURNAL", "OTEL_EXPORTER_", "OTEL_SDK_DISABLED"),
)


class Captured:
    """Each use reads the journal again, so it shows all that has been recorded by then."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def turns(self) -> list[Facts]:
        """The facts of each turn, oldest first."""
        return [facts_of(turn) for turn in self._run().turns]

    @property
    def turn(self) -> Facts:
        """The facts of the only turn."""
        __tracebackhide__ = True
        turns = self.turns
        if len(turns) != 1:
            raise AssertionError(f"the test recorded {len(turns)} turns, not one")
        return turns[0]

    @property
    def spans(self) -> list[Span]:
        """Turn by turn, depth first."""
        return list(self._run().spans())

    @property
    def findings(self) -> list[Finding]:
        return [finding for turn in self._run().turns for finding in findings_of(turn)]

    def tree(self) -> str:
        """The turns' trees, as `agent-otel show` draws them."""
        return "\n\n".join("\n".join(tree_lines(turn, width=_WIDTH)) for turn in self._run().turns)

    def query(self, sql: str) -> list[dict[str, Any]]:
        """The rows, as `agent-otel query --json` gives them."""
        result = with_tables(self._data(), [sql], lambda engine: engine.query(sql))
        if result.cut:
            raise ValueError(f"the query gives more than {ROWS:,} rows")
        return result.objects()

    def check(
        self,
        rules: str | os.PathLike[str],
        *,
        baseline: str | os.PathLike[str] | None = None,
        skip_comparisons: bool = False,
    ) -> list[Verdict]:
        """Fail the test if a blocking rule fails. `rules` is a file, a folder or a case."""
        __tracebackhide__ = True
        earlier = None if baseline is None else Data(sources.chosen([os.fspath(baseline)]))
        files = rule_file.load(rules)
        found = judge(files, self._data(), earlier, skip_comparisons=skip_comparisons)
        if verdicts.blocks(found):
            broken = [verdict for verdict in found if verdict.status in ("failed", "warned")]
            raise AssertionError("\n".join([verdicts.summary(found), *verdicts.lines(broken)]))
        if warned := [verdict for verdict in found if verdict.status == "warned"]:
            warnings.warn("\n".join(verdicts.lines(warned)), stacklevel=2)
        return found

    def _data(self) -> Data:
        return Data(Selection(held=self._run()))

    def _run(self) -> Run:
        open_streams.end_abandoned()
        return reading.read(journals=[self.folder])


class _FailureReport:
    """A plugin for as long as the fixture lives, so that other tests never call it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed:
            turns = reading.read(journals=[self._folder], last=_TURNS_SHOWN).turns
            shown = ["\n".join(turn_lines(t, width=_WIDTH, limit=_LINES_SHOWN)) for t in turns]
            ending = (
                f"All of it: agent-otel list {self._folder}" if turns else "No turn was recorded."
            )
            report.sections.append(("agent-otel", "\n\n".join([*shown, ending])))


@contextlib.contextmanager
def capturing(folder: Path, config: pytest.Config) -> Iterator[Captured]:
    """Record into `folder` with the host's own options, except for where records go."""

    def confined(settings: Settings) -> Settings:
        nowhere: dict[str, Any] = {"targets": {}, "destinations": {}, "parent": None}
        return replace(
            settings, folder=folder, journal=True, disabled=False, strict=True, **nowhere
        )

    options_before = runtime.options
    report = _FailureReport(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_WITHHELD)]:
            patch.delenv(name)
        for signal in SIGNALS:
            patch.setenv(f"OTEL_{signal.upper()}_EXPORTER", "none")
        patch.setenv(names.ENV_DIR, str(folder))
        patch.setenv("AGENT_OTEL_STRICT", "1")
        patch.setattr(runtime, "confine", confined)
        outer = runtime.activate(runtime.Recorder(confined(load(os.environ, **runtime.options))))
        config.pluginmanager.register(report)
        try:
            yield Captured(folder)
        finally:
            config.pluginmanager.unregister(report)
            if inner := runtime.activate(outer):
                inner.close_open_spans()
                inner.retire()
    if runtime.options is not options_before:
        # A host that calls `configure()` once, on first use, still needs its options afterwards.
        runtime.activate(runtime.Recorder(load(os.environ, **runtime.options)))
        if outer is not None:
            outer.retire()
