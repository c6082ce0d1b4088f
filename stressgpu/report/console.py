"""Prints a line of plain text on the terminal."""

import contextlib

from rich.console import Console


def print_plain(console: Console, text: str) -> None:
    """Prints text with its control characters replaced. A terminal that has closed is not an error."""
    with contextlib.suppress(OSError):
        console.print(
            "".join(letter if letter.isprintable() else " " for letter in text), markup=False, emoji=False
        )
