"""OTLP/JSON, which differs from protobuf's own JSON: ids are hex and enums are integers."""

import base64
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

_ID_KEYS = frozenset({"traceId", "spanId", "parentSpanId"})


def to_json(message: Message) -> dict[str, Any]:
    data = json_format.MessageToDict(message, use_integers_for_enums=True)
    converted: dict[str, Any] = _with_ids(data, lambda text: base64.b64decode(text).hex())
    return converted


def from_json(data: dict[str, Any], kind: type[M]) -> M:
    """Raises `ValueError` if `data` is not such a message."""
    try:
        data = _with_ids(data, lambda text: base64.b64encode(bytes.fromhex(text)).decode())
        return json_format.ParseDict(data, kind(), ignore_unknown_fields=True)
    except (json_format.ParseError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def _with_ids(data: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(data, list):
        return [_with_ids(item, convert) for item in data]
    if isinstance(data, dict):
        return {
            key: convert(value) if key in _ID_KEYS and value else _with_ids(value, convert)
            for key, value in data.items()
        }
    return data
