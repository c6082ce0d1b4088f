"""Tells a run's own files from whatever else bears their names. A journal can be copied into any folder."""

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
from stressgpu.report import wording

_MOST_BYTES = 2**27
_PAGES = {
    ".md": re.compile(rb"# stressgpu \w+"),
    ".html": re.compile(rb"\s*<!doctype html>.{0,500}<title>stressgpu \w+", re.DOTALL),
}
# These do not say which run they are of.
_PARTS = {
    ".json": re.compile(rb'\{\s*(?:"format": \d+,\s*"simulated": \w+,\s*"case"|"event": "rebooted")'),
    ".cpp": re.compile(rb"(?://.*\n)*// A reproducer, written by stressgpu"),
}


class _Identity(msgspec.Struct):
    version: str
    started: float
    seed: int


def _content(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MOST_BYTES:
            return path.read_bytes()
    return None


def _identity(text: bytes | None) -> _Identity | None:
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.decode((text or b"").decode("utf-8-sig"), type=_Identity)
    return None


def _is_of(report: Report, there: _Identity | None) -> bool:
    """A journal that is cut in its first line may have lost its seed, or even its time."""
    return there is not None and (
        (there.started == report.started and report.seed in (there.seed, 0))
        or there.version == report.version == UNKNOWN
    )


def holds_this_run(folder: Path, report: Report) -> bool:
    return _is_of(report, _identity(_content(folder / "report.json")))


def holds_another_run(folder: Path, report: Report) -> bool:
    return (there := _identity(_content(folder / "report.json"))) is not None and not _is_of(report, there)


def is_foreign_bundle(path: Path, report: Report) -> bool:
    with contextlib.suppress(OSError, KeyError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        if path.is_file() and path.stat().st_size == 0:  # as a power cut can leave it
            return False
        if path.is_file():
            with zipfile.ZipFile(path) as archive, archive.open("report.json") as file:
                return not _is_of(report, _identity(file.read(_MOST_BYTES)))
    return os.path.lexists(path)


def foreign_files(folder: Path, files: Mapping[str, bytes], report: Report) -> list[str]:
    """Those of `files`, the report's, whose place is taken by something that this run did not make."""
    vouched, start = holds_this_run(folder, report), wording.started(report).encode()

    def is_own(name: str, old: bytes | None) -> bool:
        if old is None:
            return False
        if files[name].startswith(old.rstrip(b"\0")):  # the same, or what a power cut left of it
            return True
        if name == "report.json":
            return vouched
        if page := _PAGES.get(suffix := Path(name).suffix):
            return bool(page.match(old)) and (start in old or (vouched and report.version == UNKNOWN))
        return vouched and bool(_PARTS[suffix].match(old))

    return [
        name for name in files if os.path.lexists(folder / name) and not is_own(name, _content(folder / name))
    ]
