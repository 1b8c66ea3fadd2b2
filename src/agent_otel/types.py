"""The types of what you are handed, other than the handles, which are in `agent_trace`."""

from agent_otel.conventions import ErrorClass as ErrorClass
from agent_otel.conventions import Outcome as Outcome
from agent_otel.export.pipeline import Health as Health
from agent_otel.journal import records
from agent_otel.journal.records import Event as Event
from agent_otel.journal.records import Link as Link
from agent_otel.journal.records import Log as Log
from agent_otel.notices import SourceError as SourceError
from agent_otel.record.guard import UsageError as UsageError
from agent_otel.record.kinds.noop import NoSpan as NoSpan
from agent_otel.runs.facts import Facts as Facts
from agent_otel.runs.facts import ToolCounts as ToolCounts
from agent_otel.runs.findings import Finding as Finding
from agent_otel.runs.index.turns import Turn as Turn
from agent_otel.runs.rules.file import Case as Case
from agent_otel.runs.rules.judge import Verdict as Verdict
from agent_otel.runs.spans import Origin as Origin
from agent_otel.runs.spans import Span as Span
from agent_otel.runs.timing import TimeSplit as TimeSplit
from agent_otel.semantics.usage import Usage as Usage
from agent_otel.settings.options import Options as Options

RecordedSpan = records.Span
