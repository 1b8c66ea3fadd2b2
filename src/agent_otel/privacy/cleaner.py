"""Turns any Python value into one that is safe to store: plain, bounded and scrubbed.

No method of an unknown object is called, not even `__repr__`: it could raise, consume an
iterator or print a credential. Such an object is stored as the name of its type.
"""

import enum
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from types import MappingProxyType
from typing import Any

import msgspec

from agent_otel.privacy.scrub import MASK, labels_next_item, names_a_secret, scrub

NAME_LENGTH = 256
ATTRIBUTE_LENGTH = 4096
CONTENT_LENGTH = 16384
MAX_DEPTH = 8
SHORTENED = "…[shortened]"

# Read past the cut, so that a secret lying across it is still recognised.
_OVERLAP = 1024
_MAX_PARSED_LENGTH = 4 << 20
_REMEMBERED = 2048
_LABELS = ("name", "key", "Name", "Key")
_MAPPINGS = (dict, MappingProxyType)
_COLLECTIONS = (list, tuple, set, frozenset)
_PRINTABLE_MODULES = frozenset({"pathlib", "datetime", "decimal", "uuid", "fractions"})


class Cleaner:
    """Cleans values with the host's own secret patterns and length limit."""

    def __init__(
        self,
        patterns: Sequence[re.Pattern[str]] = (),
        hook: Callable[[str], str] | None = None,
        value_length: int | None = None,
    ) -> None:
        self._patterns = patterns
        self._hook = hook
        limit = sys.maxsize if value_length is None else value_length
        self._attribute_length = ATTRIBUTE_LENGTH if value_length is None else value_length
        self._content_length = min(CONTENT_LENGTH, limit)
        self._names: dict[str, str] = {}

    def text(self, text: str, length: int) -> str:
        kept = text[: length + _OVERLAP]
        cut = len(kept) < len(text)
        if not kept.isascii():  # UTF-8 cannot hold a lone surrogate.
            kept = kept.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        try:
            kept = scrub(kept, self._patterns, self._hook)
        except Exception:  # The host's hook failed, so nothing says that the text is safe.
            return MASK
        if not isinstance(kept, str):
            return MASK
        if cut or len(kept) > length:
            return (kept[: max(0, length - len(SHORTENED))] + SHORTENED)[:length]
        return kept

    def name(self, value: object) -> str:
        """A short label. The same few come again and again, so they are remembered."""
        if type(value) is not str:
            plain = self._plain(value, [NAME_LENGTH], 0)
            value = plain if type(plain) is str else _json(plain)
        name = self._names.get(value)
        if name is None:
            name = self.text(value, NAME_LENGTH)
            if len(value) <= NAME_LENGTH:
                if len(self._names) >= _REMEMBERED:
                    self._names.clear()
                self._names[value] = name
        return name

    def attribute(self, value: object, key: str = "") -> Any:
        """A scalar or a list of scalars of one type, as every backend takes; else JSON text."""
        if type(value) is bool or (type(value) is int and -(2**63) <= value < 2**63):
            return value
        if key and names_a_secret(key) and not isinstance(value, int | float):
            return MASK
        if type(value) is str:
            if len(value) <= NAME_LENGTH <= self._attribute_length:
                return self.name(value)
            if len(value) > self._attribute_length and _looks_like_json(value):
                return self._fitted(_parsed(value), self._attribute_length)
        plain = self._plain(value, [self._attribute_length], 0)
        if type(plain) is list:
            types = set(map(type, plain))
            if len(types) <= 1 and types.isdisjoint((list, dict, type(None))):
                return plain
        if type(plain) in (list, dict):
            return self._fitted(value, self._attribute_length, plain)
        return plain

    def content(self, value: object) -> str:
        """Captured content: text as it is, anything else as JSON that stays valid when cut."""
        if type(value) is str and _looks_like_json(value):
            parsed = _parsed(value)
            if parsed is not value or len(value) > self._content_length:
                return self._fitted(parsed, self._content_length)
        plain = self._plain(value, [self._content_length], 0, fields=True)
        if type(plain) is str:
            return plain
        return self._fitted(value, self._content_length, plain, fields=True)

    def _fitted(
        self, value: object, length: int, plain: Any = None, *, fields: bool = False
    ) -> str:
        """`value` as valid JSON within `length`. `plain` is a first try, if one has been made."""
        budget = length
        plain = plain or self._plain(value, [budget], 0, fields=fields)
        while len(text := _json(plain)) > length:
            budget = min(budget - 16, int(budget * 0.9 * length / len(text)))
            if budget <= 0:
                return _json(SHORTENED) if length > len(SHORTENED) + 1 else '""'
            plain = self._plain(value, [budget], 0, fields=fields)
        return text

    def _plain(self, value: Any, budget: list[int], depth: int, *, fields: bool = False) -> Any:
        """JSON data of about `budget[0]` characters at most, which the walk uses up as it goes."""
        kind = type(value)
        if issubclass(kind, enum.Enum):
            return self._plain(value.value, budget, depth + 1)
        if issubclass(kind, str):
            length = max(budget[0], len(SHORTENED)) if depth else budget[0]
            text = self.text(str.__str__(value), length)
            budget[0] -= len(text) + 3
            return text
        budget[0] -= 6
        if value is None or kind is bool:
            return value
        if issubclass(kind, int):
            return _integer(int.__int__(value))
        if issubclass(kind, float):
            number = float.__float__(value)
            return number if math.isfinite(number) else repr(number)
        if depth < MAX_DEPTH:
            if issubclass(kind, _COLLECTIONS):
                return self._items(value, budget, depth + 1, fields)
            if issubclass(kind, _MAPPINGS):
                return self._entries(value, budget, depth + 1, fields)
            if fields and (declared := _declared_fields(value)) is not None:
                return self._entries(declared, budget, depth + 1, fields)
        if kind.__module__.partition(".")[0] in _PRINTABLE_MODULES:
            return self._plain(str(value), budget, depth)
        if kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0 and depth < MAX_DEPTH:
            return self._plain(value.item(), budget, depth + 1)
        return f"<{shape(value)}>"

    def _items(self, items: Any, budget: list[int], depth: int, fields: bool) -> list[Any]:
        plain: list[Any] = []
        base = next(base for base in _COLLECTIONS if issubclass(type(items), base))
        in_pair, secret = base.__len__(items) == 2, False
        for item in _snapshot(base.__iter__(items), budget):
            if budget[0] <= 0:
                return [*plain, SHORTENED]
            plain.append(self._plain(MASK if secret else item, budget, depth, fields=fields))
            secret = type(item) is str and labels_next_item(item, in_pair=in_pair)
        return plain

    def _entries(
        self, entries: Mapping[Any, Any], budget: list[int], depth: int, fields: bool
    ) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        stored = dict.items(entries) if isinstance(entries, dict) else entries.items()
        pairs = _snapshot(stored, budget)
        # Kubernetes, HAR files and many APIs spell a variable or a header as a name and a value.
        label = next((item for key, item in pairs if type(key) is str and key in _LABELS), None)
        labelled = type(label) is str and labels_next_item(label, in_pair=True)
        for key, item in pairs:
            if budget[0] <= 0:
                return {**plain, SHORTENED: True}
            name = self.name(key)
            budget[0] -= len(name) + 4
            secret = names_a_secret(name) or (labelled and name.lower() == "value")
            secret = secret and not isinstance(item, bool | None)
            plain[name] = MASK if secret else self._plain(item, budget, depth, fields=fields)
        return plain


