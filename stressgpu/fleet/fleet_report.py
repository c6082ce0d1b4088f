"""`report` for many runs: reads their folders, changes none, and writes one summary."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from rich.console import Console

from stressgpu.diagnose.verdict import build_report
from stressgpu.fleet.find_runs import (
    SUMMARY_FILES,
    Place,
    current_report,
    holds_a_summary,
    is_fleet,
    job_in,
    places,
)
from stressgpu.fleet.report import is_ours, render
from stressgpu.fleet.summary import summarise
from stressgpu.fleet.summary.run_digest import NodeRun, digest
from stressgpu.model.errors import UsageError
from stressgpu.model.events import RunStarted
from stressgpu.model.fleet_jobs import JOB_LOG, Job
from stressgpu.model.fleet_summary import SetAside, Summary
from stressgpu.readers.journal import JOURNAL, journal_in, read_events
from stressgpu.report import wording
from stressgpu.report.console import print_plain
from stressgpu.report.files import replace_file
from stressgpu.run.journal import new_folder
from stressgpu.session.load_journal import LoadedJournal
from stressgpu.session.machine_identity import printable

_READERS = 16  # a shared disk is slow to answer, and can be asked many things at once
_WORTH_A_WORD_BYTES = 200 * 10**6
_LOG_END_BYTES, _LAST_WORDS = 4096, 300


@dataclass(frozen=True)
class GatherOptions:
    out: Path | None = None
    expected: Sequence[str] = ()
    strict: bool = False
    command: str = "report"
    jobs: Mapping[str, Job] = field(default_factory=dict)  # by node; newer than any record on disk


def _last_words(folder: Path) -> str:
    with contextlib.suppress(OSError):
        if (log := folder / JOB_LOG).is_file():
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _LOG_END_BYTES))
                return file.read().decode(errors="replace").strip().rpartition("\n")[2][:_LAST_WORDS]
    return ""


def _glance(place: Place) -> tuple[NodeRun, Path | None]:
    """Also gives the journal, if all of it must still be read."""
    path = place.path.absolute()
    name = os.path.basename(os.path.normpath(path)).removesuffix(".jsonl")  # noqa: PTH119 (it may be "..")
    run = NodeRun(printable(str(place.path)), printable(name), job=place.job, problem=place.problem)
    try:
        run.job = job_in(place)
    except UsageError as error:
        run.problem = printable(str(error))
    if run.job:
        run.last_words = _last_words(path)
    if place.problem or (run.job and not os.path.lexists(path / JOURNAL)):
        return run, None
    try:
        journal = journal_in(place.path)
        started = cast(RunStarted, next(read_events(journal)))
    except UsageError as error:
        run.problem = printable(str(error))
        return run, None
    if (current := current_report(journal, started)) is None:
        return run, journal
    report, how = current
    run.digest = digest(report, started, how)
    if os.path.lexists(page := printable(str(journal.with_name("report.html")))):
        run.page = page
    return run, None


def _read_whole(run: NodeRun, journal: Path) -> None:
    try:
        evidence = LoadedJournal(journal, journal.parent, watch=False).evidence
    except (UsageError, OSError) as error:
        run.problem = printable(str(error))
    else:
        run.digest = digest(
            build_report(evidence), evidence.started, evidence.ended.how if evidence.ended else None
        )


def _size(journal: Path) -> int:
    with contextlib.suppress(OSError):
        return journal.stat().st_size
    return 0


def _read(found: Sequence[Place], console: Console) -> list[NodeRun]:
    with ThreadPoolExecutor(_READERS) as readers:
        glanced = list(readers.map(_glance, found))
    unread = [(run, journal) for run, journal in glanced if journal]
    if (size := sum(_size(journal) for _, journal in unread)) > _WORTH_A_WORD_BYTES:
        runs = wording.counted(len(unread), "run")
        print_plain(
            console, f"Reading {wording.size(size)} of journals, for {runs} with no report that is current."
        )
    for run, journal in unread:
        _read_whole(run, journal)
    return [run for run, _ in glanced]


def require_room(folder: Path) -> None:
    """An earlier summary may be replaced, and nothing else."""
    for name in (JOURNAL, *SUMMARY_FILES):
        if os.path.lexists(folder / name) and not is_ours(folder / name):
            reason = f"{folder} already holds {name}, which is not a summary's and is never overwritten"
            raise UsageError(f"{reason}; choose another folder with --out")


def _write(summary: Summary, out: Path | None) -> Path:
    try:
        folder = out or new_folder("-summary")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in render(summary, folder):
            replace_file(folder / name, content)
    except OSError as error:
        reason = f"cannot write the summary in {out or error.filename}: {error.strerror}"
        raise UsageError(f"{reason}; choose another folder with --out. It was {summary.verdict}") from None
    return folder


def gather(paths: Sequence[Path], options: GatherOptions, console: Console) -> tuple[Summary, Path]:
    out = options.out or (paths[0] if len(paths) == 1 and is_fleet(paths[0]) else None)
    if out:
        require_room(out)
    found, aside = [], []
    for place in places(paths):
        if not place.job and holds_a_summary(place.path):
            aside.append(SetAside(printable(str(place.path)), "It is an earlier summary, and not a run."))
        else:
            found.append(place)
    runs = _read(found, console)
    for run in runs:
        run.job = options.jobs.get(run.job.node, run.job) if run.job else None
    strict = options.strict or any(place.strict for place in found)
    summary = summarise(runs, options.expected, aside, options.command, strict)
    return summary, _write(summary, out)
