"""Each GPU against the median of its own model, with the nodes in order of name. Places are percentages."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mode

from stressgpu.fleet.summary.gpu_metrics import LEAST_COMPARED, MEASURES, Measure
from stressgpu.model.fleet_summary import NodeGpu, Reading, Summary
from stressgpu.report import wording
from stressgpu.report.html.plots import Scale, Ticks

_MOST_TITLED, _MOST_NAMES = 200, 4
_FURTHEST = 100.0  # or one wild reading would flatten the rest
_HEADROOM = 1.15

Placed = list[tuple[float, NodeGpu]]


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    ticks: Ticks
    limits: list[float]
    dots: str  # an SVG path
    outliers: list[tuple[float, float, str]]
    more_outliers: str  # a path, for those past the number that get a title


@dataclass(frozen=True)
class Figure:
    model: str
    count: int
    plots: list[Plot]
    names: Ticks


def _plot(measure: Measure, readings: list[tuple[float, NodeGpu, Reading]]) -> Plot:
    distances = [min(_FURTHEST, measure.distance(each.value, each.median)) for _, _, each in readings]
    reach = _HEADROOM * max(measure.limit, *map(abs, distances))
    step = next(step for step in (10, 15, 25, 30, 50, 100, reach) if reach < 3 * step)
    scale, unit = Scale(-reach, reach, step, 1, ""), "%" if measure.relative else "°"
    values = [step * at for at in range(-int(reach / step), int(reach / step) + 1)]
    dots: dict[str, None] = {}
    odd = []
    for (x, gpu, reading), distance in zip(readings, distances, strict=True):
        if reading.outlier:
            said = f"{gpu.node}, GPU {gpu.index}: {wording.rate(reading.value)} {measure.unit}"
            odd.append((abs(distance), x, scale.place(distance), said))
        else:
            dots[f"M{x:g},{scale.place(distance):g}h0"] = None
    odd.sort(reverse=True)
    limits = [measure.limit, *[-measure.limit] * measure.low_is_odd]
    note = f"median {wording.rate(mode(each.median for _, _, each in readings))} {measure.unit}"
    return Plot(
        title=measure.title,
        note=note + f", {wording.counted(len(odd), 'outlier')}" * bool(odd),
        ticks=[(scale.place(value), f"{value:+g}{unit}" if value else "0") for value in values],
        limits=[scale.place(limit) for limit in limits if len(readings) >= LEAST_COMPARED],
        dots="".join(dots),
        outliers=[(x, y, said) for _, x, y, said in odd[:_MOST_TITLED]],
        more_outliers="".join(f"M{x:g},{y:g}h0" for _, x, y, _ in odd[_MOST_TITLED:]),
    )


def _plots(placed: Placed) -> Iterator[Plot]:
    for name, measure in MEASURES.items():
        if readings := [(x, gpu, gpu.readings[name]) for x, gpu in placed if name in gpu.readings]:
            yield _plot(measure, readings)


def _names(placed: Placed) -> Ticks:
    places = defaultdict(list)
    for x, gpu in placed:
        places[gpu.node].append(x)
    names, count = list(places), min(_MOST_NAMES, len(places))
    chosen = (names[(2 * at + 1) * len(names) // (2 * count)] for at in range(count))
    return [(round(sum(places[name]) / len(places[name]), 1), name) for name in chosen]


def plots(summary: Summary) -> list[Figure]:
    by_model = defaultdict(list)
    for gpu in summary.gpus:
        if gpu.readings:
            by_model[gpu.name].append(gpu)
    figures = []
    for model, gpus in sorted(by_model.items(), key=lambda pair: -len(pair[1])):
        placed = [(round(100 * (at + 0.5) / len(gpus), 1), gpu) for at, gpu in enumerate(gpus)]
        figures.append(Figure(model, len(gpus), list(_plots(placed)), _names(placed)))
    return figures
