"""Lays out a table in fixed-width text, for the terminal and Markdown."""

import textwrap
from collections.abc import Iterator

from stressgpu.report import wording
from stressgpu.report.document import Cell, Table, Tone

_MIN_WRAPPED_WIDTH = 16


def _cell_text(cell: Cell) -> str:
    return wording.printable(f"{cell.text} ({cell.note})" if cell.note else cell.text)


def table_lines(table: Table, max_width: int | None) -> Iterator[list[tuple[str, Tone | None]]]:
    """Yields the headings and then the rows, each line as padded cells with their tones.

    A table that is wider than `max_width` gets narrower gaps, and then a wrapped first column.
    """
    rows = [[Cell(column.heading) for column in table.columns], *table.rows]
    widths = [max(len(_cell_text(cell)) for cell in cells) for cells in zip(*rows, strict=True)]
    gaps = len(widths) - 1
    gap = " " if max_width and sum(widths) + 2 * gaps > max_width else "  "
    if max_width:
        widths[0] = min(widths[0], max(_MIN_WRAPPED_WIDTH, max_width - sum(widths[1:]) - gaps))
    for cells in rows:
        first, *others = map(_cell_text, cells)
        first, *continued = textwrap.wrap(first, widths[0]) or [""] if len(first) > widths[0] else [first]
        yield [
            ((text.rjust(width) if column.kind == "number" else text.ljust(width)) + gap, cell.tone)
            for text, cell, column, width in zip([first, *others], cells, table.columns, widths, strict=True)
        ]
        for text in continued:
            yield [(text, None)]
