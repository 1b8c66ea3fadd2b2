"""`agent-otel ship`: send what waits in the journal, or the runs in given files."""

from __future__ import annotations

import contextlib
import signal as signals
from collections import deque
from functools import partial
from itertools import islice
from time import monotonic, sleep

import click

from agent_otel.export.batches import BatchSender
from agent_otel.export.drain import with_content
from agent_otel.export.housekeeping import tidy
from agent_otel.export.pickup import LOCKED, Pickup, persist
from agent_otel.export.pipeline import new_header
from agent_otel.export.worker import backoff
from agent_otel.notices import counted, printable, say, say_once
from agent_otel.otlp.results import Undelivered
from agent_otel.settings.options import Settings, load

FOLLOW_SECONDS = 0.5
_NOUNS = {"traces": "span", "logs": "log record", "metrics": "metric update"}


@click.command()
@click.argument("sources", nargs=-1, metavar="[FILE]...")
@click.option("--follow", is_flag=True, help="Keep sending, as a sidecar, until stopped.")
@click.option("--all", "everywhere", is_flag=True, help="Every worktree's journal.")
@click.option("--redirect", is_flag=True, help="Also send what was recorded for another endpoint.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="Give up when the collector has accepted nothing for this long.",
)
def command(
    sources: tuple[str, ...], follow: bool, everywhere: bool, redirect: bool, timeout: float
) -> None:
    """Send what is waiting in the journal, or the runs in the given files.

    They go to OTEL_EXPORTER_OTLP_ENDPOINT. What is waiting includes runs that were recorded
    with no endpoint. Exits with 1 if the collector did not accept everything.
    """
    settings = load()
    if sources and (follow or everywhere or redirect):
        raise click.UsageError("--follow, --all and --redirect are for the journal, not for files.")
    if not settings.targets or (sources and "traces" not in settings.targets):
        raise click.UsageError(
            "There is nowhere to send to. Set OTEL_EXPORTER_OTLP_ENDPOINT, "
            "for example to http://localhost:4318."
        )
    if sources:
        delivered = _ship_files(settings, sources, timeout)
    else:
        pickup = Pickup(settings, everywhere=everywhere, redirect=redirect)
        if follow:
            _follow(pickup)
        delivered = _ship_journal(pickup, timeout)
        with contextlib.suppress(OSError):
            tidy(settings.folder, settings.caps)
    if not delivered:
        raise SystemExit(1)


def _ship_journal(pickup: Pickup, timeout: float) -> bool:
    try:
        pickup.look()
    except OSError as error:
        say(printable(f"{error.filename}: {error.strerror}"))
        raise SystemExit(2) from None
    delivered = True
    for signal, sender in pickup.senders.items():
        try:
            persist(partial(pickup.send, signal), sender, timeout)
        except Undelivered as error:
            say(f"cannot send {error.result.describe(sender.target)} They stay in the journal.")
            delivered = False
        delivered &= _summarise(sender)
    if delivered and not any(sender.sent for sender in pickup.senders.values()):
        click.echo("Nothing was waiting for this endpoint.")
    if pickup.elsewhere:
        runs = counted(len(pickup.elsewhere), "run")
        click.echo(f"Left {runs} recorded for another endpoint. --redirect sends that here too.")
    for writer in sorted(pickup.headless):
        click.echo(
            f"Left {writer}.*.jsonl: its first line is damaged, so its endpoint is unknown. "
            "--redirect sends what can be read."
        )
    for problem in dict.fromkeys(pickup.unreadable):
        say(printable(problem))
    return delivered and not pickup.unreadable


def _follow(pickup: Pickup) -> None:
    """Return on Ctrl-C or SIGTERM, between requests, so that none is repeated."""
    stops: list[int] = []

    def stop(number: int, frame: object) -> None:
        stops.append(number)
        signals.signal(number, signals.SIG_DFL)

    for number in (signals.SIGINT, signals.SIGTERM):
        signals.signal(number, stop)
    due = dict.fromkeys(pickup.senders, 0.0)
    failures = dict.fromkeys(pickup.senders, 0)
    while not stops:
        with contextlib.suppress(OSError):  # The last look, on stopping, reports it.
            pickup.look()
        for signal, sender in pickup.senders.items():
            if monotonic() < due[signal]:
                continue
            try:
                pickup.send(signal)
            except Undelivered as error:
                failures[signal] += 1
                wait = max(backoff(failures[signal]), error.result.retry_after or 0)
                if error.result is not LOCKED:
                    say_once(f"cannot send {error.result.describe(sender.target)} Trying again.")
            else:
                failures[signal] = 0
                wait = sender.target.delay if signal == "metrics" else 0
            due[signal] = monotonic() + wait
        sleep(FOLLOW_SECONDS)


def _ship_files(settings: Settings, sources: tuple[str, ...], timeout: float) -> bool:
    from agent_otel.runs.errors import SourceError
    from agent_otel.runs.to_journal import records_of

    header, sender = new_header(settings), BatchSender(settings.targets["traces"])
    pending: deque[object] = deque()

    def send_pending() -> None:
        for settled in sender.deliver(header, list(pending)):
            for _ in range(settled.count):
                pending.popleft()

    try:
        records = iter(records_of(sources, settings.content == "export"))
        while batch := list(islice(records, sender.target.batch_size)):
            pending.extend(with_content(record, header) for record in batch)
            persist(send_pending, sender, timeout)
    except SourceError as error:
        _summarise(sender)
        say(str(error))
        raise SystemExit(2) from None
    except Undelivered as error:
        say(f"cannot send {error.result.describe(sender.target)}")
    return _summarise(sender) and not pending


def _summarise(sender: BatchSender) -> bool:
    """Return whether nothing was rejected or lost."""
    noun = _NOUNS[sender.target.signal]
    if sender.sent:
        click.echo(f"Sent {counted(sender.sent, noun)} to {sender.target.shown}.")
    if sender.rejected:
        click.echo(f"The collector rejected {counted(sender.rejected, noun)}.")
    return not (sender.rejected or sender.dropped)
