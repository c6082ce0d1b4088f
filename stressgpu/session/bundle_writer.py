"""Writes `bundle.zip`, on request or at the end of a run that found a fault."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rich.console import Console

from stressgpu.diagnose.build_report import build_report
from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.cases import TENSORS_FOLDER
from stressgpu.model.errors import UsageError
from stressgpu.model.events import Event
from stressgpu.model.report import Report
from stressgpu.readers.journal import JOURNAL, read_events
from stressgpu.readers.shell_quoting import argument
from stressgpu.report.bundle.archive import BundleSource, bundle
from stressgpu.report.bundle.log_selection import KERNEL_LOG, NVIDIA_SMI, logs_in, named_like_logs
from stressgpu.report.console import print_plain
from stressgpu.report.overwrite_protection import holds_another_run, is_foreign_bundle, not_replaced_notice
from stressgpu.session.machine_identity import current_origin, is_this_machine
from stressgpu.session.system_logs import capture_logs

BUNDLE = "bundle.zip"


def _capture_system_logs(evidence: Evidence, folder: Path, wanted: set[str], same_machine: bool) -> None:
    started = evidence.started
    ran_work = started.gpu_workloads or started.host_workloads or started.traits.runs_job
    if same_machine and not started.simulated and ran_work:
        same_boot = started.origin is not None and started.origin.boot == current_origin().boot
        with contextlib.suppress(OSError):  # the bundle's README says that the logs are missing
            capture_logs(folder, evidence, same_boot, wanted)


def _saved_tensors(folder: Path, evidence: Evidence) -> Iterator[tuple[str, Path]]:
    """Yields the files of the faults' cases. A link is refused, because it could point to a private file."""
    for case in (fault.case for fault in evidence.faults if fault.case and fault.case.data_folder):
        name = Path(TENSORS_FOLDER, Path(case.data_folder or "").name)
        for path in sorted((folder / name).glob("*.bin")):
            if path.is_file() and path.resolve() == folder.resolve() / name / path.name:
                yield str(name / path.name), path


def write_bundle(
    journal: Path,
    events: Callable[[], Iterable[Event]],
    evidence: Evidence,
    folder: Path,
    in_same_process: bool = False,
    with_tensors: bool = False,
) -> list[Path]:
    """Writes the bundle into `folder`. `in_same_process` means that this process made the run.

    Returns the files that are named like logs, but were excluded because stressgpu did not write them.
    """
    in_run_folder = journal.name == JOURNAL and not holds_another_run(journal.parent, build_report(evidence))
    run_logs = logs_in(journal.parent) if in_run_folder else {}
    missing = {NVIDIA_SMI, KERNEL_LOG} - run_logs.keys()
    # A run that is still going captures its logs later, after its faults, and never replaces a file.
    if not evidence.still_running:
        _capture_system_logs(
            evidence, folder, missing, in_same_process or is_this_machine(evidence.started.origin)
        )
    logs = {name: path for name, path in logs_in(folder).items() if name in missing} | run_logs
    tensors = dict(_saved_tensors(journal.parent, evidence)) if with_tensors else {}
    temporary = folder / f".{BUNDLE}.{os.getpid()}"
    try:
        packed = bundle(
            BundleSource(events, journal.stat().st_size, evidence, logs, tensors),
            current_origin(every_secret=True),
        )
        temporary.write_bytes(packed)
        with zipfile.ZipFile(temporary, "a", strict_timestamps=False) as archive:
            for name, path in tensors.items():
                archive.write(path, name)
        temporary.replace(folder / BUNDLE)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise UsageError(f"cannot write {folder / BUNDLE}: {error.strerror}") from None
    folders = dict.fromkeys([journal.parent] * in_run_folder + [folder])
    return sorted(
        path for searched in folders for path in {*named_like_logs(searched)} - {*logs_in(searched).values()}
    )


def bundle_if_faulty(report: Report, evidence: Evidence, folder: Path, console: Console) -> None:
    """Writes the bundle at the end of a run, if it found a fault that was not provoked on purpose."""
    if not report.traits.runs_full_triage or all(fault.provoked for fault in report.faults):
        return
    if is_foreign_bundle(folder / BUNDLE, report, may_be_cut=False):
        print_plain(console, not_replaced_notice(folder, BUNDLE, " --bundle"))
        return
    try:
        write_bundle(folder / JOURNAL, lambda: read_events(folder), evidence, folder, in_same_process=True)
    except Exception as error:  # no error here may change the verdict
        command = f"stressgpu report {argument(str(folder))} --bundle"
        print_plain(console, f"Could not create the bundle ({error}). To try again, run `{command}`.")
