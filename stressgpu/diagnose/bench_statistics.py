"""Computes `bench`'s measurements from the timing samples of its passes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median, quantiles
from typing import get_args

from stressgpu.model.bench import MIN_SAMPLES_FOR_P99, Measurement, Section
from stressgpu.model.events import TimingSamples


def four_digits(value: float) -> float:
    """Rounds to four significant digits."""
    return float(f"{value:.4g}")


def _measurement(passes: Sequence[TimingSamples]) -> Measurement:
    by_pass = [[max(1, sample) / 1000 for sample in each.nanoseconds] for each in passes]
    samples, medians = sorted(sample for each in by_pass for sample in each), list(map(median, by_pass))
    # The median of the medians gives every pass the same weight, however many samples it has.
    median_us, last, spread = median(medians), passes[-1], None
    if len(samples) > 1:
        low, _, high = quantiles(samples, method="inclusive")
        spread = round((high - low) / median_us, 4)
    has_p99 = len(samples) >= MIN_SAMPLES_FOR_P99
    return Measurement(
        gpu=last.gpu,
        section=last.section,
        name=last.name,
        clock=last.clock,
        work=last.work,
        engine=last.engine,
        samples=len(samples),
        median_us=four_digits(median_us),
        p99_us=four_digits(samples[math.ceil(99 * len(samples) / 100) - 1]) if has_p99 else None,
        spread=spread,
        pass_medians_us=tuple(map(four_digits, medians)),
        tflops=four_digits(last.flops / median_us / 1e6) if last.flops else None,
        calls_per_second=four_digits(1e6 / median_us) if last.clock == "batch" else None,
    )


def measurements(events: Sequence[TimingSamples], gpus: Sequence[str]) -> list[Measurement]:
    """Returns one measurement for each timed step on each GPU, in the report's order.

    If a lack of memory made a case smaller in some passes, the size with the most passes is used.
    """
    passes: dict[tuple[str, str], dict[str, list[TimingSamples]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        if event.nanoseconds and event.gpu in gpus:
            passes[event.gpu, event.name][event.work].append(event)
    results = (_measurement(max(sizes.values(), key=len)) for sizes in passes.values())
    return sorted(results, key=lambda each: (gpus.index(each.gpu), get_args(Section).index(each.section)))
