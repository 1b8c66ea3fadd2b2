"""In a container the journal goes with the disk, so each ordinary way to stop has to deliver."""

import http.client
import shutil
import signal
import socket
import sys
import textwrap

import pytest

from support.collector import wait_until
from support.delivery import assert_whole, started
from support.processes import posix_only

pytestmark = posix_only

TURNS = 6
APP = """
    import asyncio, os, sys, threading, time

    def work():
        from agent_otel import agent_trace

        with agent_trace.interaction(), agent_trace.tool("bash"):
            pass
        with open("done", "a") as done:
            done.write(".")

    def wsgi(environ, respond):
        work()
        respond("200 OK", [])
        return []

    async def asgi(scope, receive, send):
        await asyncio.to_thread(work) if os.environ.get("IN_A_THREAD") else work()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    if os.environ.get("PRELOAD"):
        from agent_otel import agent_trace

        with agent_trace.step("load"):
            pass
        agent_trace.flush()

    def in_threads():
        for _ in range(%(turns)d):
            threading.Thread(target=work).start()
        threading.Event().wait()

    def in_forks():
        for _ in range(%(turns)d):
            if os.fork() == 0:
                work()
                os._exit(0)
            os.wait()
        open("forked", "w").close()
        threading.Event().wait()

    def in_a_pool():
        import multiprocessing

        with multiprocessing.get_context("spawn").Pool(2) as pool:
            pool.starmap(work, [()] * %(turns)d)
        open("forked", "w").close()
        threading.Event().wait()

    if "celery" in sys.modules:
        from celery import Celery, signals

        celery = Celery(broker="memory://")
        celery.conf.broker_transport_options = {"polling_interval": 0.05}
        celery.conf.worker_prefetch_multiplier = %(turns)d
        job = celery.task(work)
        ready = signals.worker_ready.connect(lambda **_: [job.delay() for _ in range(%(turns)d)])
    """
UVICORN = "-m uvicorn app:asgi --fd {fd} --lifespan off"
GUNICORN = "-m gunicorn app:wsgi --bind fd://{fd} --workers 2"
CELERY = "-m celery -A app worker -c 2 --without-gossip --without-mingle -n w@localhost"
# Each host's package, its command, and its variables.
HOSTS = {
    "uvicorn": ("uvicorn", UVICORN, {}),
    "uvicorn, spans in threads": ("uvicorn", UVICORN, {"IN_A_THREAD": "1"}),
    "uvicorn, two workers": ("uvicorn", UVICORN + " --workers 2", {}),
    "gunicorn, sync": ("gunicorn", GUNICORN, {}),
    "gunicorn, threads": ("gunicorn", GUNICORN + " --threads 2", {}),
    "gunicorn, gevent": ("gevent", GUNICORN + " -k gevent", {}),
    "gunicorn, gevent, preloaded": ("gevent", GUNICORN + " -k gevent --preload", {"PRELOAD": "1"}),
    "Celery": ("celery", CELERY, {}),
    "Celery, recycled workers": ("celery", CELERY + " --max-tasks-per-child 1", {}),
    "a threaded script": ("threading", "-c __import__('app').in_threads()", {}),
    "a forking script": ("os", "-c __import__('app').in_forks()", {}),
    "a script with a pool": ("multiprocessing", "-c __import__('app').in_a_pool()", {}),
}


@pytest.mark.parametrize("host", HOSTS)
def test_a_graceful_stop_delivers_every_span(tmp_path, monkeypatch, journal, collector, host):
    package, command, variables = HOSTS[host]
    pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(textwrap.dedent(APP) % {"turns": TURNS}, "utf-8")
    (done := tmp_path / "done").touch()
    # Nothing is sent on a timer after the first second.
    env = {**collector.env(), **variables, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    env |= {"C_FORCE_ROOT": "1", "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as listening:
        words = [sys.executable, *command.format(fd=listening.fileno()).split()]
        with started(words, env, paused=False, pass_fds=[listening.fileno()]) as server:
            for _ in range(TURNS if "{fd}" in command else 0):
                client = http.client.HTTPConnection(*listening.getsockname(), timeout=60)
                client.request("GET", "/")
                assert client.getresponse().status == 200
                client.close()
            wait_until(lambda: done.stat().st_size == TURNS, 60)
            if package in ("os", "multiprocessing"):
                wait_until((tmp_path / "forked").exists)
            server.terminate()
            said = server.communicate(timeout=60)[1]
    shutil.rmtree(journal)

    assert server.returncode in (0, -signal.SIGTERM)
    assert "agent-otel:" not in said and "Traceback" not in said, said
    assert_whole(collector.spans, 2 * TURNS + ("PRELOAD" in variables))
