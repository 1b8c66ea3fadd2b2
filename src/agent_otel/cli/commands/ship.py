"""`agent-otel ship`: send what waits in the journal, or the runs in given files."""

import contextlib
import os
import signal as signals
from collections import deque
from collections.abc import Callable, Mapping
from itertools import islice, product
from pathlib import Path
from time import monotonic, sleep

import click

from agent_otel.export.backlog import Backlog, Retry
from agent_otel.export.batches import BatchSender
from agent_otel.export.drain import with_content
from agent_otel.export.housekeeping import tidy
from agent_otel.export.pipeline import new_header
from agent_otel.journal import folders
from agent_otel.notices import counted, printable, say
from agent_otel.otlp.results import Result, ResultKind
from agent_otel.settings import paths
from agent_otel.settings.endpoints import SIGNALS, Target
from agent_otel.settings.loading import load
from agent_otel.settings.options import Settings

FOLLOW_SECONDS = 0.5
_LOCKED = Result(ResultKind.UNAVAILABLE, "another process is still sending some of the records")
_NOUNS = {"traces": "span", "logs": "log record", "metrics": "metric update"}


@click.command()
@click.argument("sources", nargs=-1, metavar="[FILE]...")
@click.option("--follow", is_flag=True, help="Keep sending, as a sidecar, until stopped.")
@click.option("--all", "everywhere", is_flag=True, help="Every worktree's journal.")
@click.option("--local", is_flag=True, help="Also send the runs recorded with no endpoint.")
@click.option(
    "--redirect", is_flag=True, help="Also send what was recorded for another endpoint or key."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="Give up when the collector has accepted nothing for this long.",
)
def command(
    sources: tuple[str, ...],
    follow: bool,
    everywhere: bool,
    local: bool,
    redirect: bool,
    timeout: float,
) -> None:
    """Send what is waiting in the journal, or the runs in the given files.

    They go to OTEL_EXPORTER_OTLP_ENDPOINT. Of the journal, only what was recorded for that
    endpoint and key, or for a sidecar, is sent. Exits with 1 if the collector did not accept
    everything.
    """
    settings = load()
    if sources and (follow or everywhere or local or redirect):
        raise click.UsageError(
            "--follow, --all, --local and --redirect are for the journal, not for files."
        )
    if not settings.targets or (sources and "traces" not in settings.targets):
        raise click.UsageError(
            "There is nowhere to send to. Set OTEL_EXPORTER_OTLP_ENDPOINT, "
            "for example to http://localhost:4318."
        )
    if sources:
        delivered = _ship_files(settings, sources, timeout)
    else:
        backlogs = [
            Backlog(target, switched_on=signal in settings.targets, local=local, redirect=redirect)
            for signal, target in _all_targets(settings).items()
        ]

        def look() -> list[Path]:
            found = paths.all_folders(settings.folder) if everywhere else [settings.folder]
            for folder, backlog in product(found, backlogs):
                backlog.look(folder)
            return found

        def accepts(signal: str, destination: str) -> bool | None:
            tried = (each for each in backlogs if each.sender.target.signal == signal)
            return next(
                (each.retry.failure is None for each in tried if each.sends_to(destination)), None
            )

        if follow:
            _follow(backlogs, look)
        look()
        delivered = _ship_journal(backlogs, timeout)
        with contextlib.suppress(OSError):
            tidy(settings, accepts)
    if not delivered:
        raise SystemExit(1)


def _all_targets(settings: Settings) -> Mapping[str, Target]:
    """A signal that is owed to this endpoint is sent without its switch being set again."""
    switches = {f"OTEL_{signal.upper()}_EXPORTER": "otlp" for signal in SIGNALS}
    return {**load({**switches, **os.environ}).targets, **settings.targets}


def _ship_journal(backlogs: list[Backlog], timeout: float) -> bool:
    delivered = True
    for backlog in backlogs:
        if not backlog.retry.persist(backlog.send, timeout):
            failure = (backlog.retry.failure or _LOCKED).describe(backlog.sender.target)
            say(f"cannot send {failure} They stay in the journal.")
            delivered = False
        delivered &= _summarise(backlog.sender)
    if delivered and not any(backlog.sender.sent for backlog in backlogs):
        click.echo("Nothing was waiting for this endpoint.")
    if elsewhere := {writer for backlog in backlogs for writer in backlog.elsewhere}:
        runs = counted(len(elsewhere), "run")
        click.echo(
            f"Left {runs} recorded for another endpoint or key. --redirect sends that here too."
        )
    if local := {writer for backlog in backlogs for writer in backlog.unaddressed}:
        click.echo(f"Left {counted(len(local), 'run')} with no endpoint. --local sends that too.")
    for writer in sorted({writer for backlog in backlogs for writer in backlog.headless}):
        click.echo(
            f"Left {writer}.*.jsonl: its first line is damaged, so its endpoint is unknown. "
            "--redirect sends what can be read."
        )
    problems = {problem for backlog in backlogs for problem in backlog.unreadable}
    for problem in sorted(problems):
        say(printable(problem))
    return delivered and not problems


def _follow(backlogs: list[Backlog], look: Callable[[], list[Path]]) -> None:
    """Return on Ctrl-C or SIGTERM, between requests, so that none is repeated."""
    stops: list[int] = []

    def stop(number: int, frame: object) -> None:
        stops.append(number)
        signals.signal(number, signals.SIG_DFL)

    for number in (signals.SIGINT, signals.SIGTERM):
        signals.signal(number, stop)
    due = dict.fromkeys(backlogs, 0.0)
    journals: list[Path] = []
    while not stops:
        with contextlib.suppress(OSError):  # The last look, on stopping, reports it.
            journals = look()
        for backlog in backlogs:
            target = backlog.sender.target
            if monotonic() < due[backlog]:
                continue
            if not backlog.retry.attempt(backlog.send):
                backlog.retry.complain(at_once=True)
                due[backlog] = backlog.retry.due(hurried=False)
                continue
            if target.signal == "metrics":
                due[backlog] = monotonic() + target.delay
            for folder in journals:
                with contextlib.suppress(OSError):
                    folders.sidecar_file(folder, target.signal).touch(0o600)
        sleep(FOLLOW_SECONDS)


def _ship_files(settings: Settings, sources: tuple[str, ...], timeout: float) -> bool:
    from agent_otel.runs.to_journal import records_of

    header, sender = new_header(settings), BatchSender(settings.targets["traces"])
    retry = Retry(sender)
    pending: deque[object] = deque()

    def send_pending() -> bool:
        for settled in sender.deliver(header, list(pending)):
            for _ in range(settled.count):
                pending.popleft()
        return True

    records = records_of(sources, settings.content)
    while batch := list(islice(records, sender.target.batch_size)):
        pending.extend(with_content(record, header) for record in batch)
        if not retry.persist(send_pending, timeout):
            retry.complain(at_once=True)
            break
    return _summarise(sender) and not pending


def _summarise(sender: BatchSender) -> bool:
    """Return whether nothing was rejected or lost."""
    noun = _NOUNS[sender.target.signal]
    if sender.sent:
        click.echo(f"Sent {counted(sender.sent, noun)} to {sender.target.shown}.")
    if sender.rejected:
        click.echo(f"The collector rejected {counted(sender.rejected, noun)}.")
    return not (sender.rejected or sender.dropped)
