"""The harness keeps running whatever happens to its journal, and every loss is counted."""

import json
import os
import re
import sys
import time

import pytest

from support.collector import wait_until
from support.delivery import assert_whole, harness, journal_bytes, reported, started, unfinished
from support.processes import cli, posix_only, run

SIDECAR = {"AGENT_OTEL_EXPORT": "sidecar"}
DAY = 86400


def data_files(folder):
    return sorted(folder.glob("*.jsonl"))


def age(folder, days):
    then = time.time() - days * DAY
    for path in folder.rglob("*"):
        os.utime(path, (then, then))


def test_with_the_journal_off_nothing_is_written_and_all_is_sent(tmp_path, journal, collector):
    command = harness(tmp_path, "turn(2000); report(flushed=agent_trace.flush())")
    facts = reported(command, {**collector.env(), "AGENT_OTEL_JOURNAL": "off"})
    assert (facts["flushed"], facts["journal"], facts["stderr"]) == (True, "memory", "")
    assert_whole(collector.spans, 2001)
    assert not journal.exists()


def test_a_folder_that_cannot_be_made_falls_back_to_memory(tmp_path, journal, collector):
    journal.write_text("a file is in the way")
    facts = reported(
        harness(tmp_path, "turn(); report(flushed=agent_trace.flush())"), collector.env()
    )
    assert (facts["flushed"], facts["journal"]) == (True, "memory")
    assert str(journal) in facts["journal_reason"]
    assert facts["stderr"].count("\n") == 1 and "AGENT_OTEL_DIR" in facts["stderr"]
    assert_whole(collector.spans, 11)


def test_memory_is_bounded_and_what_overflows_is_counted_exactly(tmp_path, down):
    source = """
        from agent_otel.journal import writer
        writer.MEMORY_SEGMENTS = 2
        turn(4999)
        report()
        pause()
        report(flushed=agent_trace.flush())
        """
    env = {**down.env(), "AGENT_OTEL_JOURNAL": "off"}
    with started(harness(tmp_path, source), env, paused=False) as process:
        before = json.loads(process.stdout.readline())
        down.listen()
        after = json.loads(process.communicate("\n")[0].splitlines()[-1])
    assert 0 < before["dropped"] == after["dropped"] == 5000 - len(down.spans)
    assert (after["flushed"], after["sent"], after["waiting"]) == (False, before["waiting"], 0)


def test_lost_audit_events_are_counted_too(tmp_path, journal, collector):
    env = collector.env("logs")
    small_files = {**env, **SIDECAR, "AGENT_OTEL_MAX_SIZE": "2MB"}
    run(harness(tmp_path, "for _ in range(300): turn(0)"), small_files)
    data_files(journal)[0].unlink()
    said = cli("ship", env=env, expect=1).stderr
    assert f"lost {600 - len(collector.logs)} audit events" in said


FULL_DISK = """
    import resource
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def room(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with agent_trace.interaction():
        room(3000)
        steps(50)
        room(0)
        steps(50)
        during = agent_trace.flush(0) or agent_trace.health().journal
        {}
    """


@posix_only
def test_a_full_disk_loses_nothing_while_the_collector_works(tmp_path, collector):
    source = FULL_DISK.format("report(during=during, flushed=agent_trace.flush())")
    facts = reported(harness(tmp_path, source), collector.env())
    assert (facts["during"], facts["flushed"], facts["sent"]) == ("memory", True, 100)
    assert_whole(collector.spans, 101)


@posix_only
def test_records_return_to_the_disk_when_it_has_room_again(tmp_path, collector):
    source = FULL_DISK.format(
        "room(resource.RLIM_INFINITY); agent_trace.flush(0); report(); os._exit(0)"
    )
    assert reported(harness(tmp_path, source), SIDECAR)["journal"] == "disk"
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 101)


@posix_only
def test_a_folder_deleted_under_a_running_process_is_made_again(tmp_path, collector):
    source = """
        import shutil
        with agent_trace.interaction():
            steps(3)
            agent_trace.flush()
            steps(3)
            shutil.rmtree(os.environ["AGENT_OTEL_DIR"])
            steps(3)
            report(flushed=agent_trace.flush())
            os._exit(0)
        """
    facts = reported(harness(tmp_path, source), collector.env())
    assert (facts["flushed"], facts["journal"], facts["sent"]) == (True, "disk", 9)
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 10)


