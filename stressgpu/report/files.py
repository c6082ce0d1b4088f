"""The files that are derived from the journal."""

import re
import secrets
from collections.abc import Iterator
from pathlib import Path

import msgspec

from stressgpu.diagnose.timeline import Timeline
from stressgpu.model.errors import UsageError
from stressgpu.model.report import Report
from stressgpu.report.bug_report import case_file
from stressgpu.report.html import page
from stressgpu.report.markdown import markdown
from stressgpu.report.reproducers import source

_REPRODUCER = re.compile(r"repro/[\w.-]+\.cpp", re.ASCII)


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _files(report: Report, timeline: Timeline) -> Iterator[tuple[str, bytes]]:
    """What matters most comes first, in case the disk fills."""
    yield "report.json", as_json(report)
    for number, case in enumerate(report.cases, 1):
        stored = {"format": report.format, "simulated": report.simulated, "case": case}
        yield case_file(number, case), as_json(stored)
    yield "report.md", markdown(report, timeline).encode()
    yield "report.html", page(report, timeline).encode()
    for each in report.reproducers:
        if not _REPRODUCER.fullmatch(each.file):  # the journal may be someone else's
            raise UsageError(f"the journal names {each.file!r} as a reproducer, which is not repro/NAME.cpp")
        yield each.file, source(each, report.simulated, report.cudnn.version).encode()


def render(report: Report, timeline: Timeline) -> dict[str, bytes]:
    """By path within the run folder. It reads no clock and nothing of this machine."""
    return dict(_files(report, timeline))


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, and a link in its place is replaced and not followed."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_files(report: Report, timeline: Timeline, folder: Path) -> None:
    kept = f"The verdict was {report.verdict}, and the journal is kept"
    for name, content in _files(report, timeline):
        path = folder / name
        if path.parent != folder and path.parent.is_symlink():
            raise UsageError(f"cannot write {path}: {path.parent} is a link to another folder. {kept}")
        try:
            path.parent.mkdir(exist_ok=True)
            replace_file(path, content)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}. {kept}") from None
