"""However a process ends or forks, its spans arrive once."""

import multiprocessing
import signal
import sys
import time

import pytest

from support.collector import SILENCE, Collector, Reply, wait_until
from support.delivery import assert_whole, harness, reported, started, unfinished
from support.processes import cli, posix_only, run

INSIDE_A_TURN = """
    with agent_trace.interaction():
        steps(9)
        with agent_trace.tool("bash"):
            {}
    """
OPEN_SPANS = ["execute_tool bash", "interaction"]


@pytest.mark.parametrize("sender", ["ship", "the next process"])
def test_what_a_killed_process_left_is_delivered(tmp_path, collector, sender):
    env = {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    run(harness(tmp_path, INSIDE_A_TURN.format("os._exit(9)")), env, expect=9)
    for _ in range(2):
        if sender == "ship":
            cli("ship", env=env)
        else:
            run(harness(tmp_path, "agent_otel.configure()"), env)
    assert_whole(collector.spans, 11)
    assert unfinished(collector.spans) == OPEN_SPANS


def test_a_live_process_keeps_its_open_spans_until_it_is_killed(tmp_path, collector):
    source = INSIDE_A_TURN.format("agent_trace.flush(); pause()")
    with started(harness(tmp_path, source), collector.env()):
        cli("ship", env=collector.env())
        run(harness(tmp_path, "agent_otel.configure()", "other.py"), collector.env())
        assert (len(collector.spans), unfinished(collector.spans)) == (9, [])
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 11)
    assert unfinished(collector.spans) == OPEN_SPANS


@posix_only
def test_sigterm_flushes_and_then_kills(tmp_path, either):
    with started(harness(tmp_path, INSIDE_A_TURN.format("pause()")), either.env()) as process:
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert_whole(either.spans, 11)
    assert unfinished(either.spans) == OPEN_SPANS


@posix_only
def test_sigterm_in_the_middle_of_recording_does_not_deadlock(tmp_path, collector):
    source = """
        def interrupt(descriptor, line, write=os.write):
            os.write = write
            signal.raise_signal(signal.SIGTERM)

        with agent_trace.interaction():
            steps(5)
            os.write = interrupt
            steps(1)
        """
    done = run(harness(tmp_path, source), collector.env(), expect=-signal.SIGTERM)
    assert done.stderr == ""
    assert len(collector.spans) >= 6


@posix_only
def test_sigterm_in_the_middle_of_the_exit_lets_it_finish(tmp_path, collector):
    source = """
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "agent_otel.export.housekeeping":
                signal.raise_signal(signal.SIGTERM)

        turn(5)
        sys.addaudithook(interrupt)
        """
    done = run(harness(tmp_path, source), collector.env(), expect=-signal.SIGTERM)
    assert done.stderr == ""
    assert_whole(collector.spans, 6)


@posix_only
@pytest.mark.parametrize("order", ["handle(); turn(1)", "turn(1); handle()"])
def test_a_hosts_own_sigterm_handler_decides(tmp_path, collector, order):
    source = f"""
        def handle():
            def on_term(*arguments):
                if callable(previous):
                    previous(*arguments)
            previous = signal.signal(signal.SIGTERM, on_term)

        {order}
        signal.raise_signal(signal.SIGTERM)
        turn(1)
        """
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 4)


@pytest.mark.parametrize("way", ["sys.exit(3)", "signal.raise_signal(signal.SIGINT)", "1 / 0"])
def test_an_exit_through_the_blocks_delivers_them_ended(tmp_path, collector, way):
    done = run(harness(tmp_path, INSIDE_A_TURN.format(way)), collector.env(), expect=None)
    assert done.returncode != 0
    assert_whole(collector.spans, 11)
    assert unfinished(collector.spans) == []


def test_a_root_that_is_open_at_exit_is_ended_and_sent(tmp_path, either):
    source = """
        root = agent_trace.interaction().start()
        with root.use():
            steps(10)
        """
    assert run(harness(tmp_path, source), either.env()).stderr == ""
    assert_whole(either.spans, 11)
    assert unfinished(either.spans) == ["interaction"]


def test_a_turn_in_the_hosts_own_exit_hook_is_sent(tmp_path, collector):
    run(harness(tmp_path, "import atexit; atexit.register(turn, 2); turn(1)"), collector.env())
    assert_whole(collector.spans, 5)


def test_a_first_span_in_an_exit_hook_is_sent(tmp_path, either):
    run(harness(tmp_path, "import atexit; atexit.register(turn, 2)"), either.env())
    assert_whole(either.spans, 3)


def seconds_to_exit(tmp_path, env):
    with started(harness(tmp_path, "turn(); pause()"), env) as process:
        began = time.monotonic()
        output, said = process.communicate("\n")
    assert (output, process.returncode) == ("", 0)
    return time.monotonic() - began, said


