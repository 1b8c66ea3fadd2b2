"""`agent-otel doctor`: the settings in force, and a test of the way to the collector."""

import os
from collections.abc import Iterator

import click

from agent_otel.export import diagnosis
from agent_otel.export.housekeeping import has_unsent
from agent_otel.export.pipeline import new_header
from agent_otel.journal import inventory
from agent_otel.journal.records import Header
from agent_otel.notices import counted, printable
from agent_otel.otlp.results import ResultKind
from agent_otel.settings import endpoints
from agent_otel.settings.loading import load
from agent_otel.settings.options import OPTIONS, Settings
from agent_otel.settings.variables import Variables

# A row's label, its value, and the setting whose origin is shown.
Row = tuple[str, object, str]
# By the last word of a setting's name.
_UNITS = {
    "size": (" MiB", 2**20),
    "age": (" d", 86400),
    "timeout": (" s", 1),
    "retain": ("%", 0.01),
}


@click.command()
def command() -> None:
    """Show the settings in force and send a canary on each signal that is on.

    It reads the environment, so it cannot see the arguments of a harness's configure().
    Exits with 1 if a canary was not accepted.
    """
    # The probes fail on purpose, and gRPC would log each failure over our report.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    settings = load()
    header = new_header(settings)
    click.secho("Settings", bold=True)
    for label, value, setting in _rows(settings, header):
        origin = settings.origins.get(setting, "default")
        click.echo(f"  {label:<20} {printable(str(value))}  {click.style(f'({origin})', dim=True)}")
    click.secho("\nChecks", bold=True)
    results = [_check_journal(settings), *_check_signals(settings, header)]
    if not all(results):
        raise SystemExit(1)


def _rows(settings: Settings, header: Header) -> Iterator[Row]:
    named = "service_name" if "service_name" in settings.origins else "resource"
    service = header.resource["service.name"]
    yield "service", service if named in settings.origins else "the script's name", named
    for name, option in OPTIONS.items():
        # These are of interest only once they are set.
        rare = (
            name.endswith(("_limit", "_arg", "detectors", "_attributes"))
            and name not in settings.origins
        )
        if option.parse and name not in ("service_name", "resource") and not rare:
            yield name.replace("_", " "), _shown(name, getattr(settings, name)), name
    for signal in endpoints.SIGNALS:
        target = settings.targets.get(signal)
        if target is None or target.protocol == endpoints.CONSOLE:
            yield signal, target.shown if target else "not sent", f"{signal}.exporter"
            continue
        yield signal, target.shown, f"{signal}.endpoint"
        yield "  protocol", target.protocol, f"{signal}.protocol"
        if target.headers:
            hidden = ", ".join(f"{name}=[hidden]" for name in target.headers)
            yield "  headers", hidden, f"{signal}.headers"
        for name in ("timeout", "compression", "certificate", "client_certificate", "client_key"):
            if f"{signal}.{name}" in settings.origins:
                yield f"  {name.replace('_', ' ')}", getattr(target, name), f"{signal}.{name}"


def _shown(name: str, value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value)
    if not isinstance(value, int | float) or isinstance(value, bool):
        return "on" if value is True else str(value or "off")
    unit, size = _UNITS.get(name.rpartition("_")[2], ("", 1))
    return f"{value / size:,g}{unit}"


def _report(passed: bool | None, subject: str, *lines: str) -> bool:
    word, colour = {True: ("ok", "green"), False: ("FAIL", "red"), None: ("note", "yellow")}[passed]
    click.echo(f"  {click.style(f'{word:<4}', fg=colour)}  {subject}: {lines[0]}")
    for line in filter(None, lines[1:]):
        click.echo(f"        {line}")
    return passed is not False


def _check_journal(settings: Settings) -> bool:
    if not settings.journal:
        return _report(None, "journal", "off, so a crash loses what has not been sent")
    nearest = next(f for f in (settings.folder, *settings.folder.parents) if os.path.exists(f))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        cure = "Set AGENT_OTEL_DIR to a folder that can be."
        return _report(None, "journal", f"{printable(str(nearest))} cannot be written", cure)
    writers = [writer for writer in inventory.writers(settings.folder) if writer.data]
    size = sum(item.size for writer in writers for item in writer.data)
    _report(True, "journal", f"{counted(len(writers), 'run')}, {size / 2**20:,.1f} MiB")
    if owing := sum(has_unsent(writer) for writer in writers if not writer.is_alive()):
        _report(None, "journal", f"{counted(owing, 'run')} unsent", "Run `agent-otel ship`.")
    return True


def _check_signals(settings: Settings, header: Header) -> Iterator[bool]:
    if settings.disabled:
        _report(None, "recording", "OTEL_SDK_DISABLED is set, so a harness records nothing")
    trace_id = os.urandom(16).hex()
    traces_arrive = False
    for signal in endpoints.SIGNALS:
        target = settings.targets.get(signal)
        if target is None:
            yield _check_unsent(settings, signal)
            continue
        result = diagnosis.send_canary(target, header, trace_id)
        if result.kind is ResultKind.ACCEPTED and not result.rejected:
            traces_arrive |= signal == "traces"
            where = f" (trace {trace_id})" if signal == "traces" else ""
            yield _report(True, signal, f"the canary was accepted{where}", result.cause)
            continue
        own_variable = signal.upper() in settings.origins.get(f"{signal}.endpoint", "")
        advice = diagnosis.diagnose(target, header, result, own_variable=own_variable)
        if not advice and traces_arrive and result.status in (404, 405, 501, "UNIMPLEMENTED"):
            switch = f"OTEL_{signal.upper()}_EXPORTER"
            advice = f"This backend takes only traces, as Jaeger does. Unset {switch}."
        cure = result.cure.replace("; `agent-otel doctor` tests it", "")
        yield _report(False, signal, result.cause, advice or cure)


def _check_unsent(settings: Settings, signal: str) -> bool:
    switch = f"OTEL_{signal.upper()}_EXPORTER"
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"
    given = next(filter(os.environ.get, (own, "OTEL_EXPORTER_OTLP_ENDPOINT")), None)
    if signal in settings.destinations:
        return _report(None, signal, "left to a parent process or a sidecar to send")
    if not endpoints.is_on(signal, endpoints.exporters(Variables(os.environ), signal)):
        if given == own:
            _report(None, signal, f"{own} is set, but they are off", f"Set {switch}=otlp.")
        return True
    if given:
        return _report(False, signal, f"{given} is not a collector's address")
    cure = "Set OTEL_EXPORTER_OTLP_ENDPOINT to send them."
    return _report(None, signal, "no endpoint is set, so nothing leaves this machine", cure)
