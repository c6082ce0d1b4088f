"""Shortens a long journal for the bundle. The totals are kept, so no figure in the report changes."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.workload_counters import MAX_SKIPS, skips_whole_workload
from stressgpu.model import events
from stressgpu.model.events import Event, TelemetrySample, WorkDone

_WINDOW_SECONDS = 10
_WINDOWS_KEPT_BEFORE_A_FAULT = 6
_MAX_FAULTS_IN_FULL = 10
# A journal compresses to about 10% of its size.
_MAX_WHOLE_JOURNAL_BYTES, _TARGET_READING_BYTES = 100 * 10**6, 30 * 10**6


@dataclass(frozen=True)
class Downsampling:
    """How much of a journal to drop. The default drops nothing."""

    one_in: int = 1  # keep the readings of one time window in this many
    drops_routine_events: bool = False  # also drop most trials and skipped cases, and merge repeated faults

    @property
    def note(self) -> str | None:
        """The explanation for the bundle's README, or None if nothing is dropped."""
        if self == Downsampling():
            return None
        note = (
            "journal.jsonl was shortened. It keeps the readings (`telemetry` and `worked` lines) for "
            f"{_WINDOW_SECONDS} seconds out of every {self.one_in * _WINDOW_SECONDS}, for the minute before "
            "each of the first faults, and for the last minute. Its `totals` line includes all readings."
        )
        routine = " It keeps only the last trial of each GPU, and only the first skipped cases."
        return note + routine * self.drops_routine_events


def downsampling_levels(journal_bytes: int) -> Iterator[Downsampling]:
    """Yields the levels to try, starting with the one that keeps the most."""
    if journal_bytes <= _MAX_WHOLE_JOURNAL_BYTES:
        yield Downsampling()
    # A round is 18 windows long. A step that is coprime with 18 samples every part of a round.
    smallest = max(5, math.ceil(journal_bytes / _TARGET_READING_BYTES))
    one_in = next(number for number in itertools.count(smallest) if math.gcd(number, 18) == 1)
    yield Downsampling(one_in)
    yield Downsampling(7 * one_in, drops_routine_events=True)


def _without_routine_events(lines: Iterable[Event], evidence: Evidence) -> Iterator[Event]:
    skips: Counter[tuple[str | None, str]] = Counter()
    repeats: Counter[str] = Counter()
    for event in lines:
        match event:
            case events.TrialStarted() | events.TrialEnded():
                if event.gpu in evidence.last_trials and event.time >= evidence.last_trials[event.gpu].time:
                    yield event
            case events.Skipped() if not skips_whole_workload(event):
                skips[event.gpu, event.workload] += 1
                if skips[event.gpu, event.workload] <= MAX_SKIPS:
                    yield event
            case events.FaultRepeated():
                repeats[event.identity] += event.count
            case _:
                yield event
    for identity, count in repeats.items():
        yield events.FaultRepeated(time=evidence.last_time, identity=identity, count=count)


def _with_fewer_readings(lines: Iterable[Event], one_in: int, evidence: Evidence) -> Iterator[Event]:
    important_times = [*sorted(evidence.first_seen.values())[:_MAX_FAULTS_IN_FULL], evidence.last_time]
    full_windows = {
        time // _WINDOW_SECONDS - before
        for time in important_times
        for before in range(_WINDOWS_KEPT_BEFORE_A_FAULT + 1)
    }
    for event in lines:
        if type(event) is TelemetrySample or type(event) is WorkDone:
            if (window := event.time // _WINDOW_SECONDS) % one_in == 0 or window in full_windows:
                yield event
        elif not isinstance(event, events.TotalsRecorded | events.RunEnded):
            yield event


def downsampled(lines: Iterable[Event], level: Downsampling, evidence: Evidence) -> Iterator[Event]:
    """Yields the events to keep. `evidence` must come from the whole journal."""
    if level == Downsampling():
        yield from lines
        return
    lines = _with_fewer_readings(lines, level.one_in, evidence)
    yield from _without_routine_events(lines, evidence) if level.drops_routine_events else lines
    yield evidence.totals()
    if evidence.ended:
        yield evidence.ended
