import asyncio
import contextlib
import functools
import gc
import inspect
import pickle
import time

import pytest

from agent_otel import agent_trace
from agent_otel.testing import capture


@agent_trace.tool(keep=["min_calls", "errors_only"])
def query(table: str, min_calls: int = 20, *, errors_only: bool = False) -> list:
    """Rows."""
    return [1, 2, 3]


@agent_trace.step
def numbers():
    with agent_trace.hook("inner"):
        yield 1
    yield 2
    return "done"


def test_a_function_keeps_its_signature_and_reports_the_defaults_it_ran_with(recorded):
    assert query("suppliers") == [1, 2, 3]

    assert (query.__name__, query.__doc__) == ("query", "Rows.")
    assert list(inspect.signature(query).parameters) == ["table", "min_calls", "errors_only"]
    attributes = recorded.one("execute_tool query").attributes
    assert attributes["agent_otel.tool.arguments"] == [
        "table:str[9]",
        "min_calls:int",
        "errors_only:bool",
    ]
    assert attributes["agent_otel.tool.argument.min_calls"] == 20
    assert attributes["agent_otel.tool.argument.errors_only"] is False
    assert attributes["agent_otel.tool.result"] == "list[3]"
    assert "suppliers" not in repr(recorded.spans)


def test_a_wrong_call_raises_the_functions_own_error(recorded):
    with pytest.raises(TypeError, match="missing 1 required"):
        query()
    assert recorded.outline() == ["execute_tool query outcome=failed error=TypeError"]


OPENERS = [
    getattr(agent_trace, name)
    for name in (
        *("interaction", "model", "tool", "permission_wait", "execution", "hook", "subagent"),
        *("handoff", "skill", "step", "context_assembly", "compaction", "decision", "evaluation"),
    )
]


@pytest.mark.parametrize("disabled", [False, True])
@pytest.mark.parametrize("called", [False, True])
@pytest.mark.parametrize("opener", OPENERS, ids=lambda opener: opener.__name__)
def test_every_opener_decorates_every_kind_of_callable(opener, called, disabled):
    decorate = opener() if called else opener

    class Agent:
        @decorate
        def method(self):
            return 1

        @decorate
        @classmethod
        def of_class(cls):
            return 2

        @decorate
        @staticmethod
        def static():
            return 3

        @decorate
        def generator(self):
            yield 4

        @decorate
        async def coroutine(self):
            return 5

        @decorate
        async def async_generator(self):
            yield 6

        async def __call__(self):
            return 7

    async def run(agent):
        values = [agent.method(), Agent.of_class(), agent.static(), *agent.generator()]
        values += [await agent.coroutine(), *[n async for n in agent.async_generator()]]
        async with opener():
            pass
        return [*values, await decorate(agent)(), decorate(functools.partial(int, "8"))()]

    with capture(disabled=disabled) as recorded:
        assert asyncio.run(run(Agent())) == [1, 2, 3, 4, 5, 6, 7, 8]

    assert [span.parent_id for span in recorded.spans] == ([] if disabled else [None] * 9)
    assert "unfinished" not in str(recorded.outline())
    assert inspect.isgeneratorfunction(Agent().generator)
    assert inspect.iscoroutinefunction(Agent().coroutine)
    assert inspect.isasyncgenfunction(Agent().async_generator)


def test_a_generators_span_covers_its_iteration(recorded):
    @agent_trace.step
    def slow():
        time.sleep(0.05)
        yield

    list(slow())
    assert recorded.spans[0].end - recorded.spans[0].start >= 0.04e9
    assert pickle.loads(pickle.dumps(numbers)) is numbers


def test_a_decorated_generator_is_never_current_for_its_consumer(recorded):
    def delegate():
        with agent_trace.step((yield from numbers())):
            pass

    with agent_trace.interaction() as turn:
        for _ in delegate():
            assert agent_trace.current() is turn
            with agent_trace.tool("consume"):
                pass

    assert recorded.outline() == [
        "interaction",
        "  step numbers",
        "    hook inner",
        "  execute_tool consume",
        "  execute_tool consume",
        "  step done",
    ]


