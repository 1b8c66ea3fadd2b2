"""A traced process meets SIGTERM as an untraced one does, and sends its spans first."""

import signal
import sys
import time

import pytest

from support.delivery import assert_whole, harness, started
from support.processes import posix_only, run

pytestmark = posix_only

ENDLESS_QUERY = """
    import sqlite3
    turn(1)
    database = sqlite3.connect(":memory:")
    database.create_function("begun", 0, lambda: print("paused", flush=True) or 1)
    endless = "WITH RECURSIVE r(n) AS (SELECT begun() UNION ALL SELECT n + 1 FROM r)"
    database.execute(endless + " SELECT count(*) FROM r").fetchall()
    """
CHAINING = """
    from signal import signal as install
    turn(1)

    def handler(number, frame):
        if callable(previous):
            previous(number, frame)
        else:
            install(number, previous)
            os.kill(os.getpid(), number)

    previous = install(signal.SIGTERM, handler)
    pause()
    """
ASYNCIO = """
    import asyncio

    async def main():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
        turn(1)

    asyncio.run(main())
    pause()
    """
GEVENT = """
    from gevent import monkey
    {}
    print("paused", flush=True)
    time.sleep(60)
    """
HOSTS = {
    "in a long call into C": ENDLESS_QUERY,
    "chaining to the previous handler": CHAINING,
    "after asyncio has restored the default": ASYNCIO,
    "patched by gevent first": GEVENT.format("monkey.patch_all(); turn(1)"),
    "patched by gevent later": GEVENT.format("turn(1); monkey.patch_all()"),
    "after closing every descriptor": "turn(1); os.closerange(3, 256); pause()",
}


@pytest.mark.parametrize("exporting", [True, False])
@pytest.mark.parametrize("host", HOSTS)
def test_it_dies_by_the_signal(tmp_path, collector, host, exporting):
    if "gevent" in host:
        pytest.importorskip("gevent")
    with started(harness(tmp_path, HOSTS[host]), collector.env() if exporting else {}) as process:
        time.sleep(0.1)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    assert_whole(collector.spans, 2 if exporting else 0)


@pytest.mark.parametrize("env", [{}, {"AGENT_OTEL_EXPORT": "sidecar"}])
def test_with_nothing_to_send_nothing_is_installed(tmp_path, env):
    source = """
        import _signal
        before = _signal.getsignal
        turn(1)
        assert (_signal.getsignal, before(signal.SIGTERM)) == (before, _signal.SIG_DFL)
        """
    run(harness(tmp_path, source), env)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's one-shot handlers")
def test_a_signal_that_a_thread_outside_python_takes_still_ends_the_process(tmp_path, collector):
    source = """
        import ctypes
        first = threading.Thread(target=turn, args=(1,))
        first.start()
        first.join()
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        libc.pthread_create(ctypes.byref(thread), None, libc["raise"], ctypes.c_void_p(15))
        time.sleep(30)
        """
    run(harness(tmp_path, source), collector.env(), expect=-signal.SIGTERM)
    assert_whole(collector.spans, 2)


def test_an_ignored_signal_stays_ignored(tmp_path, collector):
    source = """
        turn(0)
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.7)
        """
    run(harness(tmp_path, source), collector.env())


def test_a_signal_that_comes_as_the_catching_begins_is_not_lost(tmp_path):
    source = """
        from agent_otel.process import sigterm

        if hasattr(os, "sched_setaffinity"):  # Then a new thread has to wait for its turn.
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        for _ in range(100):
            reading, writing = os.pipe()
            if (child := os.fork()) == 0:
                os.nice(5)
                sigterm.catch(sigterm.die, on_main_thread=False)
                os.write(writing, b".")
                time.sleep(20)
                os._exit(0)
            os.read(reading, 1)
            os.kill(child, signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
            os.close(reading), os.close(writing)
        """
    run(harness(tmp_path, source))