def shape(value: object) -> str:
    """A value's type and, where it has a built-in one, its size: `str[42]`."""
    kind = type(value)
    if kind in (str, bytes, bytearray, dict, *_COLLECTIONS):
        return f"{kind.__name__}[{len(value)}]"  # type: ignore[arg-type]
    return kind.__name__


def _looks_like_json(text: str) -> bool:
    return text[:1] + text[-1:] in ("{}", "[]")


def _parsed(text: str) -> object:
    """The data in JSON text, so that masking and cutting leave it valid; else the text."""
    try:
        return msgspec.json.decode(text) if len(text) <= _MAX_PARSED_LENGTH else text
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return text


def _snapshot(items: Any, budget: list[int]) -> list[Any]:
    """More items than can fit, copied at once because another thread may be changing them."""
    return list(islice(items, max(budget[0], 0) // 3 + 2))


def _declared_fields(value: object) -> dict[str, Any] | None:
    """The stored fields of a dataclass or a Pydantic model, less those hidden from its repr."""
    kind = type(value)
    declared = getattr(kind, "__dataclass_fields__", None) or getattr(
        kind, "__pydantic_fields__", None
    )
    if not isinstance(declared, dict):
        return None
    return {name: getattr(value, name, None) for name, field in declared.items() if field.repr}


def _integer(number: int) -> int | str:
    if -(2**63) <= number < 2**63:
        return number
    return str(number) if number.bit_length() <= 512 else f"<int of {number.bit_length()} bits>"


def _json(plain: Any) -> str:
    return msgspec.json.encode(plain).decode()
