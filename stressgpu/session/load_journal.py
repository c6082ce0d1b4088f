"""Sums up a whole journal. A day's has millions of lines, so a second process then draws up its timeline."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.timeline import Timeline
from stressgpu.model.errors import UsageError
from stressgpu.model.events import Event, Rebooted, StillRunning
from stressgpu.readers.journal import has_ended, read_events
from stressgpu.report.files import as_json
from stressgpu.run.journal import is_being_written
from stressgpu.session.machine_identity import current_origin, reboot_after

_REBOOT = "reboot.json"
_FRESH_SECONDS, _WATCH_SECONDS = 60.0, 2.0
_LONG_BYTES = 100 * 10**6


class _DrawnElsewhere(Timeline):
    def add(self, event: Event) -> None:
        """Keeps nothing."""


def _feed(journal: Path, summary: Evidence | Timeline) -> int:
    add, count = summary.add, 0
    for event in read_events(journal):
        add(event)
        count += 1
    return count


def _draw(journal: Path, receiver: Connection, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    receiver.close()  # so that sending fails, and does not block, if the parent has died
    with contextlib.suppress(UsageError, OSError):  # the parent meets the same error, and says it
        _feed(journal, timeline := Timeline())
        sender.send(timeline)


@contextlib.contextmanager
def _drawing(journal: Path) -> Iterator[Connection]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_draw, args=(journal, receiver, sender))
    with sender:
        child.start()
    try:
        yield receiver
    finally:
        child.kill()
        child.join()
        receiver.close()


def load_evidence(journal: Path) -> tuple[Evidence, int]:
    """Also gives the number of events."""
    evidence = Evidence()
    gc.disable()  # events make no cycles, and looking for some takes a tenth of the time
    try:
        if journal.stat().st_size < _LONG_BYTES or len(os.sched_getaffinity(0)) < 2:
            return evidence, _feed(journal, evidence)
        with _drawing(journal) as drawn:
            timeline, evidence.timeline = evidence.timeline, _DrawnElsewhere()
            count = _feed(journal, evidence)
            try:
                timeline = drawn.recv()
            except EOFError:  # it was killed
                _feed(journal, timeline)
        evidence.timeline = timeline
        return evidence, count
    finally:
        gc.enable()


class LoadedJournal:
    """A journal as it stood at one moment, and what can be learnt of why it stops there."""

    def __init__(self, journal: Path, folder: Path, watch: bool = True) -> None:
        self._journal, self._folder, was_going = journal, folder, is_being_written(journal)
        self.evidence, self._count = load_evidence(journal)
        self._sequel: Event | None = None
        if not (self.evidence.ended or self.evidence.rebooted or self.evidence.still_running):
            going = was_going or (watch and self._grows_elsewhere())
            self._sequel = StillRunning(time=self.evidence.last_time) if going else self._reboot()
        if self._sequel:
            self.evidence.add(self._sequel)

    def events(self) -> Iterator[Event]:
        yield from itertools.islice(read_events(self._journal), self._count)
        if self._sequel:
            yield self._sequel

    @property
    def files(self) -> dict[str, bytes]:
        """Files for what a later reboot, or another machine, could no longer show."""
        return {_REBOOT: as_json(self._sequel)} if isinstance(self._sequel, Rebooted) else {}

    @property
    def is_overtaken(self) -> bool:
        return isinstance(self._sequel, StillRunning) and has_ended(self._journal)

    def _grows_elsewhere(self) -> bool:
        """Not every shared disk shows another machine's lock."""
        origin = self.evidence.started.origin
        if (
            not origin
            or origin.boot == current_origin().boot
            or abs(time.time() - self.evidence.last_time) > _FRESH_SECONDS
        ):
            return False

        def size() -> int:
            with self._journal.open("rb") as file:  # opening it is what refreshes a network's cache
                return file.seek(0, os.SEEK_END)

        before = size()
        time.sleep(_WATCH_SECONDS)
        return size() > before

    def _reboot(self) -> Rebooted | None:
        started, last = self.evidence.started, self.evidence.last_time
        for folder in (self._journal.parent, self._folder):
            with contextlib.suppress(OSError, ValueError):
                text = (folder / _REBOOT).read_text(encoding="utf-8-sig")
                if (kept := msgspec.json.decode(text, type=Rebooted)).time == last:
                    return kept
        worked = started.gpu_workloads or started.host_workloads
        return reboot_after(started.origin, last) if worked else None
