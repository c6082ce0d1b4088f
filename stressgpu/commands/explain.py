"""`explain`: ranks the causes of a failure from its text. It needs no GPU, and runs nothing."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from stressgpu.explainer.reading import own_output, read_facts
from stressgpu.model.errors import UsageError
from stressgpu.model.events import TextRead
from stressgpu.model.report import Report
from stressgpu.readers.shell_quoting import argument
from stressgpu.readers.text_lines import name_of, read_lines
from stressgpu.session.offline_report import offline_report

_START = 200_000  # characters


def _refusal(source: Path | BinaryIO, kind: str) -> UsageError:
    run = "RUN_FOLDER"
    if isinstance(source, Path) and (source.parent / "journal.jsonl").is_file():
        run = argument(str(source if kind == "journal" else source.parent))
    return UsageError(
        f"{name_of(source)} holds stressgpu's own {kind}, which has its diagnosis already: "
        f"`stressgpu report {run}` shows it. Give explain only what your own program printed."
    )


def _lines(source: Path | BinaryIO) -> Iterator[str]:
    lines, start, size = read_lines(source), [], 0
    for line in lines:
        start.append(line)
        if (size := size + len(line) + 1) > _START:
            break
    if kind := own_output.kind_of("\n".join(start)):
        raise _refusal(source, kind)
    return chain(start, lines)


def explain(file: str, out: Path | None) -> Report:
    if file != "-":
        path = Path(file)
        # A pipe, as from `<(dmesg)`, cannot be read again by the command that the answer suggests.
        facts = read_facts(_lines(path), argument(file) if path.is_file() else "-")
    elif sys.stdin is None:
        raise UsageError("Standard input is closed.")
    else:
        facts = read_facts(_lines(sys.stdin.buffer))
    return offline_report("explain", [TextRead(facts=facts)], out)
