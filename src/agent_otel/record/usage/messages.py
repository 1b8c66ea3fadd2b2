"""A conversation in any SDK's or framework's shape, as the conventions' messages.

Only the end of a long history is read, so that its length costs nothing.
"""

from typing import Any

from agent_otel.privacy.cleaner import CONTENT_LENGTH, Cleaner
from agent_otel.record.usage.response import Fields, ResponseParser, fields, items, tool_call_in
from agent_otel.semantics.repeats import parsed

Message = dict[str, Any]

# The rest of the limit on content is for JSON's own keys and quotes.
_ROOM = CONTENT_LENGTH * 3 // 4
_PART_LENGTH = _ROOM // 3
_OVERHEAD = 64
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "response": "assistant"}
_INSTRUCTING = ("system", "developer")
_RESULTS = ("tool_result", "function_call_output", "function_result", "tool-return")


def latest(history: Any, clean: Cleaner) -> tuple[list[Message], int]:
    """The last messages that fit, and how many came before them."""
    given = items(history) or [history]
    kept: list[Message] = []
    room = _ROOM
    for each in reversed(given):
        message = _message(each)
        room -= _OVERHEAD
        for part in message["parts"]:
            for key in ("content", "response"):
                if isinstance(text := part.get(key), str) and len(text) > _PART_LENGTH:
                    part[key] = clean.text(text, _PART_LENGTH)
            room -= _length(part) + _OVERHEAD
        if room < 0 and kept:
            break
        kept.append(message)
    return kept[::-1], len(given) - len(kept)


def instructions(given: Any, history: Any) -> list[Message]:
    """The parts of `given`, or else of a system message at the start of `history`."""
    first = [_message(each) for each in items(history)[:1] if not given]
    if first and first[0]["role"] in _INSTRUCTING:
        return list(first[0]["parts"])
    return _parts(fields(given)("parts") or given)


def replies(answer: ResponseParser) -> list[Message]:
    parts = {index: [_text("".join(pieces))] for index, pieces in answer.text.items()}
    for call in answer.tool_calls.values():
        pieces = call.pieces
        arguments = "".join(pieces) if all(type(each) is str for each in pieces) else pieces[0]
        parts.setdefault(0, []).append(_tool_call(call.id, call.name, arguments or None))
    return [
        {
            "role": "assistant",
            **({"finish_reason": why} if (why := answer.finish_reasons.get(index)) else {}),
            "parts": parts[index],
        }
        for index in sorted(parts)
    ]


def _message(given: Any) -> Message:
    if type(given) is tuple and len(given) == 2:  # LangChain's short form.
        given = {"role": given[0], "content": given[1]}
    get = fields(given)
    role = get("role") or get("kind") or get("type")
    role = _ROLES.get(role, role) if isinstance(role, str) else "user"
    content = get("content") or get("parts")
    if role == "tool" and (call_id := get("tool_call_id")):
        return {"role": role, "parts": [_result(call_id, content)]}
    if role in _RESULTS or (content is None and not get("tool_calls") and not get("role")):
        # It is a part with no message around it, as in OpenAI's Responses.
        part = _part(given)
        role = {"tool_call": "assistant", "tool_call_response": "tool"}.get(part["type"], "user")
        return {"role": role, "parts": [part]}
    parts = _parts(content)
    if not any(part["type"] == "tool_call" for part in parts):
        for call in map(fields, items(get("tool_calls"))):
            parts.append(_tool_call(*tool_call_in(call) or map(call, ("id", "name", "args"))))
    return {"role": "user" if role == "request" else role, "parts": parts}


def _parts(content: Any) -> list[Message]:
    if not content:
        return []
    return [*map(_part, (items(content) or [content])[: _ROOM // _OVERHEAD])]


def _part(block: Any) -> Message:
    if isinstance(block, str):
        return _text(block)
    get = fields(block)
    kind = get("type") or get("part_kind")
    if call := tool_call_in(get):
        return _tool_call(*call)
    inner = get("function_response") or get("functionResponse") or get("toolResult")
    if kind in _RESULTS or inner:
        get = fields(inner) if inner else get
        call_id = _first(get, "tool_use_id", "call_id", "tool_call_id", "toolUseId", "id")
        return _result(call_id, _first(get, "content", "output", "response", "result"))
    if isinstance(text := _first(get, "text", "content"), str):
        return _text(text)
    return {"type": kind if type(kind) is str else "blob"}  # Media is left out.


def _first(get: Fields, *names: str) -> Any:
    return next((value for value in map(get, names) if value is not None), None)


def _text(content: str) -> Message:
    return {"type": "text", "content": content}


def _tool_call(call_id: Any, name: Any, arguments: Any) -> Message:
    # As data, an argument that is named like a secret can be masked.
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": parsed(arguments)}


def _result(call_id: Any, response: Any) -> Message:
    if items(response):
        response = [
            each.get("content", each) if each["type"] != "blob" else block
            for block, each in zip(response, _parts(response), strict=False)
        ]
    return {"type": "tool_call_response", "id": call_id, "response": response}


def _length(value: Any, depth: int = 0) -> int:
    """About how long `value` is as JSON."""
    if isinstance(value, str):
        return len(value)
    inner = list(value.values())[:_OVERHEAD] if type(value) is dict else items(value)[:_OVERHEAD]
    return 8 + sum(_length(each, depth + 1) for each in inner if depth < 3)
