"""What each GPU did when. It holds no outside text, so it is as fit to publish as the report beside it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import Literal

from stressgpu.diagnose.time_series import Rate, Series
from stressgpu.model import events
from stressgpu.model.faults import Fault

Quantity = Literal["watts", "celsius", "sm_mhz", "flops", "bytes"]
MarkKind = Literal["fault", "provoked", "alarm"]  # an alarm is the GPU's own, and need not be a fault

_SAMPLED: tuple[Quantity, ...] = ("watts", "celsius", "sm_mhz")
MOST_SPANS, MOST_MARKS = 600, 200
_MOST_WAITING = 256
_STALE_SECONDS = 3.0
_HARDWARE_SLOWDOWNS = 0x8 | 0x40 | 0x80
_WORDS = {
    "status": "an error status",
    "mismatch": "a wrong result",
    "crash": "a crash",
    "hang": "a hang",
    "telemetry": "a fault in the GPU's readings",
}


def in_brief(fault: Fault) -> str:
    return _WORDS[fault.kind] + (f" in {fault.workload}" if fault.workload else "")


@dataclass(slots=True)
class Span:
    workload: str | None  # None for several, each too short to tell apart
    start: float
    end: float


@dataclass(slots=True)
class Mark:
    """It stands for those of its kind that closely follow it, too."""

    time: float
    kind: MarkKind
    what: str


def _merged(spans: list[Span]) -> list[Span]:
    """At most half of `MOST_SPANS` are left. Long ones stay as they are."""
    short, merged = 4 * spans[-1].end / MOST_SPANS, spans[:1]
    for span in spans[1:]:
        last = merged[-1]
        if span.end - last.start <= short:
            merged[-1] = Span(last.workload if last.workload == span.workload else None, last.start, span.end)
        elif last.workload is None and span.end - last.end <= short:
            merged[-1] = Span(None, last.start, span.end)
        else:
            merged.append(span)
    return merged


class Track:
    """One GPU, or the host. Times are seconds since the run began."""

    def __init__(self) -> None:
        self.running: Span | None = None
        self.processes = 1
        self.flops, self.bytes = Rate(), Rate()
        self.worked_at = 0.0
        self.latest: events.TelemetrySample | None = None
        # Samples wait, because summing up many at once is several times as fast.
        self.waiting: list[events.TelemetrySample] = []
        self._readings = {name: Series(_STALE_SECONDS) for name in _SAMPLED}
        self._uncorrected: int | None = None
        self._spans: list[Span] = []
        self._marks: dict[tuple[int, MarkKind], Mark] = {}
        self._mark_seconds = 0.125

    def begin(self, workload: str, time: float) -> None:
        self.end(time)
        time = max(time, self._spans[-1].end if self._spans else 0.0)  # the clock can be set back
        self.running = Span(workload, time, time)

    def end(self, time: float) -> None:
        span, self.running = self.running, None
        if span is None:
            return
        span.end = max(time, span.start)
        last = self._spans[-1] if self._spans else None
        if last and last.workload == span.workload and span.start - last.end < _STALE_SECONDS:
            last.end = span.end
        else:
            self._spans.append(span)
        if len(self._spans) > MOST_SPANS:
            self._spans = _merged(self._spans)

    def mark(self, time: float, kind: MarkKind, what: str) -> None:
        while time >= self._mark_seconds * MOST_MARKS:
            self._mark_seconds *= 2
            latest_first = sorted(self._marks.items(), reverse=True)
            self._marks = {(index // 2, its_kind): mark for (index, its_kind), mark in latest_first}
        self._marks.setdefault((int(time // self._mark_seconds), kind), Mark(time, kind, what))

    def take_in_samples(self, began: float) -> None:
        samples, self.waiting = sorted(self.waiting, key=attrgetter("time")), []
        times = [sample.time - began if sample.time > began else 0.0 for sample in samples]
        for name, series in self._readings.items():
            values = list(map(attrgetter(name), samples))
            if None in values:
                read = [value is not None for value in values]
                series.extend(list(compress(times, read)), list(compress(values, read)))
            else:
                series.extend(times, values)
        for time, sample in zip(times, samples, strict=True):
            if sample.lost:
                self.mark(time, "alarm", "the GPU was lost")
            elif sample.xids:
                self.mark(time, "alarm", f"Xid {sample.xids[0]}")
            elif sample.clock_events and sample.clock_events & _HARDWARE_SLOWDOWNS:
                self.mark(time, "alarm", "a hardware slowdown")
            if (count := sample.ecc_uncorrected) != self._uncorrected and count is not None:
                if self._uncorrected is not None and count > self._uncorrected:
                    self.mark(time, "alarm", "an uncorrectable ECC error")
                self._uncorrected = count

    def series(self, quantity: Quantity) -> Series:
        rates = {"flops": self.flops, "bytes": self.bytes}
        return rates[quantity].series() if quantity in rates else self._readings[quantity]

    def spans(self, until: float) -> list[Span]:
        """One that never ended lasts `until` then."""
        spans = _merged(self._spans) if any(span.workload is None for span in self._spans) else self._spans
        last = self.running
        return spans + ([Span(last.workload, last.start, max(last.start, until))] if last else [])

    def marks(self) -> list[Mark]:
        return sorted(self._marks.values(), key=attrgetter("time"))


@dataclass(frozen=True)
class Now:
    """None where there is no fresh value."""

    workload: str | None
    flops: float | None
    watts: float | None = None
    celsius: int | None = None
    sm_mhz: int | None = None


class Timeline:
    def __init__(self) -> None:
        self.latest_workload: str | None = None  # to have begun, anywhere
        self.investigations: dict[
            int, tuple[str | None, str]
        ] = {}  # the GPU and the fault that each is about
        self._began = 0.0
        self._tracks: dict[str | None, Track] = defaultdict(Track)
        self._repeats: dict[str, tuple[str | None, MarkKind, str]] = {}

    def add(self, event: events.Event) -> None:
        # Nearly every event of a long run is one of these two.
        if type(event) is events.TelemetrySample:
            track = self._tracks[event.gpu]
            track.latest = event
            track.waiting.append(event)
            if len(track.waiting) >= _MOST_WAITING:
                track.take_in_samples(self._began)
        elif type(event) is events.WorkDone:
            if event.seconds > 0 and event.time > self._began:
                track = self._tracks[event.gpu]
                track.worked_at = time = event.time - self._began
                if event.flops:
                    track.flops.add(time, event.seconds, event.flops, track.processes)
                if event.bytes:
                    track.bytes.add(time, event.seconds, event.bytes, track.processes)
        else:
            self._add_rare(event, max(0.0, event.time - self._began))

    def _add_rare(self, event: events.Event, time: float) -> None:
        match event:
            case events.RunStarted():
                self._began = event.time
            case events.TrialStarted():
                self.latest_workload = event.workload
                self._tracks[event.gpu].begin(event.workload, time)
                self._tracks[event.gpu].processes = max(1, event.conditions.processes)
            case events.TrialEnded():
                self._tracks[event.gpu].end(time)
            case events.FaultSeen(fault=fault):
                kind: MarkKind = "provoked" if fault.provoked else "fault"
                self._repeats[fault.error_and_place_key] = fault.gpu, kind, in_brief(fault)
                self._tracks[fault.gpu].mark(time, kind, in_brief(fault))
            case events.InvestigationStarted(fault=fault):
                self.investigations[event.inquiry] = fault.gpu, in_brief(fault)
            case events.FaultRepeated() if event.identity in self._repeats:
                gpu, kind, what = self._repeats[event.identity]
                self._tracks[gpu].mark(time, kind, what)

    def track(self, gpu: str | None) -> Track:
        track = self._tracks.get(gpu) or Track()
        track.take_in_samples(self._began)
        return track

    def now(self, gpu: str | None, time: float) -> Now:
        """`time` is the Unix time. A GPU that has gone silent must not keep its last readings."""
        track = self._tracks.get(gpu) or Track()
        sample = track.latest if track.latest and time - track.latest.time < _STALE_SECONDS else None
        # The latest second that every process has reported on.
        second = int(track.worked_at) - (1 if track.processes == 1 else 2)
        working = time - self._began - track.worked_at < _STALE_SECONDS
        return Now(
            track.running.workload if track.running else None,
            track.flops.during(second) if working else None,
            *((sample.watts, sample.celsius, sample.sm_mhz) if sample else ()),
        )
