"""The `host` workload: tests RAM and each CPU core. It uses one process, to leave cores for GPU workers."""

from collections.abc import Iterator

from stressgpu.model.cases import CpuCase, RamCase
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    cases = (RamCase(bytes=settings.ram_bytes, seed=settings.seed), CpuCase(seed=settings.seed))
    yield Trial(workload="host", cases=cases, seconds=settings.seconds)


WORKLOAD = Workload("host", 1, _trials)
