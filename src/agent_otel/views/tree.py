"""Draws a turn's spans as a tree with time bars, for a given width and number of lines."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from wcwidth import wcswidth as cell_len

from agent_otel.notices import counted
from agent_otel.runs.spans import AGENT_KINDS, Span, Turn
from agent_otel.views import folding, span_labels
from agent_otel.views.lines import Line, Piece, cut, flowed, joined, padded, plain
from agent_otel.views.text import safe

_NARROWEST_BAR, _WIDEST_BAR = 10, 60
_LEAST_NOTES = 22
_LONGEST_CONTENT = 2000


def tree(
    turn: Turn,
    width: int,
    limit: int | None,
    *,
    flagged: Collection[str],
    content: bool,
    unfold: str,
) -> list[Line]:
    """At most `limit` lines. `flagged` has the ids of the spans that findings point at.

    `unfold` ends the line that says what was folded.
    """
    spans = turn.spans if limit is None else folding.without_housekeeping(turn)
    noted = span_labels.Notes(turn)
    most = min(limit or len(spans), len(spans))
    while True:
        rows = folding.rows(turn, spans, most, flagged)
        drawing = _Drawing(turn, rows, width)
        lines = list(drawing.lines(noted, content))
        hidden = len(turn.spans) - sum(row.span is not None for row in rows)
        footer = _folded(turn, hidden, len(turn.spans) - len(spans), unfold, width)
        if limit is None or len(lines) + len(footer) <= limit:
            return lines + footer
        if most == 1:
            return (lines[:1] + footer)[:limit]
        most = max(1, min(most - 1, most * limit // (len(lines) + len(footer))))


def _folded(turn: Turn, hidden: int, housekeeping: int, unfold: str, width: int) -> list[Line]:
    if not hidden:
        return []
    said = f"{hidden:,} of {len(turn.spans):,} spans are folded"
    if housekeeping:
        said += (
            " as housekeeping" if hidden == housekeeping else f", {housekeeping:,} as housekeeping"
        )
    return flowed([Piece(f"{said}. {unfold}".rstrip(), "quiet")], width)


class _Drawing:
    def __init__(self, turn: Turn, rows: Sequence[folding.Row], width: int) -> None:
        self.turn, self.rows, self.width = turn, rows, width
        self.guides = _guides(rows, levels=width // 13)
        longest = max(len(span_labels.took(turn, row.span)) for row in rows if row.span)
        self.time = 0 if turn.duration_ms is None else 1 + longest
        widest = max(
            cell_len(guide + span_labels.title(row.span))
            for row, (guide, _) in zip(rows, self.guides, strict=True)
            if row.span
        )
        self.names = min(widest, width // 2, width - self.time - 2)
        room = min(_WIDEST_BAR, (width - 32) // 3, width - self.names - self.time - _LEAST_NOTES)
        has_bars = any(row.span and row.span.duration_ms is not None for row in rows)
        self.bar = max(room, _NARROWEST_BAR) if has_bars and width >= 60 else 0
        self.margin = self.names + self.time + self.bar + bool(self.bar) + 1

    def lines(self, noted: span_labels.Notes, content: bool) -> Iterator[Line]:
        for row, (guide, beneath) in zip(self.rows, self.guides, strict=True):
            span = row.span
            if span is None:
                said = cut(_summary(row.folded), self.width - len(guide))
                yield [Piece(guide + said, "quiet")]
                continue
            said_of = noted.of(span)
            name = span_labels.title(span)
            if cell_len(guide + name) > self.names:
                # A long name has a line to itself, so that it is not cut and the columns hold.
                name = cut(name, self.width - len(guide))
                yield [Piece(guide, "quiet"), Piece(name, _tone(span))]
                guide, name = beneath, ""
            line = [Piece(guide, "quiet"), Piece(name, _tone(span))]
            line += [Piece(" " * (self.names - cell_len(guide + name))), *self._time(span)]
            beside = _fitting(said_of, self.width - self.margin)
            line += [Piece(" "), *joined(said_of[:beside])]
            if name or beside or span.duration_ms is not None:
                yield _trimmed(line)
            below = flowed(
                (n for n in said_of[beside:] if n.tone != span_labels.ASIDE),
                self.width - len(beneath),
            )
            for key, value in (span.content or {}).items() if content else ():
                said = f"{safe(key)}: {safe(value, _LONGEST_CONTENT)}"
                below += flowed([Piece(said)], self.width - len(beneath))
            yield from ([Piece(beneath, "quiet"), *rest] for rest in below)

    def _time(self, span: Span) -> Line:
        if not self.time:
            return []
        line = [Piece(padded(span_labels.took(self.turn, span), self.time, right=True))]
        if self.bar:
            tone = "bad" if span.status == "error" else span_labels.group(span)
            line.append(Piece(" " + self._bar(span).ljust(self.bar), tone))
        return line

    def _bar(self, span: Span) -> str:
        first, last = self.turn.start, self.turn.end
        if span.start is None or span.end is None or first is None or last is None:
            return ""
        if span.kind == "usage":
            return ""
        halves = 2 * self.bar / max(1, last - first)
        left = min(2 * self.bar - 1, int((span.start - first) * halves))
        right = min(2 * self.bar, max(left + 1, round((span.end - first) * halves)))
        indent, cells = " " * (left // 2), range(left // 2, (right + 1) // 2)
        # Shading has no half cells, and must not seem to begin before its parent.
        shaded = [cell for cell in cells if left <= 2 * cell < right - 1] or [cells[-1]]
        if span.state != "ended":
            return " " * shaded[0] + "▒" * len(shaded)
        if (span.end - span.start) * halves < 0.5:
            return indent + "▏"
        if span.kind == "permission_wait":
            return " " * shaded[0] + "░" * len(shaded)
        return indent + "".join(
            "▐" if 2 * cell < left else "▌" if 2 * cell + 1 >= right else "█" for cell in cells
        )


def _guides(rows: Sequence[folding.Row], levels: int) -> list[tuple[str, str]]:
    """For each row, what goes before its name and before the lines beneath it.

    Past `levels`, the span's depth is written in place of the outer guides.
    """
    guides = []
    continuing: set[int] = set()
    deepest: list[int] = []
    for row in reversed(rows):
        level = row.level
        has_children = bool(deepest) and deepest[-1] > level
        while deepest and deepest[-1] > level:
            continuing.discard(deepest.pop())
        outer = "".join(
            "│ " if at in continuing else "  " for at in range(max(1, level - levels + 1), level)
        )
        own, under = ("├ ", "│ ") if level in continuing else ("└ ", "  ")
        guide, beneath = (outer + own, outer + under) if level else ("", "")
        if level > levels:
            depth = f"{(row.span or row.folded[0]).depth}:"
            guide, beneath = depth + guide[len(depth) :], " " * len(depth) + beneath[len(depth) :]
        guides.append((guide, beneath + ("│ " if has_children else "  ")))
        if level not in continuing:
            continuing.add(level)
            deepest.append(level)
    return guides[::-1]


def _summary(folded: list[Span]) -> str:
    counts = Counter(span.kind for span in folded)
    parts = [f"{counts[kind]:,} {kind}" for kind in ("model", "tool") if counts[kind]]
    troubles = Counter(span.status for span in folded) + Counter(span.state for span in folded)
    parts += [f"{troubles[w]:,} {w}" for w in ("error", "running", "unfinished") if troubles[w]]
    return f"… {counted(len(folded), 'span')}" + (f" ({', '.join(parts)})" if parts else "")


def _tone(span: Span) -> str:
    return "bad" if span.status == "error" else "title" if span.kind in AGENT_KINDS else ""


def _fitting(said: list[Piece], room: int) -> int:
    """How many of the notes fit beside the bar."""
    return sum(cell_len(plain(joined(said[: n + 1]))) <= room for n in range(len(said)))


def _trimmed(line: Line) -> Line:
    while line and not line[-1].text.strip():
        line.pop()
    return [*line[:-1], Piece(line[-1].text.rstrip(), line[-1].tone)] if line else line
