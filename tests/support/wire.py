"""One answer as each provider's API sends it, whole and as a stream of chunks."""

import base64
import json
from dataclasses import dataclass


@dataclass
class Answer:
    """`fresh` is the input that did not touch the cache. `output` includes `reasoning`."""

    id: str = "1"
    model: str = "model-2027"
    words: tuple = ("Hello", ", ", "world")
    fresh: int = 7
    cache_read: int = 9000
    cache_write: int = 1000
    output: int = 100
    reasoning: int = 40
    # The name and arguments of each tool that the model calls.
    tools: tuple = ()

    @property
    def input(self):
        return self.fresh + self.cache_read + self.cache_write

    @property
    def calls(self):
        return [(f"call_{self.id}_{at}", *tool) for at, tool in enumerate(self.tools)]

    @property
    def text(self):
        return "".join(self.words)


def messages(answer):
    content = [{"type": "text", "text": answer.text}]
    for call_id, name, given in answer.calls:
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": given})
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        "stop_reason": "tool_use" if answer.tools else "end_turn",
        "usage": {
            "input_tokens": answer.fresh,
            "cache_read_input_tokens": answer.cache_read,
            "cache_creation_input_tokens": answer.cache_write,
            "output_tokens": answer.output,
            "output_tokens_details": {"thinking_tokens": answer.reasoning},
        },
    }


def messages_chunks(answer):
    whole = messages(answer)
    opening = {**whole["usage"], "output_tokens": 1}
    closing = {"output_tokens": answer.output}
    closing["output_tokens_details"] = opening.pop("output_tokens_details")
    start = {**whole, "content": [], "stop_reason": None, "usage": opening}
    yield {"type": "message_start", "message": start}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in answer.words:
        delta = {"type": "text_delta", "text": word}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    for index, block in enumerate(whole["content"][1:], 1):
        start = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": closing}
    yield {"type": "message_stop"}


def chat(answer):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.tools:
        message["tool_calls"] = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for call_id, name, given in answer.calls
        ]
    reason = "tool_calls" if answer.tools else "stop"
    return {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion",
        "created": 1,
        "model": answer.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": _openai_usage(answer, "prompt_tokens", "completion_tokens"),
    }


def chat_chunks(answer, usage=True):
    whole = chat(answer)
    chunk = {**whole, "object": "chat.completion.chunk", "usage": None}
    for word in answer.words:
        delta = {"role": "assistant", "content": word}
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    (choice,) = whole["choices"]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        function = call["function"]
        first = {**call, "index": index, "function": {"name": function["name"], "arguments": ""}}
        for piece in (first, {"index": index, "function": {"arguments": function["arguments"]}}):
            delta = {"role": "assistant", "tool_calls": [piece]}
            yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {
        **chunk,
        "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}],
    }
    if usage:
        yield {**chunk, "choices": [], "usage": whole["usage"]}


def responses(answer):
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": 1,
        "model": answer.model,
        "status": "completed",
        "output": [
            {**message, "content": [part]},
            *(
                {
                    "type": "function_call",
                    "call_id": call_id,
                    "name": name,
                    "arguments": json.dumps(given),
                }
                for call_id, name, given in answer.calls
            ),
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(answer, "input_tokens", "output_tokens"),
    }


def responses_chunks(answer):
    whole = responses(answer)
    item = whole["output"][0]
    start = {**whole, "status": "in_progress", "output": [], "usage": None}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": start},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {
            "type": "response.content_part.added",
            **place,
            "part": {**item["content"][0], "text": ""},
        },
        *(
            {"type": "response.output_text.delta", **place, "delta": word, "logprobs": []}
            for word in answer.words
        ),
        {"type": "response.completed", "response": whole},
    ]
    return ({**event, "sequence_number": number} for number, event in enumerate(events))


def _openai_usage(answer, given, made):
    cache = {"cached_tokens": answer.cache_read, "cache_write_tokens": answer.cache_write}
    return {
        given: answer.input,
        f"{given}_details": cache,
        made: answer.output,
        f"{made}_details": {"reasoning_tokens": answer.reasoning},
        "total_tokens": answer.input + answer.output,
    }


def gemini(answer):
    return _gemini(answer, answer.text, answer.output, finishReason="STOP")


def gemini_chunks(answer):
    for number, word in enumerate(answer.words[:-1], 1):
        yield _gemini(answer, word, answer.reasoning + number)
    yield _gemini(answer, answer.words[-1], answer.output, finishReason="STOP")


