"""`report`: rebuilds the reports of a run from its journal, or summarises many runs."""

import os
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.errors import UsageError
from stressgpu.model.fleet_summary import Summary
from stressgpu.model.report import Report
from stressgpu.readers.journal import JOURNAL, journal_in
from stressgpu.report.bundle.archive import BUG_REPORT_HINT
from stressgpu.report.console import print_plain
from stressgpu.report.files import render, write_files
from stressgpu.report.overwrite_protection import foreign_files, holds_this_run, is_foreign_bundle
from stressgpu.session.bundle_writer import BUNDLE, write_bundle
from stressgpu.session.load_journal import LoadedJournal
from stressgpu.session.machine_identity import is_this_machine
from stressgpu.session.system_logs import collect_bug_report

_GENERATED_NAMES = ("report.json", "report.md", "report.html", "metrics.prom", "cases", "repro", BUNDLE)
_USE_OUT = "Use --out to write to another folder"


@dataclass(frozen=True)
class ReportOptions:
    """The options of `report` for a single run."""

    out: Path | None = None
    bundle: bool = False
    nvidia_bug_report: bool = False
    bundle_tensors: bool = False

    @property
    def writes_bundle(self) -> bool:
        return self.bundle or self.nvidia_bug_report or self.bundle_tensors


def _refuse_to_overwrite(
    journal: Path, folder: Path, report: Report, files: dict[str, bytes], bundle: bool
) -> None:
    """Raises UsageError if writing to `folder` would replace a file that this run did not write."""
    if not ((folder / JOURNAL).exists() and journal.samefile(folder / JOURNAL)):
        written_before = holds_this_run(folder, report) and journal.name not in _GENERATED_NAMES
        names = [JOURNAL] if written_before else [JOURNAL, *_GENERATED_NAMES]
        if existing := [name for name in names if os.path.lexists(folder / name)]:
            reason = f"{folder} already contains {existing[0]}, and a run is never overwritten"
            raise UsageError(f"{reason}. {_USE_OUT}")
    foreign = foreign_files(folder, files, report)
    if foreign := foreign + [BUNDLE] * (bundle and is_foreign_bundle(folder / BUNDLE, report)):
        reason = f"{folder / foreign[0]} may not belong to this run, and such a file is never overwritten"
        raise UsageError(f"{reason}. {_USE_OUT}")


def _run_nvidia_bug_report(evidence: Evidence, folder: Path, console: Console) -> None:
    print_plain(console, "Running nvidia-bug-report.sh, which can take several minutes.")
    try:
        path = collect_bug_report(folder)
    except (UsageError, OSError) as error:
        step = "The script comes with the driver, and needs root. Run `sudo nvidia-bug-report.sh` yourself."
        print_plain(console, f"Could not create the NVIDIA bug report: {error}. {step}")
        return
    print_plain(console, f"This file is PRIVATE. Nothing in it is masked, so send it only to NVIDIA: {path}")
    if evidence.started.simulated:
        print_plain(console, "The file describes this real machine, but the run was SIMULATED.")
    elif not is_this_machine(evidence.started.origin):
        print_plain(console, "The file describes this machine, but the run may be from another machine.")


def _write_reports(
    journal: Path, folder: Path, options: ReportOptions, console: Console
) -> tuple[Report, LoadedJournal]:
    loaded, bundle = LoadedJournal(journal, folder), options.writes_bundle
    report, timeline = build_report(loaded.evidence), loaded.evidence.timeline
    _refuse_to_overwrite(journal, folder, report, render(report, timeline) | loaded.files, bundle)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in loaded.files.items():
        (folder / name).write_bytes(content)
    try:
        write_files(report, timeline, folder)
        excluded = (
            write_bundle(journal, loaded.events, loaded.evidence, folder, with_tensors=options.bundle_tensors)
            if bundle
            else []
        )
    except UsageError as error:
        raise UsageError(f"{error}. {_USE_OUT}") from None
    if excluded:
        more = f" and {len(excluded) - 1:,} more" * (len(excluded) > 1)
        print_plain(console, f"Not in the bundle, because stressgpu did not write them: {excluded[0]}{more}.")
    return report, loaded


def rebuild(run: Path, options: ReportOptions, console: Console) -> tuple[Report, Path]:
    """Writes the reports and, if requested, the bundle of one run. The journal is never changed."""
    journal = journal_in(run)
    folder = options.out or journal.parent
    try:
        report, loaded = _write_reports(journal, folder, options, console)
        if loaded.has_ended_since:  # the files just written may have replaced the run's final reports
            report, loaded = _write_reports(journal, folder, options, console)
    except OSError as error:
        where = error.filename or folder
        raise UsageError(f"{where}: {error.strerror}. {_USE_OUT}") from None
    if options.nvidia_bug_report:
        _run_nvidia_bug_report(loaded.evidence, folder, console)
    elif options.writes_bundle:
        print_plain(console, BUG_REPORT_HINT)
    return report, folder


def summarise(
    runs: list[Path],
    out: Path | None,
    expected: list[str] | None,
    strict: bool,
    baselines: list[Path] | None,
    console: Console,
) -> tuple[Summary, Path]:
    """Writes one summary of many runs. Returns the summary and its folder."""
    # Imported late, so that a burn can run where ClusterShell and junitparser are not installed.
    from stressgpu.fleet.gather_results import GatherOptions, gather_results
    from stressgpu.fleet.node_lists import expand

    nodes = [name for text in expected or () for name in expand("--expect-nodes", text)]
    options = GatherOptions(out, list(dict.fromkeys(nodes)), strict, baselines=baselines or ())
    return gather_results(runs, options, console)
