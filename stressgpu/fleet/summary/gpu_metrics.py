"""The measurements that should be similar for all GPUs of one model, and how much each may differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from stressgpu.model.report import GpuReport

MIN_GPUS_FOR_OUTLIERS = 3  # if two GPUs differ, nothing shows which one is abnormal

# Returns a GPU's value, and the label of the case that it was measured on.
_Reader = Callable[[GpuReport], tuple[float | None, str | None]]


class Measurement(NamedTuple):
    value: float
    case: str  # only measurements of the same case are compared


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    limit: float  # the largest normal deviation from the median: in percent if `relative`, or else in `unit`
    read: _Reader
    relative: bool = True
    flag_low_values: bool = True

    def deviation(self, value: float, median: float) -> float:
        return 100 * (value / median - 1) if self.relative else value - median

    def is_outlier(self, value: float, median: float) -> bool:
        deviation = self.deviation(value, median)
        return abs(deviation) > self.limit and (deviation > 0 or self.flag_low_values)


def _heaviest_case(workload: str, field: str) -> _Reader:
    def read(gpu: GpuReport) -> tuple[float | None, str | None]:
        found = {each.name: each for each in gpu.workloads}.get(workload)
        return (getattr(found, field), found.heaviest_case) if found else (None, None)

    return read


def _bandwidth(workload: str, case: str) -> _Reader:
    def read(gpu: GpuReport) -> tuple[float | None, str | None]:
        found = {each.name: each for each in gpu.workloads}.get(workload)
        return found.gigabytes_per_second.get(case) if found else None, case

    return read


def _peak_temperature(gpu: GpuReport) -> tuple[float | None, str | None]:
    return gpu.telemetry.peak_celsius if gpu.hardware_tested else None, None


METRICS = {
    "conv_tflops": Metric("Convolution", "TFLOP/s", 10, _heaviest_case("conv", "tflops")),
    "gemm_tflops": Metric("Matrix multiplication", "TFLOP/s", 10, _heaviest_case("gemm", "tflops")),
    "memory_gigabytes_per_second": Metric("Memory bandwidth", "GB/s", 10, _bandwidth("memory", "memory")),
    # The rate depends on the CPU socket that a worker runs on. A half-width link still exceeds this limit.
    "pcie_gigabytes_per_second": Metric(
        "Transfer to the GPU", "GB/s", 30, _bandwidth("pcie", "transfer to-device")
    ),
    "conv_watts": Metric("Power during convolution", "W", 15, _heaviest_case("conv", "watts")),
    # GPUs at the back of a server run hotter, because the GPUs in front of them have heated the air.
    "peak_celsius": Metric(
        "Peak temperature", "°C", 15, _peak_temperature, relative=False, flag_low_values=False
    ),
}


def read_metrics(gpu: GpuReport) -> dict[str, Measurement]:
    """Returns the metrics that were measured on this GPU, by name."""
    values = ((name, *metric.read(gpu)) for name, metric in METRICS.items())
    return {name: Measurement(value, case or "") for name, value, case in values if value and value > 0}