def _gemini(answer, text, output, **finish):
    calls = [{"functionCall": {"name": name, "args": given}} for name, given in answer.tools]
    parts = [{"text": text}, *(calls if finish else ())]
    return {
        "responseId": f"gem-{answer.id}",
        "modelVersion": answer.model,
        "candidates": [{"content": {"role": "model", "parts": parts}, **finish}],
        "usageMetadata": {
            "promptTokenCount": answer.input - 2,
            "toolUsePromptTokenCount": 2,
            "cachedContentTokenCount": answer.cache_read,
            "candidatesTokenCount": output - answer.reasoning,
            "thoughtsTokenCount": answer.reasoning,
            "totalTokenCount": answer.input + output,
        },
    }


def converse(answer):
    calls = [
        {"toolUse": {"toolUseId": i, "name": n, "input": given}} for i, n, given in answer.calls
    ]
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": answer.text}, *calls]}},
        "stopReason": "end_turn",
        "usage": {
            "inputTokens": answer.fresh,
            "cacheReadInputTokens": answer.cache_read,
            "cacheWriteInputTokens": answer.cache_write,
            "outputTokens": answer.output,
            "totalTokens": answer.input + answer.output,
        },
    }


def converse_chunks(answer):
    yield {"messageStart": {"role": "assistant"}}
    for word in answer.words:
        yield {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": word}}}
    for index, (call_id, name, given) in enumerate(answer.calls, 1):
        start, delta = {"toolUseId": call_id, "name": name}, {"input": json.dumps(given)}
        yield {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": start}}}
        yield {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"toolUse": delta}}}
    yield {"messageStop": {"stopReason": "end_turn"}}
    yield {"metadata": {"usage": converse(answer)["usage"]}}


def ollama(answer):
    calls = [{"function": {"name": name, "arguments": given}} for name, given in answer.tools]
    return {
        "model": answer.model,
        "message": {"role": "assistant", "content": answer.text, "tool_calls": calls},
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": answer.input,
        "eval_count": answer.output,
    }


def ollama_chunks(answer):
    for word in answer.words:
        yield {
            "model": answer.model,
            "message": {"role": "assistant", "content": word},
            "done": False,
        }
    whole = ollama(answer)
    yield {**whole, "message": {**whole["message"], "content": ""}}


# By shape: the whole answer, its chunks, and the counts that the shape has no field for.
SHAPES = {
    "messages": (messages, messages_chunks, ()),
    "chat": (chat, chat_chunks, ()),
    "responses": (responses, responses_chunks, ()),
    "gemini": (gemini, gemini_chunks, ("cache_write_tokens",)),
    "converse": (converse, converse_chunks, ("reasoning_tokens",)),
    "ollama": (
        ollama,
        ollama_chunks,
        ("cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
    ),
}


def expected(shape, answer):
    """The true counts of `answer`, as far as `shape` can tell them."""
    counts = {
        "input_tokens": answer.input,
        "output_tokens": answer.output,
        "cache_read_tokens": answer.cache_read,
        "cache_write_tokens": answer.cache_write,
        "reasoning_tokens": answer.reasoning,
    }
    return {field: count for field, count in counts.items() if field not in SHAPES[shape][2]}


def embeddings(answer):
    usage = {"prompt_tokens": answer.input, "total_tokens": answer.input}
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    return {"object": "list", "model": answer.model, "data": data, "usage": usage}, (), {}


def ollama_embeddings(answer):
    return {"model": answer.model, "embeddings": [[0.5]], "prompt_eval_count": answer.input}, (), {}


def interactions(answer):
    usage = {
        "total_input_tokens": answer.input,
        "total_cached_tokens": answer.cache_read,
        "total_output_tokens": answer.output - answer.reasoning,
        "total_thought_tokens": answer.reasoning,
        "total_tokens": answer.input + answer.output,
    }
    steps = [{"type": "model_output", "content": [{"type": "text", "text": answer.text}]}]
    whole = {"id": answer.id, "model": answer.model, "status": "completed", "usage": usage}
    delta = {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": answer.text}}
    chunks = [delta, {"event_type": "interaction.completed", "interaction": whole}]
    return {**whole, "steps": steps}, chunks, {}


def invoke_model(answer):
    """Bedrock's InvokeModel, with a Claude model."""
    counts = (answer.fresh, answer.cache_read, answer.cache_write, answer.output)
    names = ("input", "cache-read-input", "cache-write-input", "output")
    headers = {
        f"x-amzn-bedrock-{name}-token-count": n for name, n in zip(names, counts, strict=True)
    }
    names = ("input", "cacheReadInput", "cacheWriteInput", "output")
    *events, last = messages_chunks(answer)
    metrics = {f"{name}TokenCount": n for name, n in zip(names, counts, strict=True)}
    events.append({**last, "amazon-bedrock-invocationMetrics": metrics})
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return messages(answer), [{"chunk": {"bytes": each}} for each in encoded], headers


# By a part of the path: a function that gives the body, the chunks and the headers.
OTHERS = {
    "/embeddings": embeddings,
    "/api/embed": ollama_embeddings,
    "/interactions": interactions,
    "/invoke": invoke_model,
}
