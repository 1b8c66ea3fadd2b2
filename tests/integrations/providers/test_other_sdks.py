"""The SDKs that do not fit into the usual environment."""

import pytest

from support import scenario, wire
from support.journals import outlines

pytestmark = scenario.on("sdks")

PROGRAMS = {
    "groq": """
        from groq import Groq
        chat = Groq(base_url=URL, api_key="made-up").chat.completions
        chat.create(model="m", messages=[])
        list(chat.create(model="m", messages=[], stream=True))
    """,
    "mistral": """
        from mistralai.client import Mistral
        chat = Mistral(server_url=URL, api_key="made-up").chat
        with agent_trace.model("m") as call:
            call.record(chat.complete(model="m", messages=[]))
        with agent_trace.model("m") as call:
            list(call.stream(chat.stream(model="m", messages=[])))
    """,
    "aiobotocore": """
        import asyncio
        from aiobotocore.session import get_session

        async def main():
            opened = get_session().create_client("bedrock-runtime", "us-east-1", endpoint_url=URL)
            async with opened as client:
                await client.converse(modelId="m", messages=[])
                reply = await client.converse_stream(modelId="m", messages=[])
                [event async for event in reply["stream"]]

        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("sdk", PROGRAMS)
def test_a_call_and_a_stream_each_have_their_tokens(server, tmp_path, journal, sdk):
    server.script += [wire.Answer(), wire.Answer()]
    server.always_reports_usage = True

    scenario.run_on("sdks", server, tmp_path, PROGRAMS[sdk])

    assert outlines(journal) == [["chat m in=10007 out=100"]] * 2
