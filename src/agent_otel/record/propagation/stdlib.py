"""Makes the standard library's subprocesses, threads and pools follow the current span.

Each wrapper does nothing unless one of our spans is current. Modules that the harness has not
imported are wrapped if and when it does, since importing them here would slow every start-up.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from agent_otel.process.import_hook import when_imported
from agent_otel.record import context, runtime
from agent_otel.record.context import Activation, detached
from agent_otel.record.otel.api_span import ThreadSpan
from agent_otel.record.propagation import parents
from agent_otel.record.propagation.explicit import Carried, child_env

_POPEN_ENV_POSITION = 10
_POOL_MAPS = ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")

# Takes the current entry, the original method, and that method's arguments.
Advice = Callable[..., Any]


def install() -> None:
    if runtime.propagating():
        _install()


@functools.cache
def _install() -> None:
    for module in ("subprocess", "gevent.subprocess"):
        _advise(module, "Popen", __init__=_spawn)
    _advise("threading", "Thread", start=_start_thread)
    _advise("concurrent.futures.thread", "ThreadPoolExecutor", submit=_submit)
    _advise("concurrent.futures.process", "ProcessPoolExecutor", submit=_submit_to_process)
    # joblib's pool outlives the turn that started it, and is fed from its futures' callbacks.
    for loky in ("loky", "joblib.externals.loky"):
        _advise(f"{loky}.process_executor", "ProcessPoolExecutor", submit=_submit_to_process)
        _advise(f"{loky}._base", "Future", add_done_callback=_submit)
    _advise("multiprocessing.process", "BaseProcess", start=_start_process)
    submitting = dict.fromkeys(("apply_async", *_POOL_MAPS), _submit_to_process)
    _advise("multiprocessing.pool", "Pool", __init__=_start_workers, **submitting)


def _advise(module_name: str, class_name: str, **methods: Advice) -> None:
    def wrap(module: ModuleType) -> None:
        owner = getattr(module, class_name)
        if not isinstance(owner, type):  # The harness's test has put a mock in its place for now.
            place = (module_name, class_name)
            kinds = object.__subclasses__()
            owner = next((k for k in kinds if (k.__module__, k.__name__) == place), None)
        for name, advice in methods.items() if owner else ():
            _wrap(owner, name, advice)

    when_imported(module_name, wrap)


def _wrap(owner: type, name: str, advice: Advice) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        activation = context.activation_of(context.current())
        if activation is None or not runtime.propagating():
            return original(self, *args, **kwargs)
        return advice(activation, original, self, *args, **kwargs)

    setattr(owner, name, method)


def _spawn(activation: Activation, original: Any, popen: Any, /, *args: Any, **kwargs: Any) -> None:
    if len(args) > _POPEN_ENV_POSITION:
        before, (env, *after) = args[:_POPEN_ENV_POSITION], args[_POPEN_ENV_POSITION:]
        args = (*before, child_env(env), *after)
    else:
        kwargs["env"] = child_env(kwargs.get("env"))
    original(popen, *args, **kwargs)


def _start_thread(activation: Activation, original: Any, thread: Any, /) -> None:
    scope = activation.scope
    if scope is None:
        inside = context.current()
    else:
        inside = Activation(scope, ThreadSpan.of(scope), context.EMPTY, leased=True).context()
    restore = _replace_run(thread, Carried(thread.run, inside))
    run = thread.run

    def run_once() -> None:
        restore()  # Else the thread and its `run` would keep each other alive.
        run()

    thread.run = run_once
    try:
        original(thread)
    except RuntimeError:  # It did not start.
        if vars(thread).get("run") is run_once:
            restore()
        raise


def _start_process(activation: Activation, original: Any, process: Any, /) -> None:
    restore = _replace_run(process, Carried(process.run, context.snapshot()))
    try:
        original(process)
    finally:
        restore()


def _replace_run(worker: Any, run: Any) -> Callable[[], None]:
    own = vars(worker).get("run")
    worker.run = run

    def restore() -> None:
        vars(worker).pop("run", None)
        if own is not None:
            worker.run = own

    return restore


def _start_workers(
    activation: Activation, original: Any, pool: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """A pool's workers outlive the span that happened to start them, so they get none."""
    with detached():
        return original(pool, *args, **kwargs)


def _submit(activation: Activation, original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Another interpreter cannot load our compiled dependencies.
    interpreters = sys.modules.get("concurrent.futures.interpreter")
    if interpreters and isinstance(pool, interpreters.InterpreterPoolExecutor):
        return _start_workers(activation, original, pool, *args, **kwargs)
    inside = context.snapshot()
    if kwargs.get("callback") and original.__name__.endswith("_async"):
        kwargs["callback"] = Carried(kwargs["callback"], inside)
    if args:
        args = (Carried(args[0], inside), *args[1:])
    elif "func" in kwargs:
        kwargs["func"] = Carried(kwargs["func"], inside)
    return _start_workers(activation, original, pool, *args, **kwargs)


def _submit_to_process(
    activation: Activation, original: Any, pool: Any, /, *args: Any, **kwargs: Any
) -> Any:
    # The task is pickled later, on another thread, when the span may already have been written.
    parents.outgoing(context.current())
    return _submit(activation, original, pool, *args, **kwargs)
