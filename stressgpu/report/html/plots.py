"""Computes the plots' geometry. Positions are percentages, so text keeps its size at any screen width."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stressgpu.diagnose.activity_over_time import Mark, Quantity, Timeline, Track
from stressgpu.diagnose.time_series import Bucket
from stressgpu.model.report import GpuReport, Report
from stressgpu.model.trials import DOCTOR, TRIAGE
from stressgpu.report import wording

_TITLES: dict[Quantity, tuple[str, str]] = {
    "watts": ("Power", "W"),
    "celsius": ("Temperature", "°C"),
    "sm_mhz": ("Clock", "MHz"),
    "flops": ("Throughput", "FLOP/s"),
    "bytes": ("Bandwidth", "B/s"),
}
_RATES = ("flops", "bytes")
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MAX_TIME_TICKS = 6
_HEADROOM = 1.04

Ticks = list[tuple[float, str]]
Stretches = list[list[Bucket]]  # runs of readings with no gap between them


@dataclass(frozen=True)
class Scale:
    """A vertical axis. All GPUs share it, so that their plots can be compared."""

    low: float
    high: float
    step: float
    factor: float
    unit: str

    def place(self, value: float) -> float:
        """Returns the value's distance from the top of the plot, as a percentage."""
        return round(100 * (self.high - value) / (self.high - self.low), 1)

    def ticks(self) -> Ticks:
        values = (self.low + self.step * at for at in range(int((self.high - self.low) / self.step) + 1))
        return [(self.place(value), f"{value / self.factor:g}") for value in values]

    def say(self, value: float) -> str:
        """Formats the value with the axis's unit."""
        return f"{wording.rate(value / self.factor) if value > 0 else round(value)} {self.unit}"


@dataclass(frozen=True)
class Panel:
    """The plot of one quantity on one GPU."""

    quantity: Quantity
    title: str
    note: str
    ticks: Sequence[tuple[float, str]] = ()
    line: str = ""  # an SVG path through the means, empty if there are no readings
    shading: str = ""  # an SVG path around the minimum and maximum readings
    dots: str = ""  # an SVG path of the isolated readings
    limit: float | None = None


@dataclass(frozen=True)
class Band:
    """The time during which one workload ran."""

    workload: str | None
    left: float
    width: float


@dataclass(frozen=True)
class Figure:
    """All the plots of one GPU, or of the host."""

    gpu: GpuReport | None  # None for the host
    bands: list[Band]
    marks: list[tuple[float, Mark]]
    panels: list[Panel]


@dataclass(frozen=True)
class Plots:
    figures: list[Figure]
    ticks: Ticks
    time_unit: str

    @property
    def workloads(self) -> list[str | None]:
        return list(dict.fromkeys(band.workload for figure in self.figures for band in figure.bands))

    @property
    def coloured_workloads(self) -> list[str]:
        return [name for name in self.workloads if name and name not in (DOCTOR, TRIAGE)]

    @property
    def mark_kinds(self) -> set[str]:
        return {mark.kind for figure in self.figures for _, mark in figure.marks}


def _scale(quantity: Quantity, values: Sequence[float]) -> Scale:
    """Returns an axis that fits the values. It starts at zero, except for temperature."""
    low = min(values) - 2 if quantity == "celsius" else 0.0
    high = max(max(values) * _HEADROOM, low + 4)
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(power * each for each in (1, 2, 2.5, 5, 10) if (high - low) / (power * each) <= 4)
    prefixes = _PREFIXES if quantity in _RATES else _PREFIXES[-1:]
    factor, prefix = next((pair for pair in prefixes if high >= pair[0]), _PREFIXES[-1])
    return Scale(low // step * step, high, step, factor, prefix + _TITLES[quantity][1])


def _time_axis(seconds: float) -> tuple[Ticks, str]:
    min_step = seconds / _MAX_TIME_TICKS
    step = next((step for step in _TIME_STEPS if step >= min_step), 86400 * math.ceil(min_step / 86400))
    size, unit = (3600, "hours") if step >= 3600 else (60, "minutes") if step >= 60 else (1, "seconds")
    times = range(0, int(seconds) + 1, step)
    return [(round(100 * time / seconds, 2), str(time // size)) for time in times], unit


class _Plotter:
    def __init__(self, report: Report, timeline: Timeline) -> None:
        self._seconds = max(report.seconds, 1.0)
        self._ended = report.seconds
        self._data: dict[tuple[str, Quantity], Stretches] = {
            (gpu.uuid, quantity): list(timeline.track(gpu.uuid).series(quantity).stretches())
            for gpu in report.gpus
            for quantity in _TITLES
        }
        self._scales: dict[Quantity, Scale] = {}
        for quantity in _TITLES:
            buckets = [
                each for gpu in report.gpus for stretch in self._data[gpu.uuid, quantity] for each in stretch
            ]
            if values := [value for bucket in buckets for value in (bucket.low, bucket.high)]:
                limits = [gpu.power_limit_watts or 0 for gpu in report.gpus if quantity == "watts"]
                self._scales[quantity] = _scale(quantity, values + limits)

    def _x(self, time: float) -> float:
        return round(100 * min(1.0, time / self._seconds), 2)

    def figure(self, gpu: GpuReport | None, track: Track) -> Figure:
        bands = [
            Band(span.workload, self._x(span.start), round(self._x(span.end) - self._x(span.start), 2))
            for span in track.spans(self._ended)
        ]
        marks = [(self._x(mark.time), mark) for mark in track.marks()]
        return Figure(gpu, bands, marks, list(self._panels(gpu)) if gpu else [])

    def _panels(self, gpu: GpuReport) -> Iterator[Panel]:
        for quantity, (title, _) in _TITLES.items():
            stretches, scale = self._data[gpu.uuid, quantity], self._scales.get(quantity)
            if stretches and scale:
                yield self._panel(
                    quantity, stretches, scale, gpu.power_limit_watts if quantity == "watts" else None
                )
            elif quantity != "bytes":
                yield Panel(quantity, title, "not measured" if quantity in _RATES else "not reported")

    def _panel(self, quantity: Quantity, stretches: Stretches, scale: Scale, limit: float | None) -> Panel:
        def points(buckets: Sequence[Bucket], field: str) -> str:
            places = ((self._x((b.first + b.last) / 2), scale.place(getattr(b, field))) for b in buckets)
            return " ".join(f"{x:g},{y:g}" for x, y in places)

        line = "".join(f"M{points(stretch, 'mean')}" for stretch in stretches)
        dots = "".join(f"M{points(stretch, 'mean')}h0" for stretch in stretches if len(stretch) == 1)
        varied = (stretch for stretch in stretches if any(bucket.low < bucket.high for bucket in stretch))
        shading = "".join(f"M{points(stretch, 'high')} {points(stretch[::-1], 'low')}z" for stretch in varied)
        note = f"peak {scale.say(max(bucket.high for stretch in stretches for bucket in stretch))}"
        note += f", limit {scale.say(limit)}" if limit else ""
        title = f"{_TITLES[quantity][0]}, {scale.unit}"
        return Panel(
            quantity, title, note, scale.ticks(), line, shading, dots, scale.place(limit) if limit else None
        )


def plots(report: Report, timeline: Timeline) -> Plots:
    plotter = _Plotter(report, timeline)
    figures = [plotter.figure(gpu, timeline.track(gpu.uuid)) for gpu in report.gpus]
    host = plotter.figure(None, timeline.track(None))
    if host.marks and host.bands:
        figures.append(host)
    return Plots(figures, *_time_axis(max(report.seconds, 1.0)))
