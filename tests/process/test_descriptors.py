"""Whatever a host does with descriptors, its files stay its own and our spans arrive."""

import pytest

from support.delivery import assert_whole, harness, journal_bytes, reported, unfinished
from support.processes import posix_only, run

pytestmark = posix_only

# The host's files and sockets take over every number that we may have had.
TAKING_OVER = """
    import socket, tempfile
    kinds = {{
        "file": lambda: open(os.urandom(8).hex(), "w+b", buffering=0),
        "deleted file": lambda: tempfile.TemporaryFile(buffering=0),
    }}
    with agent_trace.interaction():
        steps(1)
        agent_trace.flush()
        os.closerange(3, 256)
        files = [kinds[{kind!r}]() for _ in range(100)]
        for file in files:
            file.write(b"PRIVATE UPLOAD\\n")

        def untouched():
            return all(os.pread(file.fileno(), 99, 0) == b"PRIVATE UPLOAD\\n" for file in files)

        {then}
        steps(1)
        time.sleep(0.3)
        steps(1)
    report(flushed=agent_trace.flush(), untouched=untouched())
    """
FORK = "assert not (os.wait()[1] if os.fork() else (turn(0), os._exit(not untouched())))"
ANOTHER_SENDER = "subprocess.run([sys.executable, '-m', 'agent_otel', 'ship'])"


@pytest.mark.parametrize("kind", ["file", "deleted file"])
@pytest.mark.parametrize("then", ["", FORK, "agent_otel.configure()"], ids=["on", "fork", "anew"])
def test_files_that_get_our_numbers_are_left_alone(tmp_path, journal, collector, kind, then):
    command = harness(tmp_path, TAKING_OVER.format(kind=kind, then=then))
    facts = reported(command, {**collector.env(), "PYTHONWARNINGS": "ignore"}, cwd=tmp_path)

    assert (facts["untouched"], facts["flushed"], facts["stderr"]) == (True, True, "")
    assert b"PRIVATE" not in journal_bytes(journal)
    assert_whole(collector.spans, 4 + (then == FORK))
    assert unfinished(collector.spans) == []


def test_a_process_that_was_taken_for_dead_goes_on_sending(tmp_path, collector):
    source = f"turn(1); agent_trace.flush(); os.closerange(3, 256); {ANOTHER_SENDER}; turn(1)"
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 4)


def test_a_socket_that_gets_our_number_is_not_sent_spans(tmp_path, collector):
    source = """
        import socket
        turn(1)
        agent_trace.flush()
        os.closerange(3, 256)
        ends = [end for _ in range(50) for end in socket.socketpair()]
        turn(1)
        assert agent_trace.flush()
        for end in ends:
            end.send(b".")
        assert {end.recv(99) for end in ends} == {b"."}
        """
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 4)
