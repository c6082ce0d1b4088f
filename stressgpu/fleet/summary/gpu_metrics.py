"""The figures in which GPUs of one model should be alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from stressgpu.model.report import GpuReport, WorkloadReport

LEAST_COMPARED = 3  # of two, neither is the odd one


class Measured(NamedTuple):
    value: float
    work: str  # only the same work is compared


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    limit: float  # how far from the median a GPU may lie: in percent, or in the unit if not `relative`
    read: Callable[[GpuReport, dict[str, WorkloadReport]], tuple[float | None, str | None]]
    relative: bool = True
    low_is_odd: bool = True

    def distance(self, value: float, median: float) -> float:
        return 100 * (value / median - 1) if self.relative else value - median

    def is_odd(self, value: float, median: float) -> bool:
        distance = self.distance(value, median)
        return abs(distance) > self.limit and (distance > 0 or self.low_is_odd)


def _heaviest(work: WorkloadReport | None, field: str) -> tuple[float | None, str | None]:
    return (getattr(work, field), work.heaviest_case) if work else (None, None)


def _bandwidth(work: WorkloadReport | None, case: str) -> tuple[float | None, str]:
    return work.gigabytes_per_second.get(case) if work else None, case


MEASURES = {
    "conv_tflops": Measure("Convolution", "TFLOP/s", 10, lambda _, did: _heaviest(did.get("conv"), "tflops")),
    "gemm_tflops": Measure(
        "Matrix product", "TFLOP/s", 10, lambda _, did: _heaviest(did.get("gemm"), "tflops")
    ),
    "memory_gigabytes_per_second": Measure(
        "Memory bandwidth", "GB/s", 10, lambda _, did: _bandwidth(did.get("memory"), "memory")
    ),
    # It depends on which socket a worker happens to run on. A link of half the width still shows.
    "pcie_gigabytes_per_second": Measure(
        "Transfer to the GPU", "GB/s", 30, lambda _, did: _bandwidth(did.get("pcie"), "transfer to-device")
    ),
    "conv_watts": Measure(
        "Power in convolution", "W", 15, lambda _, did: _heaviest(did.get("conv"), "watts")
    ),
    # The GPUs at the back of a server breathe the air of those in front.
    "peak_celsius": Measure(
        "Peak temperature",
        "°C",
        15,
        lambda gpu, _: (gpu.telemetry.peak_celsius if gpu.hardware_tested else None, None),
        relative=False,
        low_is_odd=False,
    ),
}


def measure(gpu: GpuReport) -> dict[str, Measured]:
    did = {work.name: work for work in gpu.workloads}
    found = ((name, *each.read(gpu, did)) for name, each in MEASURES.items())
    return {name: Measured(value, work or "") for name, value, work in found if value and value > 0}