@pytest.mark.parametrize("opener", [agent_trace.step, agent_trace.interaction])
def test_a_generator_belongs_to_the_span_that_made_it(recorded, opener):
    @opener
    async def answer():
        yield "a"

    @agent_trace.interaction
    async def handler():
        return answer()

    async def server():
        return [chunk async for chunk in await handler()]

    assert asyncio.run(server()) == ["a"]
    root, child = recorded.spans
    assert child.parent_id == root.span_id and child.end > root.end


def test_send_throw_and_close_reach_an_async_generator(recorded):
    seen = []

    @agent_trace.step
    async def talk():
        try:
            seen.append((yield 1))
            try:
                yield 2
            except KeyError:
                seen.append("thrown")
                yield 3
        finally:
            await asyncio.sleep(0)
            seen.append("closed")

    async def run():
        stream = talk()
        steps = [await stream.asend(None), await stream.asend("sent")]
        steps.append(await stream.athrow(KeyError()))
        await asyncio.create_task(stream.aclose())
        return steps

    assert asyncio.run(run()) == [1, 2, 3]
    assert seen == ["sent", "thrown", "closed"]
    assert recorded.outline() == ["step talk outcome=cancelled"]


def test_a_decorated_async_generator_serves_as_a_context_manager(recorded):
    @contextlib.asynccontextmanager
    @agent_trace.step
    async def lenient():
        with contextlib.suppress(KeyError):
            yield

    async def run():
        async with lenient():
            raise KeyError

    asyncio.run(run())
    assert recorded.outline() == ["step lenient"]


@pytest.mark.parametrize("keep_until_shutdown", [False, True])
def test_an_abandoned_async_generator_ends_once_and_quietly(recorded, caplog, keep_until_shutdown):
    kept, cleaned = [], []

    @agent_trace.subagent
    async def inner():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def run():
        with agent_trace.interaction() as turn:
            kept.append(inner())
            await anext(kept[0])
            if not keep_until_shutdown:
                kept.clear()
                gc.collect()
                await asyncio.sleep(0.01)
            assert agent_trace.current() is turn

    asyncio.run(run())
    assert recorded.outline() == ["interaction", "  invoke_agent inner outcome=cancelled"]
    assert cleaned == [True] and not caplog.records


def test_a_function_that_returns_a_coroutine_is_traced_until_that_finishes(recorded):
    async def work():
        await asyncio.sleep(0)
        with agent_trace.step("inside"):
            raise OSError

    with pytest.raises(OSError):
        asyncio.run(agent_trace.hook("h")(lambda: work())())
    assert recorded.outline() == [
        "hook h outcome=failed error=OSError",
        "  step inside outcome=failed error=OSError",
    ]


def test_an_async_generator_keeps_its_kind_and_its_span_covers_the_iteration(recorded):
    @agent_trace.step
    async def slow():
        yield 1
        await asyncio.sleep(0.05)
        yield 2

    async def run():
        return [number async for number in slow()]

    assert inspect.isasyncgenfunction(slow) and asyncio.run(run()) == [1, 2]
    assert recorded.spans[0].end - recorded.spans[0].start >= 0.03e9


def test_a_property_cannot_be_traced_but_stays_a_property():
    with capture(strict=False):

        class Agent:
            @agent_trace.step
            @property
            def size(self):
                return 4

    assert Agent().size == 4


class Researcher:
    name = "researcher"

    def __call__(self):
        raise AssertionError("it was only named")


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (Researcher(), "researcher"),
        (Researcher, "Researcher"),
        (Researcher().__call__, "__call__"),
        (functools.partial(print, 1), "print"),
        (lambda: 0, "<lambda>"),
    ],
)
def test_something_callable_may_name_a_block(recorded, given, name):
    async def awaited():
        async with agent_trace.subagent(given):
            pass

    with agent_trace.subagent(given) as agent, contextlib.ExitStack() as stack:
        agent.outcome("completed")
        stack.enter_context(agent_trace.subagent(given))
    asyncio.run(awaited())
    handle = agent_trace.subagent(given)
    handle.start()
    handle.end()

    assert [span.name for span in recorded.spans] == [f"invoke_agent {name}"] * 4
