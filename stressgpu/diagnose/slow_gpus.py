"""GPUs that are slower than their twins, or than they were. No table of models is needed for either."""

from collections.abc import Iterator
from statistics import median

from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Notice

_SLOW = 0.9
_LEAST_SPANS = 3
# The heaviest cases of these are bound by the GPU. Lighter ones measure the host.
_WORKLOADS = ("conv", "gemm")
_STEP = "Check its cooling and power cables, and that no other program is using it."


def _behind_twins(evidence: Evidence, gpu: Gpu, workload: str, label: str, rates: list[float]) -> str | None:
    def kind(card: Gpu) -> object:
        return card.name, card.multiprocessors, card.power_limit_watts

    twins = (other for other in evidence.survey.gpus if other.uuid != gpu.uuid and kind(other) == kind(gpu))
    workload_counters = (evidence.workload_counters[twin.uuid, workload].steady.get(label) for twin in twins)
    others = [
        median(tally.warm_rates)
        for tally in workload_counters
        if tally and len(tally.warm_rates) >= _LEAST_SPANS
    ]
    if len(rates) >= _LEAST_SPANS and others and (ratio := median(rates) / median(others)) < _SLOW:
        return f"It was {1 - ratio:.0%} slower than the GPUs like it, on {label}."
    return None


def _slowing(label: str, rates: list[float]) -> str | None:
    third = len(rates) // 3
    if third >= _LEAST_SPANS and (ratio := median(rates[-third:]) / median(rates[:third])) < _SLOW:
        return f"It slowed by {1 - ratio:.0%} as the run went on, on {label}."
    return None


def speed_warnings(evidence: Evidence, gpu: Gpu) -> Iterator[Notice]:
    for workload in _WORKLOADS:
        if heaviest := evidence.workload_counters[gpu.uuid, workload].heaviest:
            label, rates = heaviest[0], heaviest[1].warm_rates
            messages = (_behind_twins(evidence, gpu, workload, label, rates), _slowing(label, rates))
            yield from (Notice(gpu.uuid, message, _STEP) for message in messages if message)
