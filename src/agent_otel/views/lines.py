"""Lines of styled text, measured in terminal cells so that wide characters line up.

Text must have been through `text.safe` before it gets here.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wcwidth import clip, ljust, rjust, wrap
from wcwidth import wcswidth as cell_len

from agent_otel.views.text import UNKNOWN

_GAP = "  "


class Piece(NamedTuple):
    text: str
    tone: str = ""


Line = list[Piece]


class Column(NamedTuple):
    title: str
    right: bool = False
    # When the table is too wide, empty columns go first, then the most spare. Those at 0 never go.
    spare: int = 0
    # It may be cut down to this many cells.
    least: int | None = None


def plain(line: Line) -> str:
    return "".join(piece.text for piece in line).rstrip()


def cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else clip(text, 0, width - 1).rstrip() + "…"


def padded(text: str, width: int, *, right: bool = False) -> str:
    return (rjust if right else ljust)(cut(text, width), width)


def joined(pieces: Iterable[Piece], separator: str = " · ") -> Line:
    return [part for piece in pieces for part in (Piece(separator, "quiet"), piece)][1:]


def flowed(pieces: Iterable[Piece], width: int, separator: str = " · ") -> list[Line]:
    """Fill lines with whole pieces. Only one that is wider than a line is broken."""
    rows: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        text = piece.text
        parts = [text] if cell_len(text) <= width else wrap(text, width, break_on_hyphens=False)
        for index, part in enumerate(parts):
            size = cell_len(part)
            if index or size + len(separator) > room:
                rows.append([])
                room = width + len(separator)
            rows[-1].append(Piece(part, piece.tone))
            room -= size + len(separator)
    return [joined(row, separator) for row in rows]


def labelled(label: Piece, pieces: Iterable[Piece], width: int) -> list[Line]:
    """A label, and beside it text that keeps to its own margin."""
    margin = Piece(" " * cell_len(label.text))
    rows = flowed(pieces, width - len(margin.text))
    return [[margin if index else label, *row] for index, row in enumerate(rows)]


def table(columns: Sequence[Column], rows: Sequence[Sequence[Piece]], width: int) -> list[Line]:
    cells = [[Piece(column.title, "quiet") for column in columns], *rows]
    sizes = {at: max(cell_len(row[at].text) for row in cells) for at in range(len(columns))}

    def excess(shrunk: bool) -> int:
        wanted = (
            min(size, columns[at].least or size) if shrunk else size for at, size in sizes.items()
        )
        return sum(wanted) + len(_GAP) * (len(sizes) - 1) - width

    def worth(at: int) -> tuple[bool, int]:
        return any(row[at].text != UNKNOWN for row in rows), -columns[at].spare

    for at in sorted(sizes, key=worth):
        if columns[at].spare and excess(shrunk=True) > 0:
            del sizes[at]
    for at in reversed(sizes):
        if least := columns[at].least:
            sizes[at] = max(min(least, sizes[at]), sizes[at] - max(0, excess(shrunk=False)))
    last = max(sizes)

    def fitted(cell: Piece, at: int) -> Piece:
        text = padded(cell.text, sizes[at], right=columns[at].right)
        return Piece(text.rstrip() if at == last else text, cell.tone)

    return [joined((fitted(row[at], at) for at in sizes), _GAP) for row in cells]
