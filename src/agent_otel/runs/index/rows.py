"""A long list of records that takes little memory: they are held compressed, a batch at a time."""

import functools
import heapq
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from operator import le
from typing import Any, TypeVar, overload

import msgspec

_T = TypeVar("_T")
_BATCH = 256


class Packed(msgspec.Struct, array_like=True):
    """One part's records, each with the time that orders it among other parts'."""

    times: list[int]
    batches: list[bytes]


def packed(records: Sequence[Any], times: list[int]) -> Packed:
    batches = (records[at : at + _BATCH] for at in range(0, len(records), _BATCH))
    return Packed(times, [zlib.compress(msgspec.json.encode(batch), 1) for batch in batches])


class Rows(Sequence[_T]):
    """Give `add` each part, then call `sort`."""

    def __init__(self, shape: type[_T]) -> None:
        self._decode = msgspec.json.Decoder(list[shape]).decode  # type: ignore[valid-type]
        self._batch = functools.lru_cache(maxsize=64)(self._unpacked)
        self._batches: list[bytes] = []
        self._times = array("q")
        self._firsts: list[int] = []
        # For each record, its batch times `_BATCH`, plus its place there.
        self._places = array("Q")

    def add(self, part: Packed) -> None:
        """A part's records are oldest first."""
        self._firsts.append(len(self))
        first = len(self._batches) * _BATCH
        self._places.extend(range(first, first + len(part.times)))
        self._times.extend(part.times)
        self._batches += part.batches

    def sort(self) -> Sequence[int]:
        """Put the oldest first. Gives, for each new place, the place at which it was added."""
        runs = (range(*bounds) for bounds in pairwise([*self._firsts, len(self)]))
        if all(map(le, self._times, islice(self._times, 1, None))):
            return range(len(self))
        order = array("I", heapq.merge(*runs, key=self._times.__getitem__))
        self._places = array("Q", map(self._places.__getitem__, order))
        self._times = array("q")
        return order

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[_T]:
        return self._at(self._places)

    @overload
    def __getitem__(self, at: int) -> _T: ...
    @overload
    def __getitem__(self, at: slice) -> list[_T]: ...
    def __getitem__(self, at: int | slice) -> _T | list[_T]:
        return (
            [*self._at(self._places[at])]
            if isinstance(at, slice)
            else next(self._at([self._places[at]]))
        )

    def _at(self, places: Iterable[int]) -> Iterator[_T]:
        batch = self._batch
        return (batch(place // _BATCH)[place % _BATCH] for place in places)

    def _unpacked(self, number: int) -> list[_T]:
        return self._decode(zlib.decompress(self._batches[number]))
