"""Finds the runs among what `report` is given, and the reports that can stand for their journals."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from stressgpu.model.causes import SIDES
from stressgpu.model.errors import UsageError
from stressgpu.model.events import FORMAT, RunStarted
from stressgpu.model.fleet_jobs import FLEET_FILE, JOB_FILE, FleetRecord, Job
from stressgpu.model.report import EXIT_CODES, Report
from stressgpu.readers.journal import JOURNAL, last_fields

SUMMARY_FILES = ("report.json", "report.html", "junit.xml")
_MOST_BYTES = 2**27
_QUICK_JOURNAL_BYTES = 2**19
_ARCHIVE = re.compile(r"(.+?)(?:\.tar)?\.(?:tar|zip|tgz|gz|bz2|xz|zst|7z)", re.DOTALL)
_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Place:
    """Where a run should be."""

    path: Path
    job: Job | None = None  # what is known if the folder holds no record of its own
    problem: str | None = None
    strict: bool = False  # as its fleet was


class _SummaryMark(msgspec.Struct):
    format: int
    run_again: list[str]


def _read(file: Path, kind: type[_Kind]) -> _Kind:
    try:
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{file} is not a file that stressgpu wrote")
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=kind)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{file} is damaged: {error}") from None


def _holds(folder: Path, *names: str) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def is_fleet(folder: Path) -> bool:
    return _holds(folder, FLEET_FILE)


def holds_a_summary(folder: Path) -> bool:
    with contextlib.suppress(UsageError):
        return not _holds(folder, JOURNAL) and bool(_read(folder / "report.json", _SummaryMark))
    return False


def _may_be_a_run(entry: Path, archives: bool) -> bool:
    """A link that leads nowhere may, and so may an archive, unless it has been unpacked beside itself."""
    if os.path.isdir(entry) or not os.path.exists(entry) or entry.suffix == ".jsonl":  # noqa: PTH110, PTH112
        return True
    packed = _ARCHIVE.fullmatch(entry.name) if archives else None
    return bool(packed and not os.path.lexists(entry.with_name(packed[1])))


def _inside(folder: Path) -> list[Path]:
    """Whatever may be a run, if it is a folder of runs. A fleet has its own list of what to miss."""
    with contextlib.suppress(OSError):
        if not _holds(folder, JOURNAL, JOB_FILE):
            shown = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
            entries = [entry for entry in shown if _may_be_a_run(entry, archives=not is_fleet(folder))]
            if any(_holds(entry, JOURNAL, JOB_FILE, FLEET_FILE) for entry in entries):
                return entries
            return entries if entries and holds_a_summary(folder) else []
    return []


def is_one_run(path: Path) -> bool:
    """Or else nothing at all, which `report` then says of it."""
    fleets = path.name == FLEET_FILE or _holds(path, FLEET_FILE, JOB_FILE)
    return _holds(path, JOURNAL) or not (fleets or _inside(path))


def _of_fleet(folder: Path) -> Iterator[Place]:
    try:
        fleet = _read(folder / FLEET_FILE, FleetRecord)
    except UsageError as error:  # so a node may be missing unseen
        yield Place(folder / FLEET_FILE, problem=str(error))
    else:
        for node in fleet.nodes:
            job = Job(node=node, simulated=fleet.simulated, planned=fleet.started, state="unknown")
            yield Place(folder / node, job, strict=fleet.strict)


def _places(path: Path, opened: set[str]) -> Iterator[Place]:
    """`opened` keeps a link to a folder above from leading round and round."""
    if path.name == FLEET_FILE or (path.name in SUMMARY_FILES and holds_a_summary(path.parent)):
        path = path.parent if os.path.lexists(path) else path
    if (real := os.path.realpath(path)) in opened:
        return
    if not ((entries := _inside(path)) or is_fleet(path)):
        yield Place(path.parent if path.name == JOURNAL and os.path.lexists(path) else path)
        return
    opened.add(real)
    if is_fleet(path):
        yield from _of_fleet(path)
    for entry in entries:
        yield from _places(entry, opened)


def places(paths: Iterable[Path]) -> list[Place]:
    """Each once, however many ways it was given. A fleet's node keeps its place, even if that is a link."""
    found: dict[str, list[Place]] = {}
    opened: set[str] = set()
    for place in (place for path in paths for place in _places(path, opened)):
        alike = found.setdefault(os.path.realpath(place.path), [place])
        if place.job:
            alike[:] = [*(each for each in alike if each.job and each is not place), place]
    return [place for alike in found.values() for place in alike]


def job_in(place: Place) -> Job | None:
    file = place.path / JOB_FILE
    job = _read(file, Job) if os.path.lexists(file) else place.job
    if job and place.job and job.node != place.job.node:
        raise UsageError(f"{file} is of another node, {job.node}")
    return job


def _agrees_with_itself(report: Report) -> bool:
    verdicts = [report.host.verdict, *(gpu.verdict for gpu in report.gpus)]
    faulty = any(not fault.provoked for fault in report.faults)
    worst = min(verdicts, key=list(EXIT_CODES).index)
    known = all(finding.cause in SIDES for finding in report.findings)  # a later release may have more
    return known and report.verdict == worst and not (faulty and worst == "pass")


def current_report(journal: Path, started: RunStarted) -> tuple[Report, str] | None:
    """The one beside the journal, if it is whole and was made from that journal's start to its end.

    Also gives how the run ended.
    Half an hour on 8 GPUs is 30 MB of journal, so a thousand of them cannot all be read.
    """
    with contextlib.suppress(UsageError, OSError):
        end, file, state = last_fields(journal), journal.with_name("report.json"), journal.stat()
        if end.get("event") != "run-ended" or not isinstance(ended := end.get("time"), int | float):
            return None
        # Copying can leave any journal newer than its report. That is a reason to read it where it is cheap.
        if state.st_size < _QUICK_JOURNAL_BYTES and state.st_mtime_ns > file.stat().st_mtime_ns:
            return None
        report = _read(file, Report)
        said = report.format, report.command, report.simulated, report.seed, report.started, report.seconds
        seconds = round(ended - started.time, 2)
        known = FORMAT, started.command, started.simulated, started.seed, started.time, seconds
        could_pass = end.get("how") == "finished"
        if said == known and _agrees_with_itself(report) and (could_pass or report.verdict != "pass"):
            return report, str(end.get("how"))
    return None
