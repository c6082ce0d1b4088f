"""Lays out a report for the terminal, as a command prints it when it ends."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from stressgpu.diagnose.activity_over_time import Timeline
from stressgpu.model.report import Report
from stressgpu.report import wording
from stressgpu.report.document import (
    Block,
    BulletList,
    CodeBlock,
    Detail,
    Document,
    FieldList,
    Paragraph,
    Section,
    Subsection,
    Table,
    Tone,
)
from stressgpu.report.overwrite_protection import foreign_files, is_foreign_bundle
from stressgpu.report.sections import build_document, job, where_to_send
from stressgpu.report.sections.headline import ran_work
from stressgpu.report.text_table import table_lines

COLOURS: dict[Tone, str] = {
    "pass": "green",
    "incomplete": "yellow",
    "inconclusive": "red",
    "software": "red",
    "hardware": "red",
    "plain": "",
}
_INDENT = "  "


def line(text: str, style: str = "") -> Text:
    """Returns text that is safe to print: rich's markup is not parsed, and control codes are removed."""
    return Text(wording.printable(text), style)


def _wrapped(text: str, indent: str, max_width: int | None, style: str = "") -> Iterator[Text]:
    text = indent + wording.printable(text)
    parts = (
        textwrap.wrap(text, max_width, subsequent_indent=indent + _INDENT, break_on_hyphens=False)
        if max_width
        else [text]
    )
    return (line(part, style) for part in parts)


def _table(table: Table, indent: str, max_width: int | None) -> Iterator[Text]:
    for number, cells in enumerate(table_lines(table, max_width and max_width - len(indent))):
        styled = ((text, COLOURS[tone or "plain"]) for text, tone in cells)
        row = Text.assemble(indent, *styled, style="" if number else "dim")
        row.rstrip()
        yield row


def _blocks(blocks: Sequence[Block], indent: str, max_width: int | None = None) -> Iterator[Text]:
    for block in blocks:
        texts: Sequence[str] = []
        match block:
            case Paragraph():
                texts = [f"{block.label}: {block.text}" if block.label else block.text]
            case BulletList():
                texts = [f"- {item.text} {item.next_step}".rstrip() for item in block.items]
            case FieldList():
                texts = [f"{field.name}: {field.value}" for field in block.fields]
            case CodeBlock():
                texts = block.lines
            case Table():
                yield from _table(block, indent, max_width)
            case Subsection():
                title = f"{block.title} ({block.note})" if block.note else block.title
                yield from _wrapped(title, indent, max_width, f"bold {COLOURS[block.tone or 'plain']}")
                yield from _blocks(block.blocks, indent + _INDENT, max_width)
        for text in texts:
            yield from _wrapped(text, indent, max_width)


def section_lines(section: Section) -> Iterator[Text]:
    yield line(section.title, f"bold {COLOURS[section.tone or 'plain']}")
    yield from _blocks(section.blocks, _INDENT, section.max_width)


def document_lines(document: Document) -> Iterator[Text]:
    """Yields the sections in reverse order and then the headline, because a terminal shows its last lines."""
    document = document.at_detail(Detail.BRIEF)
    for section in reversed(document.sections):
        yield from section_lines(section)
        yield line("")
    headline = document.headline
    after = f" after {headline.duration}" if headline.duration else ""
    yield line(f"{headline.result}{after}: {headline.meaning}", f"bold {COLOURS[headline.tone]}")
    yield from _blocks(headline.blocks, _INDENT)


def _written_files(report: Report, folder: Path) -> Iterator[Text]:
    seed = f" (seed {report.seed})" if ran_work(report) else ""
    yield line(f"Report: {folder / 'report.html'} and {folder / 'report.json'}{seed}")
    # Another program may have written a file of the same name during the run, and nobody must post that.
    is_own_text = not foreign_files(folder, {"report.md": b""}, report, may_be_cut=False)
    if (recipients := where_to_send.recipients(report)) and is_own_text:
        yield line(f"Text to send to {' and '.join(recipients)}: {folder / 'report.md'}")
    if (bundle := folder / "bundle.zip").is_file() and not is_foreign_bundle(
        bundle, report, may_be_cut=False
    ):
        yield line(f"Archive to attach or post, with names masked: {bundle}")


def summary(report: Report, folder: Path | None) -> Iterator[Text]:
    """Yields the brief report, and then the paths of the files that were written to `folder`."""
    # No brief part of a document needs the timeline.
    yield from document_lines(build_document(report, Timeline(), folder or Path()))
    if folder:
        yield from _written_files(report, folder)


def job_summary(report: Report, folder: Path | None) -> Iterator[Text]:
    """Yields the summary that follows a job's own output. Without a fault, that is one line for each fact."""
    if report.findings or report.faults or not (report.job and folder):
        yield from summary(report, folder)
        return
    start = "stressgpu: " + "SIMULATED: " * report.simulated
    job_failed = f"exit code {report.job.exit_code}."  # the last line says that
    for notice in (
        each for each in (*report.shortfalls, *report.warnings) if not each.message.endswith(job_failed)
    ):
        yield line(f"{start}{notice.message} {notice.next_step}")
    yield line(
        f"{start}{job.outcome(report.job, report.verdict)} Report: {folder / 'report.html'}",
        COLOURS[report.verdict],
    )
