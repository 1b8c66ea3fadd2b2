"""A support desk on the OpenAI Agents SDK: a guardrail, a handoff and a refund that needs approval.

    python examples/openai_agents_support.py
    agent-otel show

The model is scripted, so it needs no key. `--model gpt-5.5` uses OpenAI and your OPENAI_API_KEY.
"""

import argparse
import asyncio

from agents import Agent, GuardrailFunctionOutput, Runner, function_tool, input_guardrail
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from agents.usage import Usage

from agent_otel.integrations import openai_agents


@input_guardrail(run_in_parallel=False)
def no_card_numbers(context, agent, text):
    digits = sum(character.isdigit() for character in str(text))
    return GuardrailFunctionOutput(output_info=None, tripwire_triggered=digits >= 13)


@function_tool
def find_order(number: int) -> str:
    """Look up an order."""
    return f"Order {number}: a kettle, 40 USD, arrived broken."


@function_tool(needs_approval=True)
def refund(number: int, usd: int) -> str:
    """Pay an order back."""
    return f"Refunded {usd} USD for order {number}."


def scripted():
    answers = [
        function_call("transfer_to_refunds", {}, call_id="call-1"),
        function_call("find_order", {"number": 17}, call_id="call-2"),
        function_call("refund", {"number": 17, "usd": 40}, call_id="call-3"),
        assistant_message("Sorry about the kettle. 40 USD is on its way back to you."),
    ]
    usage = Usage(requests=1, input_tokens=400, output_tokens=25, total_tokens=425)
    return ScriptedModel(ModelStep(output=[answer], usage=usage) for answer in answers)


async def main(model):
    openai_agents.instrument()

    refunds = Agent("refunds", model=model, tools=[find_order, refund])
    triage = Agent("triage", model=model, handoffs=[refunds], input_guardrails=[no_card_numbers])
    result = await Runner.run(triage, "Order 17 arrived broken. Please refund it.")
    while result.interruptions:
        state = result.to_state()
        for request in result.interruptions:
            print(f"Approving {request.name}")
            state.approve(request)
        result = await Runner.run(triage, state)
    print(result.final_output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="an OpenAI model to call in place of the script")
    asyncio.run(main(parser.parse_args().model or scripted()))
