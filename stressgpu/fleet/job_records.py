"""The fleet's folder: all that `report` needs is there before any job is submitted."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from stressgpu.model.errors import UsageError
from stressgpu.model.fleet_jobs import FLEET_FILE, JOB_FILE, FleetRecord, Job
from stressgpu.model.report import EXIT_CODES
from stressgpu.readers.journal import JOURNAL, has_ended


def require_unused(folder: Path, nodes: Iterable[str]) -> None:
    """An earlier run in a node's place would answer for a job that never started."""
    for name in (FLEET_FILE, *nodes):
        if os.path.lexists(folder / name):
            raise UsageError(f"--out {folder}: it already holds {name}, and a run is never overwritten")


def _write(file: Path, record: FleetRecord | Job, mode: str) -> None:
    with file.open(mode) as opened:
        opened.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def _write_job(folder: Path, job: Job) -> None:
    _write(draft := folder / job.node / f".{JOB_FILE}", job, "wb")
    draft.replace(draft.with_name(JOB_FILE))


def create(folder: Path, record: FleetRecord) -> list[Job]:
    """Every node gets a folder, so that a pattern such as `*` misses none."""
    jobs = [Job(node=node, simulated=record.simulated, planned=record.started) for node in record.nodes]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write(folder / FLEET_FILE, record, "xb")
        for job in jobs:
            (folder / job.node).mkdir()
            _write_job(folder, job)
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {error.strerror}; choose another with --out") from None
    return jobs


def keep(folder: Path, job: Job) -> None:
    """A disk that is full or away must not leave the jobs unwatched. The gathering is told directly."""
    with contextlib.suppress(OSError):
        _write_job(folder, job)


def has_arrived(folder: Path, job: Job) -> bool:
    """A shared disk can take a minute to show another machine's files."""
    if job.state != "unknown" and job.exit_code not in EXIT_CODES.values():
        return True
    with contextlib.suppress(OSError):
        listed = {entry.name for entry in (folder / job.node).iterdir()}  # listing refreshes a cache
        return "report.json" in listed and has_ended(folder / job.node / JOURNAL)
    return False
