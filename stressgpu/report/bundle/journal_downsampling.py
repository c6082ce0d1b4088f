"""Makes a long journal short. Its totals go with it, so what is left out changes no figure in the report."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.workload_counters import MOST_SKIPS, is_excuse
from stressgpu.model import events
from stressgpu.model.events import Event, TelemetrySample, WorkDone

_WINDOW_SECONDS = 10
_WINDOWS_BEFORE_TROUBLE = 6
_MOST_FAULTS_IN_FULL = 10
# A journal packs to about a tenth.
_LARGEST_TRIED_WHOLE, _BYTES_OF_READINGS = 100 * 10**6, 30 * 10**6


@dataclass(frozen=True)
class Thinning:
    one_in: int = 1  # of the windows of readings
    without_routine: bool = False

    @property
    def remark(self) -> str | None:
        if self == Thinning():
            return None
        remark = (
            f"journal.jsonl keeps the readings (`telemetry` and `worked` lines) of {_WINDOW_SECONDS} seconds "
            f"in every {self.one_in * _WINDOW_SECONDS}, and of the minute before its first faults and its "
            "end. Its `totals` line sums up all of them."
        )
        routine = " Of the trials it keeps only each GPU's last, and of the skipped cases only the first."
        return remark + routine * self.without_routine


def thinnings(journal_bytes: int) -> Iterator[Thinning]:
    """The gentlest first."""
    if journal_bytes <= _LARGEST_TRIED_WHOLE:
        yield Thinning()
    # A round is 18 windows long, and every part of it should get its turn.
    least = max(5, math.ceil(journal_bytes / _BYTES_OF_READINGS))
    one_in = next(number for number in itertools.count(least) if math.gcd(number, 18) == 1)
    yield Thinning(one_in)
    yield Thinning(7 * one_in, without_routine=True)


def _without_routine(lines: Iterable[Event], evidence: Evidence) -> Iterator[Event]:
    skips: Counter[tuple[str | None, str]] = Counter()
    repeats: Counter[str] = Counter()
    for event in lines:
        match event:
            case events.TrialStarted() | events.TrialEnded():
                if event.gpu in evidence.last_trials and event.time >= evidence.last_trials[event.gpu].time:
                    yield event
            case events.Skipped() if not is_excuse(event):
                skips[event.gpu, event.workload] += 1
                if skips[event.gpu, event.workload] <= MOST_SKIPS:
                    yield event
            case events.FaultRepeated():
                repeats[event.identity] += event.count
            case _:
                yield event
    for identity, count in repeats.items():
        yield events.FaultRepeated(time=evidence.last_time, identity=identity, count=count)


def _with_fewer_readings(lines: Iterable[Event], one_in: int, evidence: Evidence) -> Iterator[Event]:
    troubles = [*sorted(evidence.first_seen.values())[:_MOST_FAULTS_IN_FULL], evidence.last_time]
    in_full = {
        time // _WINDOW_SECONDS - before for time in troubles for before in range(_WINDOWS_BEFORE_TROUBLE + 1)
    }
    for event in lines:
        if type(event) is TelemetrySample or type(event) is WorkDone:
            if (window := event.time // _WINDOW_SECONDS) % one_in == 0 or window in in_full:
                yield event
        elif not isinstance(event, events.TotalsRecorded | events.RunEnded):
            yield event


def thinned(lines: Iterable[Event], thinning: Thinning, evidence: Evidence) -> Iterator[Event]:
    """`evidence` is that of all the lines."""
    if thinning == Thinning():
        yield from lines
        return
    lines = _with_fewer_readings(lines, thinning.one_in, evidence)
    yield from _without_routine(lines, evidence) if thinning.without_routine else lines
    yield evidence.totals()
    if evidence.ended:
        yield evidence.ended
