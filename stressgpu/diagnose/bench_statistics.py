"""From the samples of each pass to a measurement."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median, quantiles
from typing import get_args

from stressgpu.model.bench import LEAST_SAMPLES_FOR_P99, Measurement, Section
from stressgpu.model.events import TimingSamples


def figures(value: float) -> float:
    return float(f"{value:.4g}")


def _measurement(passes: Sequence[TimingSamples]) -> Measurement:
    by_pass = [[max(1, sample) / 1000 for sample in each.nanoseconds] for each in passes]
    samples, medians = sorted(sample for each in by_pass for sample in each), list(map(median, by_pass))
    # Every pass has one vote, however many samples it had time for.
    middle, last, spread = median(medians), passes[-1], None
    if len(samples) > 1:
        low, _, high = quantiles(samples, method="inclusive")
        spread = round((high - low) / middle, 4)
    has_tail = len(samples) >= LEAST_SAMPLES_FOR_P99
    return Measurement(
        gpu=last.gpu,
        section=last.section,
        name=last.name,
        clock=last.clock,
        work=last.work,
        engine=last.engine,
        samples=len(samples),
        median_us=figures(middle),
        p99_us=figures(samples[math.ceil(99 * len(samples) / 100) - 1]) if has_tail else None,
        spread=spread,
        pass_medians_us=tuple(map(figures, medians)),
        tflops=figures(last.flops / middle / 1e6) if last.flops else None,
        calls_per_second=figures(1e6 / middle) if last.clock == "batch" else None,
    )


def measurements(timed: Sequence[TimingSamples], gpus: Sequence[str]) -> list[Measurement]:
    """Where a shortage of memory shrank a case in some passes, the size with the most passes stands."""
    passes: dict[tuple[str, str], dict[str, list[TimingSamples]]] = defaultdict(lambda: defaultdict(list))
    for event in timed:
        if event.nanoseconds and event.gpu in gpus:
            passes[event.gpu, event.name][event.work].append(event)
    found = (_measurement(max(sizes.values(), key=len)) for sizes in passes.values())
    return sorted(found, key=lambda each: (gpus.index(each.gpu), get_args(Section).index(each.section)))
