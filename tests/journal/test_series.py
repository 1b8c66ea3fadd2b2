"""Whatever is written comes back, in order, from any position and after any cut."""

import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_otel.export.expiry import expire_content
from agent_otel.journal import locks, reader
from agent_otel.journal.records import FORMAT, VERSION, Header, Log
from agent_otel.journal.series import BEGINNING, Series
from agent_otel.journal.writer import Writer

WRITER = "0123456789abcdef"
values = st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300)
attributes = st.dictionaries(st.text(max_size=8) | st.just("content"), values, max_size=3)
logs = st.builds(Log, st.text(), st.integers(0, 100), attributes, content=st.none() | attributes)
some_logs = st.lists(logs, max_size=12)
quick = settings(max_examples=50)


def writer_in(folder, **options):
    return Writer(Path(folder), Header(FORMAT, VERSION, WRITER, 1, {}), **options)


def written(folder, records, **options):
    writer = writer_in(folder, **options)
    for record in records:
        writer.write(record)
    writer.close()
    return Series(Path(folder), WRITER)


def logs_from(series, start=BEGINNING):
    entries = ((place, reader.parse(line)) for place, line in series.lines(start, series.end()))
    return [(place, record) for place, record in entries if isinstance(record, Log)]


def records_of(series):
    return [record for _, record in logs_from(series)]


@quick
@given(some_logs, st.integers(1, 2000))
def test_records_come_back_from_any_position_across_rotations(records, file_bytes):
    with tempfile.TemporaryDirectory() as folder:
        series = written(folder, records, file_bytes=file_bytes)
        entries = logs_from(series)
        assert [record for _, record in entries] == records
        for index, (place, record) in enumerate(entries):
            assert (logs_from(series, place), series.record_at(place)) == (entries[index:], record)


@quick
@given(some_logs, st.floats(0, 1))
def test_a_file_cut_anywhere_gives_the_records_before_the_cut(records, share):
    with tempfile.TemporaryDirectory() as folder:
        series = written(folder, records)
        (file,) = Path(folder).glob("*.jsonl")
        data = file.read_bytes()
        file.write_bytes(kept := data[: int(len(data) * share)])
        assert records_of(series) == records[: max(0, kept.count(b"\n") - 1)]


@quick
@given(some_logs, st.integers(0, 101))
def test_expiry_removes_only_old_content_and_moves_nothing(records, cutoff):
    with tempfile.TemporaryDirectory() as folder:
        series = written(folder, records)
        expected = logs_from(series)
        for _, record in expected:
            record.content = None if record.time < cutoff else record.content
        clean = expire_content(next(Path(folder).glob("*.jsonl")), cutoff)
        assert logs_from(series) == expected
        assert clean == all(record.content is None for _, record in expected)


def test_a_series_is_read_past_a_missing_file(tmp_path):
    records = [Log("event", time, {}) for time in range(5)]
    series = written(tmp_path, records, file_bytes=1)
    next(file for file in tmp_path.glob("*.jsonl") if b'"time":2' in file.read_bytes()).unlink()
    assert records_of(series) == records[:2] + records[3:]


def test_a_writer_is_alive_until_it_closes(tmp_path):
    writer = writer_in(tmp_path)
    assert locks.is_alive(tmp_path, WRITER)
    writer.close()
    assert not locks.is_alive(tmp_path, WRITER)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_a_signal_handler_may_write_at_any_moment(tmp_path):
    writer, interruptions = writer_in(tmp_path, file_bytes=2000), []

    def interrupt(*_):
        interruptions.append(Log("handler", len(interruptions), {}))
        writer.write(interruptions[-1])

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.0005, 0.0005)
    count = 0
    try:
        while len(interruptions) < 50:
            writer.write(Log("main", count := count + 1, {}))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    writer.close()
    records = records_of(Series(tmp_path, WRITER))
    assert [r.time for r in records if r.name == "main"] == list(range(1, count + 1))
    assert [r for r in records if r.name == "handler"] == interruptions
