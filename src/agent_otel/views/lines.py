"""Lines of styled text, measured in terminal cells so that wide characters line up.

Text must have been through `terminal.safe` before it gets here.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from agent_otel.cli import terminal

NARROWEST = 40
_GAP = "  "
_GLYPHS = "├└│─█▌▐▏░▒·…→"
_PLAIN_GLYPHS = str.maketrans(_GLYPHS, "+`|-###|.=-~>")
# Only the sixteen colours, which follow the terminal's own light or dark theme.
_STYLES = {
    "title": "bold",
    "quiet": "dim",
    "aside": "dim",
    "good": "green",
    "warn": "yellow",
    "bad": "red",
    "model": "blue",
    "tool": "green",
    "wait": "yellow",
    "other": "cyan",
}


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


def terminal_width() -> int:
    """The terminal's width, or 80 when piped."""
    return max(NARROWEST, shutil.get_terminal_size().columns)


def plain(line: Line) -> str:
    return "".join(piece.text for piece in line).rstrip()


def cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1).rstrip() + "…"


def padded(text: str, width: int, *, right: bool = False) -> str:
    text = cut(text, width)
    space = " " * (width - cell_len(text))
    return space + text if right else text + space


def joined(pieces: Iterable[Piece], separator: str = " · ") -> Line:
    return [part for piece in pieces for part in (Piece(separator, "quiet"), piece)][1:]


def flowed(pieces: Iterable[Piece], width: int, separator: str = " · ") -> list[Line]:
    """Fill lines with whole pieces. Only one that is wider than a line is broken."""
    rows: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        for index, part in enumerate(_wrapped(piece.text, width)):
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
        return any(row[at].text != terminal.UNKNOWN for row in rows), -columns[at].spare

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


def print_lines(lines: Iterable[Line]) -> None:
    from rich.segment import Segment, Segments
    from rich.style import Style

    console = terminal.console()
    drawable = _GLYPHS.encode(console.encoding, "replace").decode(console.encoding) == _GLYPHS
    styles = {tone: Style.parse(style) for tone, style in _STYLES.items()}
    segments = [
        Segment(text if drawable else text.translate(_PLAIN_GLYPHS), styles.get(tone))
        for line in lines
        for text, tone in (*line, Piece("\n"))
    ]
    console.print(Segments(segments), crop=False)


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    rows: list[str] = []
    for word in text.split(" "):
        if rows and cell_len(rows[-1]) + 1 + cell_len(word) <= width:
            rows[-1] += " " + word
        else:
            rows += chop_cells(word, width)
    return rows
