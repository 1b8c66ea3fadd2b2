"""The SDK's `query` and its client's methods, each with the SDK's own as the first argument."""

import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import claude_agent_sdk as sdk

from agent_otel import agent_trace
from agent_otel.integrations.claude_agent_sdk.session import Session

# A client that connected before it was traced has none.
_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()


def query(original: Any, *, prompt: Any, options: Any = None, **more: Any) -> AsyncIterator[Any]:
    return agent_trace.bind(_query(original, prompt, options or sdk.ClaudeAgentOptions(), more))


async def _query(original: Any, prompt: Any, options: Any, more: Any) -> AsyncGenerator[Any, None]:
    session = Session(options)
    with session.begin_turn(prompt) as turn:
        async with aclosing(original(prompt=prompt, options=session.options(), **more)) as stream:
            message = None
            try:
                async for message in stream:
                    if session.read(message):
                        yield message
            except BaseException as error:
                # A harness that stops reading at the result has cancelled nothing.
                if isinstance(message, sdk.ResultMessage) and not isinstance(error, Exception):
                    turn.end()
                raise
            finally:
                session.end_work()


async def _connect(original: Any, client: Any, prompt: Any = None, *args: Any, **more: Any) -> None:
    given = client.options
    session = _sessions[client] = Session(given)
    if prompt is not None:
        _begin(session, prompt)
    client.options = session.options()
    try:
        await original(client, prompt, *args, **more)
    finally:
        client.options = given


async def _send(original: Any, client: Any, prompt: Any, *args: Any, **more: Any) -> None:
    if session := _sessions.get(client):
        _begin(session, prompt)
    await original(client, prompt, *args, **more)


async def _receive(original: Any, client: Any, *args: Any, **more: Any) -> AsyncIterator[Any]:
    session = _sessions.get(client)
    async for message in original(client, *args, **more):
        # Under most options, `receive_response` goes through `receive_messages`.
        if session is None or message is session.last or _read(session, message):
            yield message


async def _disconnect(original: Any, client: Any, *args: Any, **more: Any) -> None:
    try:
        await original(client, *args, **more)
    finally:
        if session := _sessions.get(client):
            # The SDK also disconnects while an error leaves `connect()` or its `async with`.
            _end(session, sys.exc_info()[1])


METHODS: dict[str, Any] = {
    "connect": _connect,
    "query": _send,
    "receive_messages": _receive,
    "receive_response": _receive,
    "disconnect": _disconnect,
}


def _read(session: Session, message: Any) -> bool:
    session.last = message
    wanted = session.read(message)
    if isinstance(message, sdk.ResultMessage):
        _end(session)
    return wanted


def _begin(session: Session, prompt: Any) -> None:
    if session.turn is None:  # A prompt sent during a turn joins that turn.
        session.begin_turn(prompt).start()


def _end(session: Session, error: BaseException | None = None) -> None:
    if (turn := session.turn) is not None:
        if isinstance(error, Exception):
            turn.fail(error)
        session.end_work()
        turn.end()
