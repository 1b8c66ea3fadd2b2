"""One answer as each provider's API sends it, whole and as a stream of chunks."""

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
    # A tool's name and arguments, if the model calls one.
    tool: tuple | None = None

    @property
    def input(self):
        return self.fresh + self.cache_read + self.cache_write

    @property
    def text(self):
        return "".join(self.words)


def messages(answer):
    content = [{"type": "text", "text": answer.text}]
    if answer.tool:
        name, given = answer.tool
        content.append(
            {"type": "tool_use", "id": f"toolu_{answer.id}", "name": name, "input": given}
        )
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        "stop_reason": "tool_use" if answer.tool else "end_turn",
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
    for block in whole["content"][1:]:
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_stop", "index": 1}
    stop = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": closing}
    yield {"type": "message_stop"}


def chat(answer):
    message = {"role": "assistant", "content": answer.text}
    return {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion",
        "created": 1,
        "model": answer.model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": _openai_usage(answer, "prompt_tokens", "completion_tokens"),
    }


def chat_chunks(answer, usage=True):
    whole = chat(answer)
    chunk = {**whole, "object": "chat.completion.chunk", "usage": None}
    for word in answer.words:
        delta = {"role": "assistant", "content": word}
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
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
        "output": [{**message, "content": [part]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(answer, "input_tokens", "output_tokens"),
    }


def responses_chunks(answer):
    whole = responses(answer)
    (item,) = whole["output"]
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
    return {
        "responseId": f"gem-{answer.id}",
        "modelVersion": answer.model,
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **finish}],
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
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": answer.text}]}},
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
    yield {"messageStop": {"stopReason": "end_turn"}}
    yield {"metadata": {"usage": converse(answer)["usage"]}}


def ollama(answer):
    return {
        "model": answer.model,
        "message": {"role": "assistant", "content": answer.text},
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
    yield {**ollama(answer), "message": {"role": "assistant", "content": ""}}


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
