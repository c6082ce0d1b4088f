"""Warns of a GPU that is slower than identical GPUs, or that became slower during the run.

Both comparisons use only this run's measurements, so no table of expected speeds is needed.
"""

from collections.abc import Iterator
from statistics import median

from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Notice

_SLOW_RATIO = 0.9
_MIN_RATES = 3  # for a median that one outlier cannot move
# The GPU limits the speed of these workloads' heaviest cases. In lighter work, the host does.
_GPU_BOUND_WORKLOADS = ("conv", "gemm")
_NEXT_STEP = "Check the GPU's cooling and power cables, and check that no other program is using it."


def _slower_than_others(
    evidence: Evidence, gpu: Gpu, workload: str, label: str, rates: list[float]
) -> str | None:
    def model(of: Gpu) -> object:
        return of.name, of.multiprocessors, of.power_limit_watts

    identical = (
        each for each in evidence.discovery.gpus if each.uuid != gpu.uuid and model(each) == model(gpu)
    )
    same_case = (evidence.workload_counters[each.uuid, workload].steady.get(label) for each in identical)
    others = [median(case.warm_rates) for case in same_case if case and len(case.warm_rates) >= _MIN_RATES]
    if len(rates) >= _MIN_RATES and others and (ratio := median(rates) / median(others)) < _SLOW_RATIO:
        return f"The GPU was {1 - ratio:.0%} slower than the identical GPUs in this run, on {label}."
    return None


def _slower_than_at_start(label: str, rates: list[float]) -> str | None:
    third = len(rates) // 3
    if third >= _MIN_RATES and (ratio := median(rates[-third:]) / median(rates[:third])) < _SLOW_RATIO:
        return f"The GPU became {1 - ratio:.0%} slower during the run, on {label}."
    return None


def speed_warnings(evidence: Evidence, gpu: Gpu) -> Iterator[Notice]:
    """Yields the warnings about one GPU's speed on the heaviest case of each workload that it limits."""
    for workload in _GPU_BOUND_WORKLOADS:
        if heaviest := evidence.workload_counters[gpu.uuid, workload].heaviest:
            label, rates = heaviest[0], heaviest[1].warm_rates
            messages = (
                _slower_than_others(evidence, gpu, workload, label, rates),
                _slower_than_at_start(label, rates),
            )
            yield from (Notice(gpu.uuid, message, _NEXT_STEP) for message in messages if message)