def test_exit_gives_up_on_a_refusal_with_one_line(tmp_path, journal, down):
    seconds, said = seconds_to_exit(tmp_path, down.env())
    assert seconds < 7
    assert said.count("\n") == 1
    assert f"Kept in {journal}: 11 spans. Send with `agent-otel ship`" in said


def test_exit_gives_up_on_silence(tmp_path, either):
    either.respond = lambda request: SILENCE
    seconds, said = seconds_to_exit(tmp_path, either.env())
    assert seconds < 9
    assert "did not answer" in said and "11 spans" in said


def test_slow_imports_are_not_taken_for_a_silent_collector(tmp_path, collector):
    source = """
        sys.addaudithook(lambda event, a: event == "import" and a[0] == "urllib3" and time.sleep(3))
        turn()
        """
    assert run(harness(tmp_path, source), collector.env()).stderr == ""
    assert_whole(collector.spans, 11)


def test_exit_waits_for_a_slow_collector_up_to_the_deadline(tmp_path, collector):
    collector.respond = lambda request: Reply(delay=0.3)
    env = {**collector.env(), "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1"}
    assert seconds_to_exit(tmp_path, env)[1] == ""
    assert_whole(collector.spans, 11)
    assert "Kept in" in seconds_to_exit(tmp_path, {**env, "AGENT_OTEL_EXIT_TIMEOUT": "0.5"})[1]


def test_data_for_one_endpoint_never_goes_to_another_by_itself(tmp_path, collector, down):
    run(harness(tmp_path, "turn(); os._exit(0)"), down.env())
    run(harness(tmp_path, "turn()"))
    run(harness(tmp_path, "turn(1)"), collector.env())
    assert_whole(collector.spans, 2)


WORKERS = """
    import multiprocessing

    def job(number):
        steps(1, f"job-{{number}}")

    if __name__ == "__main__":
        context = multiprocessing.get_context({method!r})
        with agent_trace.interaction():
            steps(1)
            agent_trace.flush()
            steps(1)
            with context.Pool(2, maxtasksperchild={tasks}) as pool:
                pool.map(job, range(4), chunksize=1)
            worker = context.Process(target=job, args=(4,))
            worker.start()
            worker.join()
    """


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing_loses_and_repeats_nothing(tmp_path, either, method):
    run(harness(tmp_path, WORKERS.format(method=method, tasks=None)), either.env())
    assert_whole(either.spans, 8)
    assert (len({span["trace_id"] for span in either.spans}), unfinished(either.spans)) == (1, [])


@posix_only
def test_a_pool_worker_leaves_its_last_spans_to_a_parent_that_ships(tmp_path, collector):
    """Else `Pool.terminate()` could kill it between a request and the saving of its answer."""
    source = """
        import multiprocessing

        with agent_trace.interaction():
            pool = multiprocessing.get_context("fork").Pool(1)
            pool.apply(steps, [3])
            pool.close()
            pool.join()
        os._exit(0)
        """
    env = {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    run(harness(tmp_path, source), env)
    assert not collector.spans

    cli("ship", env=env)
    assert_whole(collector.spans, 4)


@posix_only
def test_a_worker_dies_on_sigterm_however_soon_it_comes(tmp_path, collector):
    source = """
        import multiprocessing

        def work(ready):
            with agent_trace.tool("bash"):
                ready.send(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
                time.sleep(60)

        def ended(target, *arguments, wait=lambda: True):
            worker = multiprocessing.get_context("fork").Process(target=target, args=arguments)
            worker.start()
            assert wait()
            worker.terminate()
            worker.join()
            return worker.exitcode

        ours, theirs = multiprocessing.Pipe()
        with agent_trace.interaction():
            codes = [ended(time.sleep, 1) for _ in range(20)]
            codes.append(ended(work, theirs, wait=ours.recv))
        report(codes=codes)
        """
    assert set(reported(harness(tmp_path, source), collector.env())["codes"]) == {-signal.SIGTERM}
    assert_whole(collector.spans, 2)
    assert unfinished(collector.spans) == ["execute_tool bash"]


@posix_only
def test_workers_deliver_although_their_parent_records_nothing(tmp_path, collector):
    source = """
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            pool.map(turn, [0] * 4, chunksize=1)
            pool.close()
            pool.join()
        """
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 4)


@posix_only
def test_a_forked_worker_exports_by_itself_and_repeats_nothing(tmp_path, either):
    source = """
        turn(1)
        agent_trace.flush()
        turn(1)
        if os.fork() == 0:
            turn(2)
            report(flushed=agent_trace.flush(20))
            os._exit(0)
        os.wait()
        """
    facts = reported(harness(tmp_path, source), either.env())
    assert (facts["flushed"], facts["recorded"], facts["sent"]) == (True, 3, 3)
    assert_whole(either.spans, 7)


