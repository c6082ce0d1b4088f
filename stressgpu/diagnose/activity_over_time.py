"""Records what each GPU did and when, for the plots and the live view.

It holds no text from outside stressgpu, so it is as safe to publish as the report.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import Literal

from stressgpu.diagnose.throttle_reasons import ANY_HARDWARE_SLOWDOWN
from stressgpu.diagnose.time_series import Rate, Series
from stressgpu.model import events
from stressgpu.model.faults import Fault

Quantity = Literal["watts", "celsius", "sm_mhz", "flops", "bytes"]
MarkKind = Literal["fault", "provoked", "alarm"]  # the GPU reports an alarm, which may not be a fault

_SAMPLED: tuple[Quantity, ...] = ("watts", "celsius", "sm_mhz")
MAX_SPANS, MAX_MARKS = 600, 200
_SAMPLES_PER_BATCH = 256
_STALE_SECONDS = 3.0
_FAULT_DESCRIPTIONS = {
    "status": "an error status",
    "mismatch": "a wrong result",
    "crash": "a crash",
    "hang": "a hang",
    "telemetry": "a fault in the GPU's readings",
}


def in_brief(fault: Fault) -> str:
    """Returns a few words for a fault, such as "a wrong result in conv"."""
    return _FAULT_DESCRIPTIONS[fault.kind] + (f" in {fault.workload}" if fault.workload else "")


@dataclass(slots=True)
class Span:
    """A period in which one workload ran."""

    workload: str | None  # None for several workloads that are each too short to show
    start: float
    end: float


@dataclass(slots=True)
class Mark:
    """A fault or an alarm at one time. It also represents those of the same kind that follow closely."""

    time: float
    kind: MarkKind
    what: str


def _merge_short_spans(spans: list[Span]) -> list[Span]:
    """Merges neighbouring short spans, so that at most half of `MAX_SPANS` remain. Keeps long spans."""
    short, merged = 4 * spans[-1].end / MAX_SPANS, spans[:1]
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
    """The timeline of one GPU, or of the host. Times are seconds since the run started."""

    def __init__(self) -> None:
        self.running: Span | None = None
        self.loops = 1  # that report work at the same time: one for each thread of each process
        self.flops, self.bytes = Rate(), Rate()
        self.worked_at = 0.0
        self.latest: events.TelemetrySample | None = None
        # Samples are processed in batches, which is several times as fast.
        self.pending_samples: list[events.TelemetrySample] = []
        self._readings = {name: Series(_STALE_SECONDS) for name in _SAMPLED}
        self._ecc_uncorrected: int | None = None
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
        if len(self._spans) > MAX_SPANS:
            self._spans = _merge_short_spans(self._spans)

    def mark(self, time: float, kind: MarkKind, what: str) -> None:
        """Adds a mark, unless its time slot has one of that kind. Slots double in width as the run grows."""
        while time >= self._mark_seconds * MAX_MARKS:
            self._mark_seconds *= 2
            latest_first = sorted(self._marks.items(), reverse=True)
            self._marks = {(index // 2, mark_kind): mark for (index, mark_kind), mark in latest_first}
        self._marks.setdefault((int(time // self._mark_seconds), kind), Mark(time, kind, what))

    def process_samples(self, started_at: float) -> None:
        """Adds the pending samples to the series, and marks the alarms that they show."""
        samples, self.pending_samples = sorted(self.pending_samples, key=attrgetter("time")), []
        times = [sample.time - started_at if sample.time > started_at else 0.0 for sample in samples]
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
            elif sample.clock_events and sample.clock_events & ANY_HARDWARE_SLOWDOWN:
                self.mark(time, "alarm", "a hardware slowdown")
            if (count := sample.ecc_uncorrected) != self._ecc_uncorrected and count is not None:
                if self._ecc_uncorrected is not None and count > self._ecc_uncorrected:
                    self.mark(time, "alarm", "an uncorrectable ECC error")
                self._ecc_uncorrected = count

    def series(self, quantity: Quantity) -> Series:
        rates = {"flops": self.flops, "bytes": self.bytes}
        return rates[quantity].series() if quantity in rates else self._readings[quantity]

    def spans(self, until: float) -> list[Span]:
        """Returns the spans in order. A span that has not ended lasts until the time `until`."""
        spans = (
            _merge_short_spans(self._spans)
            if any(span.workload is None for span in self._spans)
            else self._spans
        )
        last = self.running
        return spans + ([Span(last.workload, last.start, max(last.start, until))] if last else [])

    def marks(self) -> list[Mark]:
        return sorted(self._marks.values(), key=attrgetter("time"))


@dataclass(frozen=True)
class CurrentState:
    """What a GPU is doing now. A value is None if there is no recent reading."""

    workload: str | None
    flops: float | None
    watts: float | None = None
    celsius: int | None = None
    sm_mhz: int | None = None


class Timeline:
    """The tracks of all GPUs and of the host, built from the run's events."""

    def __init__(self) -> None:
        self.latest_workload: str | None = None  # the last one to start, on any GPU or the host
        # For each investigation's number: the GPU, and a short description of the fault.
        self.investigations: dict[int, tuple[str | None, str]] = {}
        self.investigated_cases: dict[int, str] = {}  # labels, by investigation number
        self._started_at = 0.0
        self._tracks: dict[str | None, Track] = defaultdict(Track)
        self._fault_marks: dict[str, tuple[str | None, MarkKind, str]] = {}  # by fault identity

    def add(self, event: events.Event) -> None:
        # Nearly every event of a long run is one of these two.
        if type(event) is events.TelemetrySample:
            track = self._tracks[event.gpu]
            track.latest = event
            track.pending_samples.append(event)
            if len(track.pending_samples) >= _SAMPLES_PER_BATCH:
                track.process_samples(self._started_at)
        elif type(event) is events.WorkDone:
            if event.seconds > 0 and event.time > self._started_at:
                track = self._tracks[event.gpu]
                track.worked_at = time = event.time - self._started_at
                if event.flops:
                    track.flops.add(time, event.seconds, event.flops, track.loops)
                if event.bytes:
                    track.bytes.add(time, event.seconds, event.bytes, track.loops)
        else:
            self._add_other(event, max(0.0, event.time - self._started_at))

    def _add_other(self, event: events.Event, time: float) -> None:
        match event:
            case events.RunStarted():
                self._started_at = event.time
            case events.TrialStarted():
                self.latest_workload = event.workload
                self._tracks[event.gpu].begin(event.workload, time)
                how = event.conditions
                self._tracks[event.gpu].loops = max(1, how.processes * how.threads) + bool(how.background)
            case events.TrialEnded():
                self._tracks[event.gpu].end(time)
            case events.FaultSeen(fault=fault):
                kind: MarkKind = "provoked" if fault.provoked else "fault"
                self._fault_marks[fault.error_and_place_key] = fault.gpu, kind, in_brief(fault)
                self._tracks[fault.gpu].mark(time, kind, in_brief(fault))
            case events.InvestigationStarted(fault=fault):
                self.investigations[event.inquiry] = fault.gpu, in_brief(fault)
                if fault.case:
                    self.investigated_cases[event.inquiry] = fault.case.label
            case events.FaultRepeated() if event.identity in self._fault_marks:
                gpu, kind, what = self._fault_marks[event.identity]
                self._tracks[gpu].mark(time, kind, what)

    def track(self, gpu: str | None) -> Track:
        track = self._tracks.get(gpu) or Track()
        track.process_samples(self._started_at)
        return track

    def now(self, gpu: str | None, time: float) -> CurrentState:
        """Returns a GPU's state at a Unix time, without old readings, because the GPU may have stopped."""
        track = self._tracks.get(gpu) or Track()
        sample = track.latest if track.latest and time - track.latest.time < _STALE_SECONDS else None
        # The latest second for which every loop has reported its work.
        second = int(track.worked_at) - (1 if track.loops == 1 else 2)
        working = time - self._started_at - track.worked_at < _STALE_SECONDS
        return CurrentState(
            track.running.workload if track.running else None,
            track.flops.during(second) if working else None,
            *((sample.watts, sample.celsius, sample.sm_mhz) if sample else ()),
        )
