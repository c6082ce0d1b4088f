"""`report`: rebuild a run's files from its journal, which is only ever read."""

import os
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.verdict import build_report
from stressgpu.model.errors import UsageError
from stressgpu.model.report import Report
from stressgpu.readers.journal import JOURNAL, journal_in
from stressgpu.report.bundle.archive import BUG_REPORT_HINT
from stressgpu.report.console import print_plain
from stressgpu.report.files import render, write_files
from stressgpu.session.bundle_writer import BUNDLE, write_bundle
from stressgpu.session.load_journal import LoadedJournal
from stressgpu.session.machine_identity import is_this_machine
from stressgpu.session.overwrite_protection import foreign_files, holds_this_run, is_foreign_bundle
from stressgpu.session.system_logs import collect_bug_report

_DERIVED = ("report.json", "report.md", "report.html", "cases", "repro", BUNDLE)
_ELSEWHERE = "to write somewhere else, use --out"


@dataclass(frozen=True)
class ReportOptions:
    out: Path | None = None
    bundle: bool = False
    nvidia_bug_report: bool = False


def _require_room(journal: Path, folder: Path, report: Report, files: dict[str, bytes], bundle: bool) -> None:
    if not ((folder / JOURNAL).exists() and journal.samefile(folder / JOURNAL)):
        again = holds_this_run(folder, report) and journal.name not in _DERIVED
        names = [JOURNAL] if again else [JOURNAL, *_DERIVED]
        if taken := [name for name in names if os.path.lexists(folder / name)]:
            reason = f"{folder} already holds {taken[0]}, and a run is never overwritten"
            raise UsageError(f"{reason}; choose a new folder with --out")
    foreign = foreign_files(folder, files, report)
    if foreign := foreign + [BUNDLE] * (bundle and is_foreign_bundle(folder / BUNDLE, report)):
        reason = f"{folder / foreign[0]} is not shown to be this run's own, so it is never overwritten"
        raise UsageError(f"{reason}; {_ELSEWHERE}")


def _bug_report(evidence: Evidence, folder: Path, console: Console) -> None:
    print_plain(console, "Running nvidia-bug-report.sh, which can take minutes.")
    try:
        path = collect_bug_report(folder)
    except (UsageError, OSError) as error:
        step = "It comes with the driver, and needs root: run `sudo nvidia-bug-report.sh` yourself."
        print_plain(console, f"There is no NVIDIA bug report: {error}. {step}")
        return
    print_plain(console, f"PRIVATE, with nothing masked, so send it to NVIDIA alone: {path}")
    if evidence.started.simulated or not is_this_machine(evidence.started.origin):
        whose = "the SIMULATED one" if evidence.started.simulated else "shown to be the one that made the run"
        print_plain(console, f"It describes this machine, which is not {whose}.")


def _rebuild(journal: Path, folder: Path, bundle: bool, console: Console) -> tuple[Report, LoadedJournal]:
    reading = LoadedJournal(journal, folder)
    report, timeline = build_report(reading.evidence), reading.evidence.timeline
    _require_room(journal, folder, report, render(report, timeline) | reading.files, bundle)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in reading.files.items():
        (folder / name).write_bytes(content)
    try:
        write_files(report, timeline, folder)
        left_out = write_bundle(journal, reading.events, reading.evidence, folder) if bundle else []
    except UsageError as error:
        raise UsageError(f"{error}; {_ELSEWHERE}") from None
    if left_out:
        more = f" and {len(left_out) - 1:,} more" * (len(left_out) > 1)
        print_plain(console, f"Left out of the bundle, as not captured by stressgpu: {left_out[0]}{more}.")
    return report, reading


def rebuild(run: Path, options: ReportOptions, console: Console) -> tuple[Report, Path]:
    journal, bundle = journal_in(run), options.bundle or options.nvidia_bug_report
    folder = options.out or journal.parent
    try:
        report, reading = _rebuild(journal, folder, bundle, console)
        if reading.is_overtaken:  # what was just written may have replaced the run's own last word
            report, reading = _rebuild(journal, folder, bundle, console)
    except OSError as error:
        where = error.filename or folder
        raise UsageError(f"{where}: {error.strerror}; {_ELSEWHERE}") from None
    if options.nvidia_bug_report:
        _bug_report(reading.evidence, folder, console)
    elif bundle:
        print_plain(console, BUG_REPORT_HINT)
    return report, folder
