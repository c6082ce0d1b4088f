"""Decides whether an existing file belongs to a run, and so may be replaced.

The file's name is not enough, because a journal can be copied into any folder.
"""

import contextlib
import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from stressgpu.model.report import Report
from stressgpu.readers.journal import UNKNOWN
from stressgpu.readers.shell_quoting import argument
from stressgpu.report import wording

_MAX_FILE_BYTES = 2**27
_PAGE_PATTERNS = {
    ".md": re.compile(rb"# stressgpu \w+"),
    ".prom": re.compile(rb"# stressgpu \w+, started "),
    ".html": re.compile(rb"\s*<!doctype html>.{0,500}<title>stressgpu \w+", re.DOTALL),
}
# Case files, reboot.json and reproducers do not say which run they belong to.
_PART_PATTERNS = {
    ".json": re.compile(rb'\{\s*(?:"format": \d+,\s*"simulated": \w+,\s*"case"|"event": "rebooted")'),
    ".cpp": re.compile(rb"(?://.*\n)*// A reproducer, written by stressgpu"),
}


class _Identity(msgspec.Struct):
    """The fields of report.json that identify a run."""

    version: str
    started: float
    seed: int


def _content(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
            return path.read_bytes()
    return None


def _identity(text: bytes | None) -> _Identity | None:
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.decode((text or b"").decode("utf-8-sig"), type=_Identity)
    return None


def _is_same_run(report: Report, stored: _Identity | None) -> bool:
    """Compares the identities. A journal whose first line is truncated may have lost its seed or its time."""
    return stored is not None and (
        (stored.started == report.started and report.seed in (stored.seed, 0))
        or stored.version == report.version == UNKNOWN
    )


def holds_this_run(folder: Path, report: Report) -> bool:
    """Whether the report.json in `folder` belongs to the same run as `report`."""
    return _is_same_run(report, _identity(_content(folder / "report.json")))


def holds_another_run(folder: Path, report: Report) -> bool:
    """Whether `folder` has a readable report.json that belongs to a different run."""
    stored = _identity(_content(folder / "report.json"))
    return stored is not None and not _is_same_run(report, stored)


def is_foreign_bundle(path: Path, report: Report, may_be_cut: bool = True) -> bool:
    """Whether something exists at `path` that is not this run's bundle. See `foreign_files`."""
    with contextlib.suppress(OSError, KeyError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        if may_be_cut and path.is_file() and path.stat().st_size == 0:
            return False
        if path.is_file():
            with zipfile.ZipFile(path) as archive, archive.open("report.json") as file:
                return not _is_same_run(report, _identity(file.read(_MAX_FILE_BYTES)))
    return os.path.lexists(path)


def foreign_files(
    folder: Path, files: Mapping[str, bytes], report: Report, may_be_cut: bool = True
) -> list[str]:
    """Returns the names in `files` that already exist in `folder`, and that this run did not write.

    `may_be_cut` means that a power cut may have left the run's own files empty or truncated.
    """
    has_own_report, start_time = holds_this_run(folder, report), wording.started(report).encode()

    def is_own(name: str, old: bytes | None) -> bool:
        if old is None:
            return False
        if old == files[name] or (may_be_cut and files[name].startswith(old.rstrip(b"\0"))):
            return True
        if name == "report.json":
            return has_own_report
        if page := _PAGE_PATTERNS.get(suffix := Path(name).suffix):
            return bool(page.match(old)) and (
                start_time in old or (has_own_report and report.version == UNKNOWN)
            )
        return has_own_report and bool(_PART_PATTERNS[suffix].match(old))

    return [
        name for name in files if os.path.lexists(folder / name) and not is_own(name, _content(folder / name))
    ]


def not_replaced_notice(folder: Path, name: str, options: str = "") -> str:
    """Returns the message for a file that something else created in the run folder during the run."""
    command = f"stressgpu report {argument(str(folder))}{options} --out {argument(str(folder / 'reports'))}"
    return (
        f"{folder / name} was created by another program during the run, and was not replaced. "
        f"To get this run's {name}, run `{command}`."
    )
