"""What one response says, in the terms of the GenAI convention.

There, input includes cached tokens and output includes reasoning. Every provider's streamed
counts are running totals, so a later count replaces an earlier one and is never added to it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Counts = dict[str, Any]
# Takes a field's name, and gives None if there is no such field.
Fields = Callable[[str], Any]

_NO_FIELDS: dict[str, Any] = {}
_nothing: Fields = _NO_FIELDS.get


class ToolCall(NamedTuple):
    id: Any
    name: Any
    # The arguments whole, or the pieces of their JSON text.
    pieces: list[Any]


class ResponseParser:
    """One response, read whole or a chunk at a time."""

    provider: str | None = None
    operation: str | None = None
    # A library made it from the provider's own response, and may have given it another id.
    relayed = False
    # It was read inside the SDK, so it is known to be a request of its own.
    hooked = False
    # How often the SDK sent the request again, where the response says so.
    retries: int | None = None
    hides_tool_calls = False
    id: str | None = None
    model: str | None = None
    error: str | None = None
    usage: Any = None

    def __init__(self, keeps_text: bool) -> None:
        self.keeps_text = keeps_text
        # Both are by the index of the choice.
        self.finish_reasons: dict[int, Any] = {}
        self.text: dict[int, list[str]] = {}
        # Those of the first choice, by their place in it.
        self.tool_calls: dict[Any, ToolCall] = {}

    def read(self, part: Any) -> bool:
        """Take in a response or a chunk. False, with nothing read, if it is another response's."""
        raise NotImplementedError

    def counts(self) -> Counts:
        """The arguments of `Model.usage`, with None for what was not reported."""
        raise NotImplementedError

    @staticmethod
    def is_plain(chunk: Any) -> bool:
        """Whether an SDK's chunk has only text. It raises for a chunk of another shape."""
        raise NotImplementedError

    def key(self) -> Any:
        """Equal for two readings of one response."""
        return self.id

    def one_hour_writes(self) -> int | None:
        return None

    def will_be_traced(self) -> bool:
        """Whether the library that gave it is going to write a span with its usage later."""
        return False

    def _identify(self, response_id: Any, model: Any) -> bool:
        if response_id != self.id and label(response_id):
            if self.id is not None:
                return False
            self.id = response_id
        self.model = self.model or label(model)
        return True

    def _say(self, text: Any, choice: int = 0) -> None:
        if type(text) is str and text:
            self.text.setdefault(choice, []).append(text)

    def _ask(self, place: Any, call_id: Any, name: Any, arguments: Any = None) -> None:
        """Note a tool call. A `place` of None is the next."""
        place = len(self.tool_calls) if place is None else place
        self.tool_calls[place] = ToolCall(call_id, name, [arguments] if arguments else [])

    def _ask_more(self, place: Any, piece: Any) -> None:
        if self.keeps_text and piece and place in self.tool_calls:
            self.tool_calls[place].pieces.append(piece)

    def _begin_again(self) -> None:
        """A whole response takes the place of the chunks that it was made from."""
        self.text.clear()
        self.tool_calls.clear()

    def _say_blocks(self, blocks: Any, choice: int = 0) -> None:
        for block in map(fields, items(blocks)):
            if (call := tool_call_in(block)) is not None:
                if choice == 0:
                    self._ask(None, *call)
            elif self.keeps_text and block("thought") is not True:
                self._say(block("text"), choice)


def tool_call_in(block: Fields) -> tuple[Any, Any, Any] | None:
    """The id, name and arguments, if a block of content asks the caller to run a tool."""
    kind = block("type")
    if kind == "text":
        return None
    if kind in ("tool_use", "function_call", "custom_tool_call"):
        arguments = block("input") or block("arguments")
        return block("call_id") or block("id"), block("name"), arguments
    if kind in ("computer_call", "local_shell_call", "apply_patch_call"):
        return block("call_id"), kind.removesuffix("_call"), block("action") or block("operation")
    if block("part_kind") == "tool-call":
        return block("tool_call_id"), block("tool_name"), block("args")
    inner = block("function") or block("function_call") or block("functionCall") or block("toolUse")
    if inner is None:
        return None
    get = fields(inner)
    arguments = get("arguments") or get("args") or get("input")
    return block("id") or get("id") or get("toolUseId"), get("name"), arguments


def fields(value: Any) -> Fields:
    if value is None:
        return _nothing
    if type(value) is dict:
        return value.get
    # Asking a Pydantic model for a field that it lacks costs more than all else done for a chunk.
    extra = getattr(value, "__pydantic_extra__", _NO_FIELDS)
    if not extra and extra is not _NO_FIELDS:
        return value.__dict__.get  # type: ignore[no-any-return]
    if extra:
        return (value.__dict__ | extra).get  # type: ignore[no-any-return]
    if type(value) is str:
        return _nothing
    if isinstance(value, Mapping):
        return value.get
    return lambda name: getattr(value, name, None)


def items(value: Any) -> list[Any] | tuple[Any, ...]:
    """A field that should be a list. Anything else is not iterated, since that could use it up."""
    return value if type(value) is list or isinstance(value, list | tuple) else ()


def price(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < 2**53 else None


def reported_cost(usage: Fields) -> float | None:
    """In dollars, from a response's usage."""
    ticks, cost = usage("cost_in_usd_ticks"), usage("cost")
    if ticks is None and cost is None:
        return None
    if (ticks := price(ticks)) is not None:  # xAI's.
        return float(ticks / 1e10)
    cost = price(cost)
    if usage("is_byok") is not True:
        return cost
    # With the user's own key, OpenRouter's `cost` is only its fee.
    upstream = price(fields(usage("cost_details"))("upstream_inference_cost"))
    return None if upstream is None else upstream + (cost or 0)


def label(value: Any) -> str | None:
    """Text that is not empty. Gemini's enums are text too."""
    return str.__str__(value) if isinstance(value, str) and value else None
