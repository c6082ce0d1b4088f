"""`explain`: ranks the possible causes of a failure from its text. It needs no GPU."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from stressgpu.explainer.reading import own_output, read_facts
from stressgpu.explainer.reading.wrapped_lines import UnwrappedLines
from stressgpu.model.errors import UsageError
from stressgpu.model.events import TextRead
from stressgpu.model.report import Report
from stressgpu.model.text_facts import TextFacts
from stressgpu.readers.shell_quoting import argument
from stressgpu.readers.text_lines import name_of, read_blocks
from stressgpu.session.report_without_workers import offline_report

_HEAD_CHARACTERS = 200_000  # how much of the text is searched for signs of stressgpu's own output


def _own_output_error(source: Path | BinaryIO, kind: str) -> UsageError:
    run = "RUN_FOLDER"
    if isinstance(source, Path) and (source.parent / "journal.jsonl").is_file():
        run = argument(str(source if kind == "journal" else source.parent))
    return UsageError(
        f"{name_of(source)} contains stressgpu's own {kind}, which already has a diagnosis. "
        f"To see it, run `stressgpu report {run}`. Use `explain` only on the output of your own program."
    )


def _checked_lines(source: Path | BinaryIO, lines: Iterator[str]) -> Iterator[str]:
    """Returns the lines of `source`. Raises UsageError if stressgpu itself wrote the text."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        if (size := size + len(line) + 1) > _HEAD_CHARACTERS:
            break
    if kind := own_output.kind_of("\n".join(head)):
        raise _own_output_error(source, kind)
    return chain(head, lines)


def facts_of(source: Path | BinaryIO) -> TextFacts:
    """Returns the facts in a file or stream."""
    lines = UnwrappedLines(read_blocks(source))
    facts = read_facts(_checked_lines(source, iter(lines)))
    return replace(facts, wrapped_at=lines.cut_at)


def explain(file: str, out: Path | None) -> Report:
    """Reads `file` (`-` is standard input), and returns the report. Writes files only if `out` is given."""
    if "\n" in file and not os.path.lexists(file):
        raise UsageError(
            "The argument must be a file's name, and not the error itself. Save the error in a file, or run "
            "`stressgpu explain -` and paste it. In Python, use `explain(text=...)`."
        )
    if file != "-":
        facts = facts_of(path := Path(file))
        # The report suggests commands that read the file again, which is impossible for a pipe.
        if path.is_file():
            facts = replace(facts, source=argument(file))
    elif sys.stdin is None:
        raise UsageError("Standard input is closed. Give the name of a file instead of `-`.")
    else:
        facts = facts_of(sys.stdin.buffer)
    return offline_report("explain", [TextRead(facts=facts)], out)
