import logfire

logfire.configure(send_to_logfire=False, console=False)
flush = logfire.force_flush

CHAT = {"gen_ai.request.model": "m", "gen_ai.provider.name": "anthropic"}


def first_span():
    with logfire.span("interaction", prompt_id="p"):
        pass


def turn(prompt_id):
    with logfire.span("interaction", prompt_id=prompt_id):
        for _ in range(4):
            with logfire.span("chat m", **CHAT) as call:
                call.set_attributes(
                    {"gen_ai.usage.input_tokens": 1200, "gen_ai.usage.output_tokens": 80}
                )
        for _ in range(3):
            with logfire.span("execute_tool bash", tool="bash"):
                with logfire.span("permission_wait") as wait:
                    wait.set_attributes({"decision": "allow", "by": "rule"})
                with logfire.span("execution") as run:
                    run.set_attribute("process.exit.code", 0)
        for _ in range(2):
            with logfire.span("hook pre_tool"):
                pass
