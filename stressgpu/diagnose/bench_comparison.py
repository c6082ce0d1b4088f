"""Compares a `bench` run with an earlier one. It prefers missing a small change to raising a false alarm."""

import math
from collections.abc import Iterator, Sequence
from statistics import stdev

from msgspec.structs import replace

from stressgpu.diagnose.bench_statistics import four_digits
from stressgpu.model.bench import (
    MIN_PASSES,
    BenchedGpu,
    Clock,
    Comparison,
    EarlierBench,
    Measurement,
    Outcome,
    TimingChange,
)
from stressgpu.model.report import GpuReport, Report

# A margin for slow changes that one run's passes cannot show, such as room temperature or host load.
_DRIFT_MARGIN: dict[Clock, float] = {"device": 0.05, "host": 0.25, "batch": 0.25}
_EVENT_RESOLUTION_US = 1.0  # a timing uses two CUDA events, each accurate to half of this
# The margin is wider with fewer passes than this, because their standard deviation is a poor estimate.
_STANDARD_DEVIATIONS, _ENOUGH_PASSES = 3, 5


def _log_margin(measured: Measurement) -> float:
    """Returns the margin for random variation, as a natural logarithm.

    It uses the deviation of single passes, not of their mean, because a whole run can vary as much as a pass.
    """
    passes = measured.pass_medians_us
    deviations = _STANDARD_DEVIATIONS * math.sqrt(max(1, _ENOUGH_PASSES / len(passes)))
    return deviations * stdev(map(math.log, passes))


def _noise_factor(now: Measurement, earlier: Measurement) -> float:
    """Returns the factor by which the two medians could differ by chance."""
    resolution = _EVENT_RESOLUTION_US / min(now.median_us, earlier.median_us) * (now.clock == "device")
    return (1 + _DRIFT_MARGIN[now.clock] + resolution) * math.exp(
        math.hypot(_log_margin(now), _log_margin(earlier))
    )


def _timing_change(now: Measurement, earlier: Measurement | None) -> TimingChange:
    unmatched = TimingChange(gpu=now.gpu, section=now.section, name=now.name, outcome="only-now")
    if earlier is None:
        return unmatched
    if earlier.work != now.work:
        return replace(unmatched, outcome="other-size")
    ratio = now.median_us / earlier.median_us
    matched = replace(
        unmatched, earlier_us=earlier.median_us, earlier_engine=earlier.engine, ratio=four_digits(ratio)
    )
    if min(len(now.pass_medians_us), len(earlier.pass_medians_us)) < MIN_PASSES:
        return replace(matched, outcome="too-few-passes")
    limit = _noise_factor(now, earlier)
    outcome: Outcome = "slower" if ratio > limit else "faster" if ratio < 1 / limit else "within-noise"
    return replace(matched, outcome=outcome, noise=four_digits(limit))


def _pair_gpus(
    gpus: Sequence[GpuReport], earlier: Sequence[BenchedGpu]
) -> Iterator[tuple[GpuReport, BenchedGpu]]:
    """Pairs each GPU with an earlier one: preferably itself, then the same model, then an unpaired GPU."""
    taken = {gpu.uuid for gpu in gpus}
    for gpu in gpus:
        ranks = [(other.uuid != gpu.uuid, other.name != gpu.name, other.uuid in taken) for other in earlier]
        match = earlier[ranks.index(min(ranks))]
        taken.add(match.uuid)
        yield gpu, match


def _differences(
    report: Report, earlier: EarlierBench, pairs: Sequence[tuple[GpuReport, BenchedGpu]]
) -> Iterator[str]:
    """Yields a sentence for each difference between the two runs' software and GPUs."""
    properties: list[tuple[str, object, object]] = [
        ("cuDNN", earlier.cudnn, report.cudnn.version),
        ("The driver", earlier.driver, report.driver),
        ("The OS", earlier.system.get("os"), report.system.get("os")),
        ("stressgpu", earlier.version, report.version),
        ("The number of GPUs timed at once", len(earlier.gpus), len(pairs)),
    ]
    for gpu, other in pairs:
        if gpu.uuid != other.uuid:
            model = "another GPU of the same model" if gpu.name == other.name else other.name
            earlier_gpu = f"the earlier run's GPU {other.index} ({model})"
            yield f"GPU {gpu.index} ({gpu.name}) is compared with {earlier_gpu}."
        limits = (watts and f"{watts:.0f} W" for watts in (other.power_limit_watts, gpu.power_limit_watts))
        properties.append((f"GPU {gpu.index}'s power limit", next(limits), next(limits)))
    for name, before, now in properties:
        if before != now:
            yield f"{name} was {before or 'unknown'}, and is now {now or 'unknown'}."
    if earlier.verdict != "pass":
        yield f"The earlier run did not pass: its verdict was {earlier.verdict}."


def compared(report: Report, earlier: EarlierBench) -> Comparison | None:
    """Returns the comparison with the earlier run, or None if this run timed nothing."""
    timed = {each.gpu for each in report.timings}
    if not (pairs := list(_pair_gpus([gpu for gpu in report.gpus if gpu.uuid in timed], earlier.gpus))):
        return None
    changes = []
    for gpu, other in pairs:
        earlier_timings = {each.name: each for each in earlier.timings if each.gpu == other.uuid}
        changes += [
            _timing_change(now, earlier_timings.pop(now.name, None))
            for now in report.timings
            if now.gpu == gpu.uuid
        ]
        changes += [
            TimingChange(
                gpu=gpu.uuid,
                section=each.section,
                name=name,
                outcome="only-earlier",
                earlier_us=each.median_us,
            )
            for name, each in earlier_timings.items()
        ]
    return Comparison(
        file=earlier.file, differences=list(_differences(report, earlier, pairs)), contrasts=changes
    )
