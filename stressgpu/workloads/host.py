"""Each CPU core in turn, then RAM. One process does it all, so the GPU workers keep their cores."""

from collections.abc import Iterator

from stressgpu.model.cases import CpuCase, RamCase
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    cases = (RamCase(bytes=setting.ram_bytes, seed=setting.seed), CpuCase(seed=setting.seed))
    yield Trial(workload="host", cases=cases, seconds=setting.seconds)


WORKLOAD = Workload("host", 1, _trials)