@posix_only
def test_a_folder_deleted_after_the_last_record_stays_deleted(tmp_path, journal, collector):
    source = "import shutil; turn(); time.sleep(0.1); shutil.rmtree(os.environ['AGENT_OTEL_DIR'])"
    env = {**collector.env(), "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    assert run(harness(tmp_path, source), env).stderr == ""
    assert_whole(collector.spans, 11)
    assert not journal.exists()


def test_a_torn_or_corrupt_line_costs_only_itself(tmp_path, journal, collector):
    run(harness(tmp_path, "turn()"), SIDECAR)
    (file,) = data_files(journal)
    lines = file.read_bytes().splitlines(keepends=True)
    lines[3] = lines[3][:60] + b"\x00\xff\n"
    lines[5] = re.sub(rb'"trace_id":"\w+"', b'"trace_id":"zz"', lines[5])
    file.write_bytes(b"".join(lines)[:-20])

    done = cli("ship", env=collector.env(), expect=1)
    # The spans whose end was lost still have their start.
    assert_whole(collector.spans, 10)
    assert "damaged" in done.stderr
    assert "Nothing was waiting" in cli("ship", env=collector.env()).stdout


def test_a_lost_header_withholds_content_but_not_the_spans(tmp_path, journal, collector):
    source = 'agent_trace.interaction(prompt="Tuesday").start().end()'
    run(harness(tmp_path, source), {**collector.env(), **SIDECAR, "AGENT_OTEL_CONTENT": "local"})
    (file,) = data_files(journal)
    file.write_bytes(b"#" + file.read_bytes())
    cli("ship", env={**collector.env(), "AGENT_OTEL_CONTENT": "export"})
    assert_whole(collector.spans, 1)
    assert "Tuesday" not in repr(collector.spans)


def test_ship_names_a_file_whose_endpoint_is_unknown(tmp_path, journal, collector):
    run(harness(tmp_path, "turn()"))
    (file,) = data_files(journal)
    file.write_bytes(b"# a note\n" + file.read_bytes())
    assert "its first line is damaged" in cli("ship", env=collector.env()).stdout
    cli("ship", "--redirect", env=collector.env())
    assert_whole(collector.spans, 11)


def test_a_file_of_a_newer_format_is_left_alone(tmp_path, journal, collector):
    run(harness(tmp_path, "turn()"), {**collector.env(), **SIDECAR})
    (file,) = data_files(journal)
    file.write_bytes(newer := file.read_bytes().replace(b'"version":1', b'"version":99'))
    age(journal, 100)

    assert "Upgrade" in run(harness(tmp_path, "turn(1)"), collector.env()).stderr
    assert "Upgrade" in cli("ship", env=collector.env(), expect=1).stderr
    assert_whole(collector.spans, 2)
    assert file.read_bytes() == newer


def test_the_size_cap_takes_caches_and_delivered_files_first(tmp_path, journal, collector, down):
    run(harness(tmp_path, "turn(499)"), {**down.env(), **SIDECAR})
    undelivered = data_files(journal)
    cache = journal / "cache" / "agent-otel.tables"
    cache.mkdir(parents=True)
    (cache / "part").write_bytes(bytes(500_000))
    done = run(harness(tmp_path, "turn(4000)"), {**collector.env(), "AGENT_OTEL_MAX_SIZE": "3MB"})
    cli("ship", env={**collector.env(), "AGENT_OTEL_MAX_SIZE": "1MB"})

    assert done.stderr == ""
    assert sum(file.stat().st_size for file in data_files(journal)) < 1_000_000
    assert undelivered[0].exists() and not cache.exists()


def test_undelivered_spans_that_the_cap_takes_are_counted_and_said(tmp_path, journal, down):
    run(
        harness(tmp_path, "for _ in range(500): turn(9)"), {**SIDECAR, "AGENT_OTEL_MAX_SIZE": "4MB"}
    )
    done = run(harness(tmp_path, "turn(99)"), {**SIDECAR, "AGENT_OTEL_MAX_SIZE": "1MB"})
    lost = int(re.search(r"with ([\d,]+) spans had to go", done.stderr)[1].replace(",", ""))

    down.listen()
    assert f"lost {lost:,} spans" in cli("ship", env=down.env(), expect=1).stderr
    assert len(down.spans) == 5100 - lost


def test_the_age_cap_covers_every_worktree(tmp_path, monkeypatch):
    monkeypatch.delenv("AGENT_OTEL_DIR")
    root = tmp_path / "state" / "agent-otel"
    for name in ("old", "new"):
        (tmp_path / name / ".git").mkdir(parents=True)
    run(harness(tmp_path, "turn()"), cwd=tmp_path / "old")
    age(root, 31)
    run(harness(tmp_path, "turn()"), cwd=tmp_path / "new")
    assert [folder.name[:4] for folder in root.iterdir()] == ["new-"]


@pytest.mark.parametrize("shipped", [False, True])
def test_content_expires_before_structure(tmp_path, journal, collector, shipped):
    source = """
        with agent_trace.interaction(prompt="the plan for Tuesday"):
            steps(2)
        """
    env = {**collector.env("traces", "logs"), "AGENT_OTEL_CONTENT": "export"}
    run(harness(tmp_path, source), env if shipped else {**env, **SIDECAR})
    (file,) = data_files(journal)
    size = file.stat().st_size
    run(harness(tmp_path, "agent_otel.configure()"))
    assert b"Tuesday" in journal_bytes(journal)

    run(harness(tmp_path, "agent_otel.configure()"), {"AGENT_OTEL_CONTENT_MAX_AGE": "1ms"})
    assert b"Tuesday" not in journal_bytes(journal)
    assert file.stat().st_size == size
    cli("ship", env=env)
    assert_whole(collector.spans, 3)


@posix_only
def test_every_file_is_private(tmp_path, journal, collector):
    env = {**collector.env("traces", "logs", "metrics"), "AGENT_OTEL_MAX_SIZE": "1MB"}
    run(harness(tmp_path, "os.umask(0); turn(300)"), {**env, "AGENT_OTEL_CONTENT": "local"})
    assert {path.stat().st_mode & 0o77 for path in (journal, *journal.rglob("*"))} == {0}


def test_old_records_are_sent_before_the_age_cap_takes_them(tmp_path, journal, down):
    run(harness(tmp_path, "turn()"), down.env())
    age(journal, 31)
    run(harness(tmp_path, "turn(0)"))
    down.listen()
    assert run(harness(tmp_path, "turn(0)"), down.env()).stderr == ""
    assert_whole(down.spans, 12)


@pytest.mark.parametrize(("days", "tries"), [(31, True), (61, False)])
def test_old_records_go_once_their_collector_has_had_its_chance(
    tmp_path, journal, down, days, tries
):
    run(harness(tmp_path, "turn()"), down.env())
    age(journal, days)
    said = run(harness(tmp_path, "turn(0)"), down.env() if tries else {}).stderr
    assert "1 undelivered file with 11 spans had to go" in said


@pytest.mark.parametrize("limit", [{"AGENT_OTEL_MAX_SIZE": "1MB"}, {"AGENT_OTEL_JOURNAL": "off"}])
def test_a_burst_past_a_limit_reaches_a_working_collector(tmp_path, collector, limit):
    source = "turn(0); agent_trace.flush()\nfor _ in range(400): turn(99); time.sleep(0.002)"
    assert run(harness(tmp_path, source), {**collector.env(), **limit}).stderr == ""
    assert_whole(collector.spans, 40_001)


def test_a_burst_past_the_cap_reaches_a_working_sidecar(tmp_path, journal, collector):
    run(harness(tmp_path, "turn(0)"), SIDECAR)
    follow = [sys.executable, "-m", "agent_otel", "ship", "--follow"]
    with started(follow, collector.env(), paused=False):
        wait_until(lambda: list(journal.glob("state/*.sidecar-traces")))
        run(harness(tmp_path, "turn(9999)"), {**SIDECAR, "AGENT_OTEL_MAX_SIZE": "1MB"})
        wait_until(lambda: len(collector.spans) == 10_001)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ({}, {"AGENT_OTEL_MAX_AGE": "1d"}),
        ({}, {"AGENT_OTEL_MAX_SIZE": "10kB"}),
        ({"AGENT_OTEL_MAX_AGE": "400d"}, {}),
    ],
)
def test_a_worktree_is_held_to_its_own_caps(tmp_path, monkeypatch, own, other):
    monkeypatch.delenv("AGENT_OTEL_DIR")
    for name in "ab":
        (tmp_path / name / ".git").mkdir(parents=True)
    run(harness(tmp_path, "turn(99)"), own, cwd=tmp_path / "a")
    age(tmp_path / "state", 100 if own else 5)
    run(harness(tmp_path, "turn(99)"), other, cwd=tmp_path / "b")
    assert json.loads(cli("audit", "--json", cwd=tmp_path / "a").stdout)["spans"] == 100


