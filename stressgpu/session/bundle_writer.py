"""Writes `bundle.zip`, when asked or at the end of a run that found a fault."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from rich.console import Console

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.verdict import build_report
from stressgpu.model.errors import UsageError
from stressgpu.model.events import Event
from stressgpu.model.report import Report
from stressgpu.readers.journal import JOURNAL, read_events
from stressgpu.report.bundle.archive import Run, bundle
from stressgpu.report.bundle.logs import KERNEL_LOG, NVIDIA_SMI, logs_in, named_like_logs
from stressgpu.report.console import print_plain
from stressgpu.session.machine_identity import current_origin, is_this_machine
from stressgpu.session.overwrite_protection import holds_another_run
from stressgpu.session.system_logs import capture

BUNDLE = "bundle.zip"


def _capture(evidence: Evidence, folder: Path, wanted: set[str], own_machine: bool) -> None:
    started = evidence.started
    if own_machine and not started.simulated and (started.gpu_workloads or started.host_workloads):
        same_boot = started.origin is not None and started.origin.boot == current_origin().boot
        with contextlib.suppress(OSError):  # the bundle says that they are missing
            capture(folder, started.time, evidence.last_time, same_boot, wanted)


def write_bundle(
    journal: Path,
    events: Callable[[], Iterable[Event]],
    evidence: Evidence,
    folder: Path,
    at_once: bool = False,
) -> list[Path]:
    """`at_once` means that this process made the run. Gives the files that were taken for the user's own."""
    at_home = journal.name == JOURNAL and not holds_another_run(journal.parent, build_report(evidence))
    own = logs_in(journal.parent) if at_home else {}
    missing = {NVIDIA_SMI, KERNEL_LOG} - own.keys()
    if not evidence.still_running:  # or its own, taken after its faults, would find their place taken
        _capture(evidence, folder, missing, at_once or is_this_machine(evidence.started.origin))
    logs = {name: path for name, path in logs_in(folder).items() if name in missing} | own
    unfinished = folder / f".{BUNDLE}.{os.getpid()}"
    try:
        packed = bundle(
            Run(events, journal.stat().st_size, evidence, logs), current_origin(every_secret=True)
        )
        unfinished.write_bytes(packed)
        unfinished.replace(folder / BUNDLE)
    except OSError as error:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise UsageError(f"cannot write {folder / BUNDLE}: {error.strerror}") from None
    places = dict.fromkeys([journal.parent] * at_home + [folder])
    return sorted(path for place in places for path in {*named_like_logs(place)} - {*logs_in(place).values()})


def bundle_if_faulty(report: Report, evidence: Evidence, folder: Path, console: Console) -> None:
    if not report.traits.runs_full_triage or all(fault.provoked for fault in report.faults):
        return
    try:
        write_bundle(folder / JOURNAL, lambda: read_events(folder), evidence, folder, at_once=True)
    except Exception as error:  # whatever it is, the verdict stands
        print_plain(console, f"There is no bundle ({error}). To try again, use `stressgpu report --bundle`.")
