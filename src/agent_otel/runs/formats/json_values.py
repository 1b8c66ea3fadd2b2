"""Finds the JSON values in a file, whether it has one a line or is laid out for people.

Lines that are not JSON, such as a client's warnings, are counted and skipped. A line that
starts as JSON and is broken is an error, unless it is the last: then the file was cut off.
"""

import io
import json
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import msgspec

from agent_otel.notices import SourceError
from agent_otel.runs.formats.containers import MAX_DOCUMENT_BYTES

_BLOCK_BYTES = 1 << 16

_OPENING = r"""\s*(?:\[\s*)?\{\s*(?:["'}]|\w+\s*:|$)|\s*\[\s*$"""
_opens_json = re.compile(_OPENING.encode()).match
_VALUE = re.compile(r'\{\s*["}]|\[\s*\{')
_STRUCTURE = re.compile(rb'[{}]|":')
_SPACE = re.compile(r"[\s\ufeff]*")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class UnknownFormat(SourceError):
    """The file holds no run that we read. In a folder, it is passed over."""


class LookAlike(UnknownFormat):
    """The file is in a format that we know by name, and do not read."""


class Source:
    """A file or a pipe, read once. `head` shows what is coming without using it up."""

    def __init__(self, stream: io.BufferedReader, name: str, file: Path | None = None) -> None:
        self.name, self.file = name, file
        # What was passed over: events, by their type, and lines that are not JSON.
        self.unknown: Counter[str] = Counter()
        self.skipped = 0
        # The turns that were left out, since an earlier file had them.
        self.copies = 0
        # The number of a last line that ends in the middle of a value.
        self.cut_at: int | None = None
        encoding = json.detect_encoding(stream.peek(4)[:4])
        self._stream: IO[bytes] = stream
        self.is_utf8 = encoding.startswith("utf-8")
        if not self.is_utf8:
            self._stream = io.BytesIO(stream.read().decode(encoding, errors="replace").encode())
        self._block = io.BytesIO()
        self.is_laid_out = False
        self._lines = enumerate(chain.from_iterable(self._blocks()), 1)
        # The values that `head` has shown, each with its line number.
        self.ahead: list[tuple[int, Any]] = []

    def error(self, line: int, cause: str) -> SourceError:
        return SourceError(f"{self.name}:{line}: {cause}")

    def head(self) -> Iterator[Any]:
        """The first values, for as long as the caller keeps asking."""
        for number, line in self._lines:
            found = self._repair(number, line)
            self.ahead += found
            yield from map(itemgetter(1), found)

    def values(self, shape: Any = dict) -> Iterator[tuple[int, Any]]:
        """Each value with its line number, as `shape`. The items of an array count as values."""
        decode = msgspec.json.Decoder(shape).decode
        yield from self._converted(self.ahead, shape)
        self.ahead = []
        for number, line in self._lines:
            try:
                yield number, decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                yield from self._converted(self._repair(number, line), shape)

    def documents(self, read: Callable[[Any], bool], shape: Any = dict) -> None:
        """Give each value to `read`, which says if it knows it, and may raise `ValueError`."""
        for line, document in self.values(shape):
            try:
                if not read(document):
                    self.unknown["(none)"] += 1
            except (ValueError, RecursionError) as error:
                raise self.error(line, explained(error)) from None

    def lines(self) -> Iterator[bytes]:
        """The lines themselves, for a format that has its own rules about broken ones."""
        if self.is_laid_out:
            return (msgspec.json.encode(value) + b"\n" for _, value in self.values(Any))
        ahead = [msgspec.json.encode(value) + b"\n" for _, value in self.ahead]
        return chain(ahead, map(itemgetter(1), self._lines))

    def _blocks(self) -> Iterator[IO[bytes]]:
        """Runs of whole lines. Reading so bounds a line's length at no cost for each line."""
        while data := self._stream.read(_BLOCK_BYTES):
            self._block = io.BytesIO(data + self._stream.readline(MAX_DOCUMENT_BYTES))
            yield self._block

    def _converted(self, found: list[tuple[int, Any]], shape: Any) -> Iterator[tuple[int, Any]]:
        for number, value in found:
            try:
                yield number, msgspec.convert(value, shape)
            except (msgspec.ValidationError, RecursionError) as error:
                raise self.error(number, explained(error)) from None

    def _repair(self, number: int, line: bytes) -> list[tuple[int, Any]]:
        """The values that start on a line which is not plainly one JSON object."""
        if len(line) >= MAX_DOCUMENT_BYTES:
            raise self._too_large(number)
        line = line.removeprefix(BOM_UTF8)
        if not _opens_json(line):
            self.skipped += bool(line.strip())
            return []
        try:
            return [(number, item) for item in _items(msgspec.json.decode(line))]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass
        text = line.decode(errors="replace")
        try:
            return self._scan(number, text)
        except json.JSONDecodeError as error:
            if not _ends_early(text.rstrip()):
                raise self._invalid(number + error.lineno - 1, error) from None
        return self._continued(number, text)

    def _continued(self, number: int, first: str) -> list[tuple[int, Any]]:
        """A value that its line leaves open is laid out over many, or was cut off."""
        self.is_laid_out = True
        if first.rstrip() == "{" and (found := self._indented(number)):
            return found
        rest = self._block.read() + self._stream.readline(MAX_DOCUMENT_BYTES)
        if _opens_json(rest.partition(b"\n")[0]) and not _ends_early(first + '{"'):
            raise self.error(number, "the line ends in the middle of a JSON object.")
        rest += self._stream.read(MAX_DOCUMENT_BYTES)
        if len(rest) >= MAX_DOCUMENT_BYTES:
            raise self._too_large(number)
        text = first + rest.decode(errors="replace")
        try:
            return self._scan(number, text)
        except json.JSONDecodeError as error:
            if not _STRUCTURE.search(rest):  # At most a shell's "Killed" follows.
                self.cut_at = number
                return []
            if _ends_early(text.rstrip()):
                raise self.error(number, "the JSON document that starts here is cut off.") from None
            raise self._invalid(number + error.lineno - 1, error) from None

    def _indented(self, number: int) -> list[tuple[int, Any]]:
        """An object that ends with a brace at the start of a line, as one of many may."""
        lines, size = [b"{\n"], 0
        for _, line in self._lines:
            lines.append(line)
            size += len(line)
            if line.startswith(b"}") or size >= MAX_DOCUMENT_BYTES:
                break
        with suppress(json.JSONDecodeError):
            if size < MAX_DOCUMENT_BYTES:
                return self._scan(number, b"".join(lines).decode(errors="replace"))
        self._block = io.BytesIO(b"".join(lines[1:]) + self._block.read())
        return []

    def _scan(self, number: int, text: str) -> list[tuple[int, Any]]:
        """Python's own parser takes what JavaScript writes: half a surrogate pair, and NaN."""
        found: list[tuple[int, Any]] = []
        decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
        position = counted = 0
        while True:
            position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
            number += text.count("\n", counted, position)
            counted = position
            if position == len(text):
                break
            if found and not _VALUE.match(text, position):
                self.skipped += 1
                position = text.find("\n", position) + 1 or len(text)
                continue
            try:
                value, end = decode(text, position)
                if _ESCAPED_SURROGATE.search(text, position, end):
                    spelled = json.dumps(value, ensure_ascii=False)
                    value = json.loads(_LONE_SURROGATE.sub("\ufffd", spelled))
            except RecursionError as error:
                raise self.error(number, explained(error)) from None
            except json.JSONDecodeError:
                raise
            except ValueError:
                raise self.error(number, "a number has too many digits.") from None
            found += [(number, item) for item in _items(value)]
            position = end
        return found

    def _invalid(self, number: int, error: json.JSONDecodeError) -> SourceError:
        return self.error(number, f"not valid JSON ({error.msg.removesuffix(' at').lower()}).")

    def _too_large(self, number: int) -> SourceError:
        limit = MAX_DOCUMENT_BYTES >> 20
        cause = f"one JSON document of over {limit} MiB. Write it as JSON Lines, in smaller parts."
        return self.error(number, cause)


def loose_json(line: bytes) -> list[Any]:
    """The values on one line of a program's output. A line that is anything else has none."""
    if not _opens_json(line.removeprefix(BOM_UTF8)):
        return []
    try:
        return list(Source(io.BufferedReader(io.BytesIO(line)), "").head())
    except SourceError:
        return []


def _items(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _ends_early(text: str) -> bool:
    """Whether `text` is the beginning of a JSON value. A cut may fall inside a word or escape."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        in_a_word = re.fullmatch(r"[\w.\\+-]{0,6}", text[error.pos :])
        return error.msg.startswith("Unterminated") or in_a_word is not None
    except (ValueError, RecursionError):
        pass
    return False


def explained(error: Exception) -> str:
    """The cause of a refusal. msgspec's messages name fields and types, never values."""
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply."
    cause = str(error).replace("Object missing required field", "missing required field")
    return cause.replace(" - at `$.", " in `") + "."
