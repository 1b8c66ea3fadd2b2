"""`agent-otel run -- COMMAND`: traces a program that you did not write."""

import contextlib
import os
import signal
import sys
from collections.abc import Sequence

import click

from agent_otel import agent_trace
from agent_otel import conventions as names
from agent_otel.cli import terminal
from agent_otel.cli.running import child, environment
from agent_otel.cli.running.intake import Intake
from agent_otel.otlp.receiver import Receiver
from agent_otel.process import exits
from agent_otel.record import runtime
from agent_otel.runs.formats.json_values import loose_json
from agent_otel.runs.formats.registry import CLIENTS
from agent_otel.semantics import errors

# Ctrl-C or a plain `kill`: by the signal itself, or as a program that catches it exits.
_STOPPED = [
    code for number in (signal.SIGINT, signal.SIGTERM) for code in (-int(number), 128 + number)
]


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]...")
@click.option("--prompt-id", help="The id of this run, to select it by later.")
@click.option("--task", help="The type of task, for turns that state none.")
@click.option("--stream", is_flag=True, help="Read stdout for events even if it is a terminal.")
@click.option("--no-instrument", is_flag=True, help="Leave a Python program's SDKs untraced.")
def command(
    words: Sequence[str], prompt_id: str | None, task: str | None, stream: bool, no_instrument: bool
) -> None:
    """Trace a program that you did not write.

    Its input, output, signals and exit status pass through. A Python program that has this
    package is traced as by `agent_otel.instrument()`. An agent client's event stream
    on its stdout becomes spans. With no OTLP endpoint set, the traces, logs and metrics that it
    exports land in this worktree's journal. Its arguments are never recorded.
    """
    if not runtime.recorder().enabled:
        child.exit_like(child.run(words, os.environ, None))
    name = os.path.basename(words[0])
    wrapper = agent_trace.interaction(
        prompt_id, agent=name, task=task, attributes={names.WRAPPER: True}
    )
    with wrapper:
        env = environment.instrumenting(agent_trace.child_env(), on=not no_instrument)
        code = _traced(wrapper, words, env, reads=stream or _may_stream(words))
        wrapper.update(attributes={names.EXIT_CODE: code})
        if code in _STOPPED:
            wrapper.outcome("cancelled")
        elif code:
            wrapper.fail(errors.exit_type(code))
            wrapper.outcome("failed")
        else:
            wrapper.outcome("completed")
    exits.finish()
    child.exit_like(code)


def _traced(
    wrapper: agent_trace.Interaction, words: Sequence[str], env: dict[str, str], *, reads: bool
) -> int:
    recorder = runtime.recorder()
    env = {**env, names.ENV_WRAPPER: str(wrapper.span_id)}
    receiving = recorder.settings.journal and not environment.has_endpoint(env)
    intake = Intake(wrapper, env, recorder, receiving=receiving)
    with contextlib.ExitStack() as stack:
        stack.callback(intake.finish)
        if receiving:
            receiver = stack.enter_context(Receiver(intake.request, loose_json))
            env = environment.pointed_at(receiver.endpoint, env)
        return child.run(words, env, intake.line if reads else None)


def _may_stream(words: Sequence[str]) -> bool:
    """Reading stdout makes it a pipe, so a terminal is left alone unless events are asked for."""
    if sys.stdout is None:
        return False
    asked = any(client.prints_stream(words) for client in CLIENTS.values())
    return asked or not terminal.is_terminal()