@posix_only
def test_forks_while_the_shipper_is_busy_do_not_hang(tmp_path, either):
    source = """
        for _ in range(12):
            turn(0)
            agent_trace.flush(0)
            time.sleep(0.01)
            if os.fork() == 0:
                turn(0)
                os._exit(not agent_trace.flush(20))
        report(failed=[os.wait()[1] for _ in range(12)])
        """
    assert not any(reported(harness(tmp_path, source), either.env())["failed"])
    assert_whole(either.spans, 24)


@posix_only
def test_a_child_forked_during_a_slow_grpc_call_is_shipped_by_its_parent(tmp_path):
    source = """
        turn(0)
        agent_trace.flush(0)
        pause()
        if os.fork() == 0:
            turn(1)
            os._exit(not agent_trace.flush(30))
        sys.exit(bool(os.wait()[1]))
        """
    with Collector("grpc") as collector:
        collector.script.append(Reply(delay=1.5))
        with started(harness(tmp_path, source), collector.env()) as process:
            wait_until(lambda: collector.requests)
            process.communicate("\n")
    assert process.returncode == 0
    assert_whole(collector.spans, 3)


@posix_only
def test_a_surviving_fork_does_not_keep_its_dead_parent_alive(tmp_path, collector):
    source = INSIDE_A_TURN.format("os._exit(0) if os.fork() else (pause(), os._exit(0))")
    with started(harness(tmp_path, source), collector.env()) as parent:
        parent.wait()
        cli("ship", env=collector.env())
    assert unfinished(collector.spans) == OPEN_SPANS


def test_a_parent_ships_for_children_that_have_no_endpoint(tmp_path, collector):
    lingering = harness(
        tmp_path,
        "with agent_trace.interaction(), agent_trace.tool('t'): pass\nsys.stdin.read()",
        "lingering.py",
    )
    killed = harness(tmp_path, INSIDE_A_TURN.format("os._exit(1)"), "killed.py")
    source = f"""
        with agent_trace.interaction():
            subprocess.run({killed!r}, env={{}})
            child = subprocess.Popen({lingering!r}, env={{}}, stdin=subprocess.PIPE)
            pause()
        """
    with started(harness(tmp_path, source), collector.env("traces", "logs")) as parent:
        wait_until(lambda: len(collector.spans) == 13)
        parent.communicate("\n")
    assert_whole(collector.spans, 14)
    assert "lingering" in {log["resource"]["service.name"] for log in collector.logs}


def test_two_shippers_never_send_the_same_span(tmp_path):
    with Collector() as collector:
        collector.respond = lambda request: Reply(delay=0.05)
        env = {**collector.env(), "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "10"}
        for _ in range(2):
            run(harness(tmp_path, "turn(99)"), {**env, "AGENT_OTEL_EXPORT": "sidecar"})
        ship = [sys.executable, "-m", "agent_otel", "ship"]
        with started(ship, env, paused=False) as one, started(ship, env, paused=False) as other:
            assert (one.wait(), other.wait()) == (0, 0)
    assert_whole(collector.spans, 200)


def test_exit_leaves_most_of_other_processes_backlog_for_later(tmp_path, collector):
    env = {**collector.env(), "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1"}
    run(harness(tmp_path, "turn(199); os._exit(0)"), env)
    collector.respond = lambda request: Reply(delay=0.1)
    seconds, said = seconds_to_exit(tmp_path, env)
    assert (seconds < 10, said) == (True, "")
    assert 11 < len(collector.spans) < 211

    collector.respond = lambda request: None
    run(harness(tmp_path, "agent_otel.configure(); assert agent_trace.flush(60)"), env)
    assert_whole(collector.spans, 211)


@pytest.mark.parametrize(
    "held",
    [
        "agent_trace.step('dropped').start()",
        "paused(); next(held)",
        "agent_trace.step('dropped').start(); agent_otel.configure()",
    ],
)
def test_a_finaliser_never_waits_for_the_collector(tmp_path, collector, held):
    source = f"""
        def paused():
            with agent_trace.interaction():
                yield

        held = {held}
        began = time.monotonic()
        del held
        report(took=time.monotonic() - began)
        os._exit(0)
        """
    collector.respond = lambda request: SILENCE
    env = {**collector.env(), "AGENT_OTEL_EXPORT": "sync"}
    facts = reported(harness(tmp_path, source), env)
    assert (facts["took"] < 2, facts["stderr"]) == (True, "")


@pytest.mark.parametrize("before", ["", "turn(0)", "turn(0); agent_trace.flush()"])
def test_gevent_may_patch_at_any_time(tmp_path, collector, before):
    pytest.importorskip("gevent")
    source = f"""
        {before}
        from gevent import monkey
        monkey.patch_all()
        import subprocess, urllib3
        urllib3.util.create_urllib3_context()
        with agent_trace.interaction():
            subprocess.check_call([sys.executable, "-c", "import os; os.environ['TRACEPARENT']"])
        """
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 1 + bool(before))
