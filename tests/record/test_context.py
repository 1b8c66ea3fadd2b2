import asyncio
import contextlib
import contextvars
import gc
import inspect
import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import trace

from agent_otel import agent_trace
from agent_otel.testing import capture

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def mark(name="mark"):
    with agent_trace.step(name):
        pass


def produce():
    with agent_trace.tool("producer"):
        yield 1
        mark("own")
        yield 2


async def produce_async():
    async with agent_trace.tool("producer"):
        await asyncio.gather(asyncio.to_thread(mark, "own"))
        yield 1
        yield 2


def test_a_block_in_a_plain_generator_does_not_capture_its_consumer(recorded):
    with agent_trace.interaction():
        for _ in produce():
            mark("consumer")
        mark("after")

    assert recorded.outline() == [
        "interaction",
        "  execute_tool producer",
        "    step own",
        "  step consumer",
        "  step consumer",
        "  step after",
    ]


@pytest.mark.parametrize("resume_in", ["a block", "a copied context"])
def test_a_plain_generator_finds_its_block_wherever_it_is_resumed(recorded, resume_in):
    with agent_trace.interaction() as turn:
        items = produce()
        for _ in range(3):
            if resume_in == "a block":
                with agent_trace.hook("pull"):
                    next(items, None)
            else:
                contextvars.copy_context().run(next, items, None)
        assert agent_trace.current() is turn

    assert recorded.one("step own").parent_id == recorded.one("tool").span_id


def test_breaking_out_of_an_async_generator_leaves_no_trace_in_the_caller(recorded, caplog):
    async def run():
        with agent_trace.interaction():
            async for _ in produce_async():
                break
            mark("at once")
            await asyncio.sleep(0.01)
            await asyncio.create_task(asyncio.to_thread(mark, "later"))
        mark("outside")

    asyncio.run(run())
    assert recorded.outline() == [
        "interaction",
        "  execute_tool producer outcome=cancelled",
        "    step own",
        "  step at once",
        "  step later",
        "step outside",
    ]
    assert not caplog.records


def test_a_context_manager_made_from_a_generator_does_enclose_its_body(recorded):
    @contextlib.contextmanager
    def traced():
        with contextlib.ExitStack() as stack:
            stack.enter_context(agent_trace.tool("wrapped"))
            yield

    def generator():
        with traced():
            mark("body")
            yield

    with agent_trace.interaction():
        for _ in generator():
            mark("consumer")

    assert recorded.outline() == [
        "interaction",
        "  execute_tool wrapped",
        "    step body",
        "  step consumer",
    ]


def test_a_block_may_be_left_on_another_thread(recorded, caplog):
    with agent_trace.interaction():
        tool = agent_trace.tool("callback").__enter__()
        thread = threading.Thread(target=tool.__exit__, args=(None, None, None))
        thread.start()
        thread.join()
        mark()

    assert recorded.outline() == ["interaction", "  execute_tool callback", "  step mark"]
    assert not caplog.records


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, ThreadPool])
def test_a_pool_carries_the_context_of_each_task(recorded, make_pool):
    with agent_trace.interaction(agent="a"):
        pool = make_pool(1)
        list(pool.map(mark, "12"))
        with pool:
            with agent_trace.interaction(agent="b", new_trace=True):
                list(pool.map(mark, "3"))
            contextvars.Context().run(lambda: list(pool.map(mark, "4")))

    assert recorded.outline() == [
        *("interaction a", "  step 1", "  step 2"),
        *("interaction b", "  step 3"),
        "step 4",
    ]


def test_a_plain_thread_has_the_span_only_while_it_is_open(recorded):
    jobs, valid = queue.Queue(), []

    def work():
        for name in iter(jobs.get, None):
            valid.append(trace.get_current_span().get_span_context().is_valid)
            mark(name)
            jobs.task_done()

    with agent_trace.interaction():
        thread = threading.Thread(target=work)
        thread.start()
        jobs.put("during")
        jobs.join()
    jobs.put("after")
    jobs.put(None)
    thread.join()

    assert recorded.outline() == ["interaction", "  step during", "step after"]
    assert valid == [True, False] and "run" not in vars(thread)


def test_with_propagation_off_only_the_explicit_forms_carry_it():
    pool = ThreadPoolExecutor(1)
    with capture(propagate=False) as recorded, agent_trace.interaction(), pool:
        pool.submit(mark, "bare").result()
        pool.submit(agent_trace.bind(mark), "bound").result()
        pool.submit(list, agent_trace.bind(produce())).result()

    assert recorded.outline() == [
        "interaction",
        "  step bound",
        "  execute_tool producer",
        "    step own",
        "step bare",
    ]


def test_bind_ties_async_work_to_a_turn_that_has_returned(recorded):
    async def work():
        mark()

    with agent_trace.interaction():
        stream, function = agent_trace.bind(produce_async()), agent_trace.bind(work)

    async def later():
        await function()
        return [item async for item in stream]

    assert asyncio.run(later()) == [1, 2]
    assert recorded.outline() == [
        "interaction",
        "  step mark",
        "  execute_tool producer",
        "    step own",
    ]


def test_an_interaction_never_joins_a_span_of_ours_that_has_ended(recorded):
    with agent_trace.interaction("first"):
        stale = contextvars.copy_context()
    stale.run(agent_trace.interaction("second")(mark))

    assert recorded.outline() == ["interaction", "interaction", "  step mark"]


