"""The two models that the agent can use. Both reply with Anthropic's content blocks."""

import json
import time
import uuid

from tools import RUN_TESTS

from agent_otel import agent_trace

FIXING = [
    ("bash", {"command": "./run_tests.sh"}),  # There is no such script: exit 127.
    ("bash", {"command": RUN_TESTS}),  # The test fails: exit 1.
    ("delegate", {"question": "Why does discounted() in prices.py fail its test?"}),
    ("edit", {"path": "prices.py", "old": "price * percent", "new": "price * percent / 100"}),
    ("bash", {"command": RUN_TESTS}),
    "discounted() took a percentage for a fraction. It has to divide by 100.",
]
INVESTIGATING = [
    ("read", {"path": "prices.py"}),
    "It multiplies by the percentage and never divides by 100.",
]


def choose(anthropic_model, script):
    return AnthropicModel(anthropic_model) if anthropic_model else ScriptedModel(script)


class AnthropicModel:
    def __init__(self, name):
        import anthropic  # pip install anthropic

        self.name = name
        self.client = anthropic.Anthropic()

    def reply(self, messages, tools):
        with agent_trace.model(self.name, provider="anthropic") as call:
            response = call.record(
                self.client.messages.create(
                    model=self.name, max_tokens=2048, messages=messages, tools=tools
                )
            )
        return [block.model_dump(exclude_none=True) for block in response.content]


class ScriptedModel:
    """Plays a script whatever it is told. Its latency, token counts and prices are made up."""

    name = "scripted"

    def __init__(self, script):
        self.moves = iter(script)

    def reply(self, messages, tools):
        with agent_trace.model(self.name, provider="example") as call:
            time.sleep(0.1)
            match next(self.moves):
                case (name, arguments):
                    call_id = f"call_{uuid.uuid4().hex[:8]}"
                    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
                case text:
                    block = {"type": "text", "text": text}
            read, written = len(json.dumps([tools, messages])) // 4, len(json.dumps(block)) // 4
            call.usage(read, written, cost_usd=(3 * read + 15 * written) / 1e6)
        return [block]
