"""The interface of a workload: it takes settings, and returns trials."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stressgpu.model.dtypes import FORMATS, DType
from stressgpu.model.machine import DEFAULT_MEMORY_SHARE, Gpu
from stressgpu.model.trials import Trial


def highest_power_dtype(gpu: Gpu) -> DType:
    """Returns the data type in which the GPU draws the most power."""
    if gpu.capability >= FORMATS["bf16"].since_capability:
        return "bf16"
    return "fp16" if gpu.capability >= 70 else "fp32"


@dataclass(frozen=True)
class WorkloadSettings:
    """The settings of one workload in one round. All GPUs get the same seed, and so the same work."""

    gpu_or_host: Gpu | None
    seconds: float
    seed: int
    round: int = 0
    named: bool = False  # the user asked for it by name
    processes: int = 4
    memory_share: float = DEFAULT_MEMORY_SHARE
    ram_bytes: int = 0

    @property
    def gpu(self) -> Gpu:
        assert self.gpu_or_host is not None
        return self.gpu_or_host

    @property
    def highest_power_dtype(self) -> DType:
        return highest_power_dtype(self.gpu)


class DoesNotApplyError(Exception):
    """This machine can never run the workload, so the run can pass without it."""


Planner = Callable[[WorkloadSettings], Iterable[Trial]]


@dataclass(frozen=True)
class Workload:
    name: str
    weight: float  # its share of the time, relative to the other selected workloads
    trials: Planner
    opening: Planner = lambda _: ()  # trials for the very start of a round
