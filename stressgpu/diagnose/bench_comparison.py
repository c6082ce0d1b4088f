"""Sets one bench beside another. A false alarm costs more than a small change that is missed."""

import math
from collections.abc import Iterator, Sequence
from statistics import stdev

from msgspec.structs import replace

from stressgpu.diagnose.bench_statistics import figures
from stressgpu.model.bench import (
    LEAST_PASSES,
    BenchedGpu,
    Clock,
    Comparison,
    EarlierBench,
    Measurement,
    Outcome,
    TimingChange,
)
from stressgpu.model.report import GpuReport, Report

# For what drifts more slowly than a run lasts, which no pass can show: the room, the host's other work.
_DRIFT: dict[Clock, float] = {"device": 0.05, "host": 0.25, "batch": 0.25}
_EVENT_RESOLUTION_US = 1.0  # two events, each good to half of this
_DEVIATIONS, _WITH_PASSES = 3, 5  # and more with fewer, whose deviation is itself a poor guess


def _deviations(measured: Measurement) -> float:
    """Of single passes, and not of their mean: a whole run can be as far off as one pass."""
    passes = measured.pass_medians_us
    return _DEVIATIONS * math.sqrt(max(1, _WITH_PASSES / len(passes))) * stdev(map(math.log, passes))


def noise(now: Measurement, earlier: Measurement) -> float:
    """The factor by which chance could part the two medians."""
    resolution = _EVENT_RESOLUTION_US / min(now.median_us, earlier.median_us) * (now.clock == "device")
    return (1 + _DRIFT[now.clock] + resolution) * math.exp(math.hypot(_deviations(now), _deviations(earlier)))


def _contrast(now: Measurement, earlier: Measurement | None) -> TimingChange:
    alone = TimingChange(gpu=now.gpu, section=now.section, name=now.name, outcome="only-now")
    if earlier is None:
        return alone
    if earlier.work != now.work:
        return replace(alone, outcome="other-size")
    ratio = now.median_us / earlier.median_us
    both = replace(alone, earlier_us=earlier.median_us, earlier_engine=earlier.engine, ratio=figures(ratio))
    if min(len(now.pass_medians_us), len(earlier.pass_medians_us)) < LEAST_PASSES:
        return replace(both, outcome="too-few-passes")
    limit = noise(now, earlier)
    outcome: Outcome = "slower" if ratio > limit else "faster" if ratio < 1 / limit else "within-noise"
    return replace(both, outcome=outcome, noise=figures(limit))


def _pairs(
    gpus: Sequence[GpuReport], earlier: Sequence[BenchedGpu]
) -> Iterator[tuple[GpuReport, BenchedGpu]]:
    """Each with itself if it can be, or else with its own model, and with one not yet taken."""
    taken = {gpu.uuid for gpu in gpus}
    for gpu in gpus:
        ranks = [(other.uuid != gpu.uuid, other.name != gpu.name, other.uuid in taken) for other in earlier]
        match = earlier[ranks.index(min(ranks))]
        taken.add(match.uuid)
        yield gpu, match


def _differences(
    report: Report, earlier: EarlierBench, pairs: Sequence[tuple[GpuReport, BenchedGpu]]
) -> Iterator[str]:
    facts: list[tuple[str, object, object]] = [
        ("cuDNN", earlier.cudnn, report.cudnn.version),
        ("The driver", earlier.driver, report.driver),
        ("The OS", earlier.system.get("os"), report.system.get("os")),
        ("stressgpu", earlier.version, report.version),
        ("The number of GPUs timed at once", len(earlier.gpus), len(pairs)),
    ]
    for gpu, other in pairs:
        if gpu.uuid != other.uuid:
            model = "another of the same model" if gpu.name == other.name else other.name
            yield f"GPU {gpu.index}, {gpu.name}, is set beside the earlier GPU {other.index}, {model}."
        limits = (watts and f"{watts:.0f} W" for watts in (other.power_limit_watts, gpu.power_limit_watts))
        facts.append((f"GPU {gpu.index}'s power limit", next(limits), next(limits)))
    for what, then, now in facts:
        if then != now:
            yield f"{what} was {then or 'unknown'}, and is now {now or 'unknown'}."
    if earlier.verdict != "pass":
        yield f"The earlier run did not pass: its verdict was {earlier.verdict}."


def compared(report: Report, earlier: EarlierBench) -> Comparison | None:
    """None if this run timed nothing."""
    timed = {each.gpu for each in report.timings}
    if not (pairs := list(_pairs([gpu for gpu in report.gpus if gpu.uuid in timed], earlier.gpus))):
        return None
    contrasts = []
    for gpu, other in pairs:
        theirs = {each.name: each for each in earlier.timings if each.gpu == other.uuid}
        contrasts += [
            _contrast(now, theirs.pop(now.name, None)) for now in report.timings if now.gpu == gpu.uuid
        ]
        contrasts += [
            TimingChange(
                gpu=gpu.uuid,
                section=each.section,
                name=name,
                outcome="only-earlier",
                earlier_us=each.median_us,
            )
            for name, each in theirs.items()
        ]
    return Comparison(
        file=earlier.file, differences=list(_differences(report, earlier, pairs)), contrasts=contrasts
    )
