"""Traces the Claude Agent SDK. These two take the place of the SDK's own:

    from agent_otel.integrations.claude_agent_sdk import ClaudeSDKClient, query

Tool calls are timed by the SDK's hooks. Model calls are known only from the messages, so they
are timed as the harness reads them.
"""

import sys
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing
from typing import Any, cast

import claude_agent_sdk as sdk

from agent_otel import agent_trace
from agent_otel.integrations.claude_agent_sdk.session import Session

__all__ = ["ClaudeSDKClient", "query"]

Prompt = str | AsyncIterable[dict[str, Any]]


def query(
    *, prompt: Prompt, options: sdk.ClaudeAgentOptions | None = None, **more: Any
) -> AsyncIterator[sdk.Message]:
    """The SDK's `query`, recorded as one interaction."""
    return agent_trace.bind(_query(prompt, options or sdk.ClaudeAgentOptions(), more))


async def _query(
    prompt: Prompt, options: sdk.ClaudeAgentOptions, more: dict[str, Any]
) -> AsyncGenerator[sdk.Message, None]:
    session = Session(options)
    with session.begin_turn(prompt) as turn:
        messages = sdk.query(prompt=prompt, options=session.options(), **more)
        async with aclosing(cast(AsyncGenerator[sdk.Message, None], messages)) as stream:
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


class ClaudeSDKClient(sdk.ClaudeSDKClient):
    """The SDK's client. Each `query` is an interaction, which ends with its result."""

    def __init__(self, options: sdk.ClaudeAgentOptions | None = None, *args: Any, **more: Any):
        super().__init__(options, *args, **more)
        self.__session = Session(self.options)
        self.__last: object = None

    async def connect(self, prompt: Prompt | None = None) -> None:
        given = self.options
        self.__session = Session(given)
        if prompt is not None:
            self.__begin(prompt)
        self.options = self.__session.options()
        try:
            await super().connect(prompt)
        finally:
            self.options = given

    async def query(self, prompt: Prompt, *args: Any, **more: Any) -> None:
        self.__begin(prompt)
        await super().query(prompt, *args, **more)

    async def receive_messages(self) -> AsyncIterator[sdk.Message]:
        async for message in super().receive_messages():
            if self.__read(message):
                yield message

    async def receive_response(self) -> AsyncIterator[sdk.Message]:
        # Under some options the SDK does not go through `receive_messages` for this.
        async for message in super().receive_response():
            if message is self.__last or self.__read(message):
                yield message

    async def disconnect(self) -> None:
        try:
            await super().disconnect()
        finally:
            # The SDK also disconnects while an error leaves `connect()` or its `async with`.
            self.__end(sys.exc_info()[1])

    def __read(self, message: sdk.Message) -> bool:
        self.__last = message
        wanted = self.__session.read(message)
        if isinstance(message, sdk.ResultMessage):
            self.__end()
        return wanted

    def __begin(self, prompt: Prompt) -> None:
        if self.__session.turn is None:  # A prompt sent during a turn joins that turn.
            self.__session.begin_turn(prompt).start()

    def __end(self, error: BaseException | None = None) -> None:
        if (turn := self.__session.turn) is not None:
            if isinstance(error, Exception):
                turn.fail(error)
            self.__session.end_work()
            turn.end()
