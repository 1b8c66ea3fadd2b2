"""Pools that are not the standard library's usual two."""

import sys

import pytest

from support.delivery import assert_whole, harness
from support.processes import run


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_joblibs_reused_workers_file_each_job_under_its_own_turn(tmp_path, collector, backend):
    pytest.importorskip("joblib")
    source = f"""
        from joblib import Parallel, delayed

        @agent_trace.tool
        def job(who):
            agent_trace.current().annotate(who=who)

        if __name__ == "__main__":
            for who in ("first", "second"):
                with agent_trace.interaction(who, attributes={{"who": who}}):
                    Parallel(2, {backend!r}, batch_size=1)(delayed(job)(who) for _ in range(10))
        """
    run(harness(tmp_path, source), collector.env())
    assert_whole(collector.spans, 22)
    filed = {
        (span["attributes"]["who"], span["attributes"]["prompt.id"]) for span in collector.spans
    }
    assert filed == {("first", "first"), ("second", "second")}


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs InterpreterPoolExecutor")
def test_a_task_for_another_interpreter_gives_its_result(tmp_path):
    source = """
        from concurrent.futures import InterpreterPoolExecutor
        with agent_trace.interaction(), InterpreterPoolExecutor(1) as pool:
            assert pool.submit(pow, 2, 10).result() == 1024
        """
    run(harness(tmp_path, source))