def test_a_long_spans_start_outlives_the_file_that_it_began_in(tmp_path, journal, collector):
    source = "with agent_trace.interaction():\n steps(999); agent_trace.flush(); os._exit(0)"
    run(harness(tmp_path, source), {**collector.env(), "AGENT_OTEL_MAX_SIZE": "4MB"})
    assert len(data_files(journal)) > 1
    data_files(journal)[0].unlink()
    cli("ship", env=collector.env())
    assert_whole(collector.spans, 1000)


@posix_only
@pytest.mark.parametrize("pattern", ["state/*.alive", "state/*.*", "state/*/*", "state/**/*.*"])
def test_a_cleaner_does_not_make_a_live_process_look_dead(tmp_path, journal, collector, pattern):
    source = "with agent_trace.interaction():\n steps(999); agent_trace.flush(); pause(); steps(5)"
    env = {**collector.env(), "AGENT_OTEL_MAX_SIZE": "4MB"}
    with started(harness(tmp_path, source), env) as server:
        for file in list(journal.glob(pattern)):
            file.unlink()
        run(harness(tmp_path, "agent_otel.configure()", "other.py"), env)
        assert "still recording" in cli("clean", "--dry-run").stdout
        server.communicate("\n")
    assert_whole(collector.spans, 1005)
    assert unfinished(collector.spans) == []


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs to start as root")
@pytest.mark.parametrize("steps", ["start(); drop()", "drop(); start()"])
def test_a_process_that_cannot_reach_its_folder_sends_from_memory(tmp_path, collector, steps):
    source = f"""
        agent_otel.configure(journal=False)
        turn(0)
        agent_trace.flush()  # The next user may not be able to read our modules.

        start = lambda: (agent_otel.configure(), turn(4))
        drop = lambda: os.setuid(65534)
        {steps}
        turn(4)
        report(flushed=agent_trace.flush())
        turn(4)
        """
    tmp_path.chmod(0o700)
    facts = reported(harness(tmp_path, source), collector.env())
    assert (facts["flushed"], facts["journal"]) == (True, "memory")
    assert facts["stderr"].count("\n") == 1
    assert_whole(collector.spans, 16)


@posix_only
def test_pool_workers_send_what_they_cannot_write(tmp_path, journal, collector):
    source = """
        import multiprocessing

        if __name__ == "__main__":
            with agent_trace.interaction(), multiprocessing.Pool(2) as pool:
                pool.map(steps, [1] * 20)
        """
    journal.write_text("a file is in the way")
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 21)


@posix_only
def test_the_end_of_a_span_puts_a_deleted_folder_back(tmp_path):
    source = """
        import shutil
        with agent_trace.interaction() as root:
            root.outcome("completed")
            shutil.rmtree(os.environ["AGENT_OTEL_DIR"])
            time.sleep(0.3)
        os._exit(0)
        """
    run(harness(tmp_path, source))
    assert json.loads(cli("audit", "--json").stdout)["outcomes"] == {"completed": 1}
