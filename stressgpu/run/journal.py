"""The run folder and its journal: one event a line, append-only."""

import contextlib
import fcntl
import itertools
import os
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from stressgpu.model.errors import UsageError
from stressgpu.model.events import (
    Event,
    FaultRepeated,
    FaultSeen,
    LibrariesMapped,
    RunEnded,
    RunStarted,
    Skipped,
    TrialStarted,
    WarningIssued,
    WorkIncomplete,
)
from stressgpu.readers.journal import JOURNAL

RUNS = Path("stressgpu-runs")
_RESULTS = (JOURNAL, "report.json", "report.md", "report.html", "bundle.zip", "cases", "repro", "logs")
_LOGGED_REPEATS = 5
# A trial may be the one that takes the machine down.
_SYNCED_AT_ONCE = (RunStarted, TrialStarted, FaultSeen, RunEnded)
_SAID_ONCE = (LibrariesMapped, Skipped, WarningIssued, WorkIncomplete)
_MOST_REMEMBERED = 2048  # `shapes` skips new cases for as long as it runs


def new_folder(suffix: str = "") -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S") + suffix
    for attempt in itertools.count(1):
        folder = RUNS / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_being_written(journal: Path) -> bool:
    """A run holds a lock on its journal, which the kernel lets go however the run ends."""
    try:
        with journal.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Journal:
    """`observe` sees exactly the events that were written."""

    def __init__(self, folder: Path | None, observe: Callable[[Event], None]) -> None:
        self._observe = observe
        self._said: OrderedDict[Event, None] = OrderedDict()  # the latest last
        self._logged: Counter[str] = Counter()
        self._sighted: set[object] = set()
        self._unlogged: Counter[str] = Counter()
        try:
            self.folder = folder or new_folder()
            self.folder.mkdir(parents=True, exist_ok=True)
            if taken := [name for name in _RESULTS if os.path.lexists(self.folder / name)]:
                reason = f"--out {folder}: it already holds {taken[0]}, and a run is never overwritten"
                cut_short = taken[0] == JOURNAL and "report.json" not in taken
                raise UsageError(reason + "; that run is unfinished: `stressgpu report` says how" * cut_short)
            self._file = (self.folder / JOURNAL).open("xb", buffering=0)
            with contextlib.suppress(OSError):  # not every disk has locks
                fcntl.flock(self._file, fcntl.LOCK_EX)
            _sync_folder(self.folder)
        except OSError as error:
            reason = f"cannot write the run folder {folder or RUNS}: {error.strerror}"
            raise UsageError(f"{reason}; choose another with --out") from None

    def record(self, event: Event) -> None:
        if isinstance(event, _SAID_ONCE):
            if self._was_said(event):
                return
        elif isinstance(event, FaultSeen):
            identity, sighting = event.fault.error_and_place_key, event.fault.detail_key
            self._logged[identity] += 1
            if self._logged[identity] > _LOGGED_REPEATS and sighting in self._sighted:
                self._unlogged[identity] += 1
                return
            self._sighted.add(sighting)
        elif isinstance(event, RunEnded):
            self.sync()
        self._append(event)
        if isinstance(event, _SYNCED_AT_ONCE):
            self.sync()

    def sync(self) -> None:
        while self._unlogged:
            identity, count = self._unlogged.popitem()
            self._append(FaultRepeated(identity=identity, count=count))
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise self._failure(error) from None

    def close(self) -> None:
        self._file.close()

    def _was_said(self, event: Event) -> bool:
        if event in self._said:
            self._said.move_to_end(event)
            return True
        self._said[event] = None
        if len(self._said) > _MOST_REMEMBERED:
            self._said.popitem(last=False)
        return False

    def _append(self, event: Event) -> None:
        event = replace(event, time=round(time.time(), 3))
        line = msgspec.json.encode(event) + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise self._failure(error) from None
        self._observe(event)

    def _failure(self, error: OSError) -> UsageError:
        reason = f"cannot write {self.folder / JOURNAL}: {error.strerror}"
        return UsageError(f"{reason}. The run has no verdict; what was journalled is kept")
