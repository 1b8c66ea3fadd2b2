"""Records seeded random turns, and prints what each really used: `python -m ... SEED HOST`.

Every model call has its own counts, and is reported by one to three spans, ours or another
library's. The host's own provider cannot be corrected, so there at most one of them is foreign.
"""

import contextlib
import json
import random
import sys
from collections import Counter

from opentelemetry import trace

import agent_otel
from agent_otel import agent_trace

TURNS = 80


class Turn:
    def __init__(self, rng, hosted):
        self.rng, self.hosted = rng, hosted
        self.used, self.late = Counter(), []

    def work(self, depth):
        for _ in range(self.rng.randint(1, 3)):
            choice = self.rng.choice(["call"] * 3 + ["group", "summed"] * (depth < 3))
            if choice == "call":
                self.call(depth)
            elif choice == "group" or self.hosted:
                with self.group("tool", "step", "subagent", "foreign"):
                    self.work(depth + 1)
            else:
                self.summed(depth)

    def group(self, *kinds):
        kind = self.rng.choice(kinds)
        if kind == "foreign":
            return trace.get_tracer("http").start_as_current_span("request")
        return getattr(agent_trace, kind)("name") if kind else contextlib.nullcontext()

    def summed(self, depth):
        """A framework's agent span, which repeats the sum of the calls beneath it."""
        before, late = self.used.copy(), len(self.late)
        with trace.get_tracer("framework").start_as_current_span("invoke_agent a") as span:
            self.work(depth + 1)
            if len(self.late) == late:
                used = self.used - before
                span.set_attributes({f"gen_ai.usage.{key}_tokens": used[key] for key in WAYS})

    def call(self, depth):
        rng = self.rng
        counts = {"input": rng.randrange(10**3, 10**7), "output": rng.randrange(2, 10**3)}
        call = {**counts, "id": rng.choice([None, f"msg_{counts['input']}"]), "model": f"m{depth}"}
        layers = rng.choices(["record", "usage", "stream"], k=rng.randint(1, 3))
        foreign = ["gen_ai"] if self.hosted else ["gen_ai", "openinference"]
        for _ in range(rng.randint(0, 1 if self.hosted else 2)):
            layers[rng.randrange(len(layers))] = rng.choice(foreign)
        if layers == ["stream"] and rng.random() < 0.6:
            layers = [rng.choice(["abandoned", "late"])]
            counts["output"] *= layers == ["late"]
        self.used.update(counts, calls=1)
        if call["id"] and rng.random() < 0.3:
            # A span of the host's that starts after ours has been sent cannot be foreseen.
            for layer in sorted(layers) if self.hosted else layers:
                self.report([layer], call, depth)
        else:
            self.report(layers, call, depth)

    def report(self, layers, call, depth):
        how, *inner = layers
        with self.span(how, call) as span:
            if inner:
                with self.group(None, None, "step", "subagent", "foreign"):
                    self.report(inner, call, depth)
            if depth < 3 and how not in ("abandoned", "late") and self.rng.random() < 0.2:
                self.call(depth + 1)  # Another call on the way, such as a guard's.
            self.state(how, span, call)

    def span(self, how, call):
        name = call["model"]
        if how == "gen_ai":
            given = {"gen_ai.operation.name": "chat", "gen_ai.request.model": name}
        elif how == "openinference":
            given = {"openinference.span.kind": "LLM", "llm.model_name": name}
        else:
            return agent_trace.model(name)
        return trace.get_tracer(how).start_as_current_span("chat", attributes=given)

    def state(self, how, span, call):
        usage = {f"{way}_tokens": call[way] for way in WAYS}
        reply = {"id": call["id"], "type": "message", "usage": usage}
        if how == "record":
            span.record(reply)
        elif how == "usage":
            span.usage(**usage)
            if call["id"]:
                span.record({**reply, "usage": {}})
        elif how in ("gen_ai", "openinference"):
            keys = GEN_AI if how == "gen_ai" else OPENINFERENCE
            span.set_attributes(dict(zip(keys, usage.values(), strict=True)))
            span.set_attributes({"gen_ai.response.id": call["id"]} if call["id"] else {})
        else:
            events = [{"type": "message_start", "message": reply}]
            events += [{"type": "message_delta", "delta": {}, "usage": usage}]
            stream = span.stream(iter(events))
            next(stream)
            if how == "stream":
                list(stream)
            elif how == "late":
                self.late.append(stream)


WAYS = ("input", "output")
GEN_AI = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
OPENINFERENCE = ("llm.token_count.prompt", "llm.token_count.completion")


def main(seed, host):
    if host == "hosted":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        trace.set_tracer_provider(TracerProvider())
        processor = BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=100_000)
        trace.get_tracer_provider().add_span_processor(processor)
    agent_otel.configure(strict=True)
    rng, truth = random.Random(seed), {}
    for _ in range(TURNS):
        turn = Turn(rng, host == "hosted")
        with agent_trace.interaction() as interaction:
            turn.work(0)
        for stream in turn.late:
            list(stream)
        truth[interaction.trace_id] = [turn.used[key] for key in (*WAYS, "calls")]
    print(json.dumps(truth))


if __name__ == "__main__":
    main(*sys.argv[1:])