def test_a_new_trace_links_back_and_has_its_own_prompt_id(recorded):
    with agent_trace.interaction("p", "s") as first, agent_trace.interaction(new_trace=True):
        pass

    second = recorded.spans[0]
    assert second.trace_id != first.trace_id and second.links[0].span_id == first.span_id
    assert second.attributes["prompt.id"] != "p" and second.attributes["session.id"] == "s"


def test_an_interaction_joins_traceparent_unless_given_a_parent(recorded, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE}-{PARENT}-00")
    monkeypatch.setenv("TRACESTATE", "vendor=1")
    monkeypatch.setenv("AGENT_OTEL_PROMPT_ID", "inherited")
    with agent_trace.interaction():
        assert agent_trace.carrier()["traceparent"].endswith("-00")
    with agent_trace.interaction(parent={"Traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}):
        pass

    joined, given = recorded.spans
    assert (joined.trace_id, joined.parent_id, joined.trace_state) == (TRACE, PARENT, "vendor=1")
    assert (joined.flags, joined.attributes["prompt.id"]) == (0, "inherited")
    assert (given.trace_id, given.parent_id) == ("a" * 32, "b" * 16)


@pytest.mark.parametrize("value", ["junk", f"00-{'0' * 32}-{PARENT}-01", f"ff-{TRACE}-{PARENT}-01"])
def test_an_invalid_traceparent_is_ignored(recorded, monkeypatch, value):
    monkeypatch.setenv("TRACEPARENT", value)
    mark()
    assert recorded.spans[0].parent_id is None


def test_a_carrier_is_safe_as_headers_and_brings_the_ids():
    with capture(), agent_trace.interaction("prompt é\r\nX: 1", "s") as turn:
        headers = agent_trace.carrier()
    with capture() as server, agent_trace.tool("remote", parent=headers):
        pass

    assert all(value.isascii() and value.isprintable() for value in headers.values())
    assert server.spans[0].parent_id == turn.span_id
    assert server.spans[0].attributes["prompt.id"] == "prompt é\r\nX: 1"


def test_sampling_sets_only_the_flag_and_children_inherit_it(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    with capture() as recorded:
        for _ in range(400):
            agent_trace.interaction(mark)()

    assert len(recorded.spans) == 800
    for span in recorded.spans:
        assert span.flags == (int(span.trace_id[16:], 16) < 2**62)


def test_turns_that_each_start_the_next_are_released(recorded):
    turns = weakref.WeakSet()

    def turn(left, done):
        with agent_trace.interaction() as handle, agent_trace.step("schedule"):
            turns.add(handle)
            if left:
                done.get_loop().call_soon(turn, left - 1, done)
            else:
                gc.collect()
                done.set_result(len(turns))

    async def serve():
        done = asyncio.get_running_loop().create_future()
        turn(50, done)
        return await done

    assert asyncio.run(serve()) <= 2


def test_a_block_that_outlives_its_generator_stays_with_its_own_turn(recorded):
    async def handle(user):
        with agent_trace.interaction(user), contextlib.ExitStack() as stack:
            list(stack.enter_context(agent_trace.skill(name)) for name in [user])  # noqa: C400
            await asyncio.sleep(0)

    async def serve():
        await asyncio.gather(*(handle(f"user{number}") for number in range(50)))

    asyncio.run(serve())
    skills = recorded.all("skill")
    assert [span.name for span in skills] == [f"skill {s.attributes['prompt.id']}" for s in skills]
    assert len(skills) == 50


def test_a_generator_that_is_dropped_in_a_cycle_still_leaves_its_block(recorded):
    def work(cycle):
        with agent_trace.tool("held"):
            yield cycle

    cycle = []
    cycle.append(work(cycle))
    contextvars.copy_context().run(next, cycle[0])
    del cycle
    gc.collect()

    assert recorded.outline() == ["execute_tool held outcome=cancelled"]


@pytest.fixture
def around_the_test(recorded):
    with agent_trace.interaction() as turn:
        yield turn


def test_a_yield_fixtures_block_encloses_its_test(around_the_test):
    assert agent_trace.current() is around_the_test


def test_looking_at_a_handle_is_no_mistake_but_calling_another_kinds_method_is(recorded):
    with agent_trace.tool("x") as tool:
        assert dict(inspect.getmembers(tool))["missing"] == []
        with pytest.raises(ValueError, match="only other kinds"):
            tool.usage(input_tokens=1)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_span_opened_in_a_finished_generator_draws_no_other_turn_in(recorded, by_hand):
    async def handle(user):
        with agent_trace.interaction(user), contextlib.ExitStack() as stack:
            skills = [agent_trace.skill(user)]
            if by_hand:
                list(skill.__enter__() for skill in skills)  # noqa: C400
                stack.push(skills[0])
            else:
                list(stack.enter_context(skill) for skill in skills)  # noqa: C400
            await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(*(handle(f"user-{number}") for number in range(50)))

    asyncio.run(main())
    filed = [(span.name, span.attributes["prompt.id"]) for span in recorded.all("skill")]
    assert filed == [(f"skill user-{number}", f"user-{number}") for number in range(50)]
