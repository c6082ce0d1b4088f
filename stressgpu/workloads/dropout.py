"""The `dropout` workload: forward and backward, with restored and with newly seeded random states."""

from collections.abc import Iterator

from stressgpu.model.cases import DropoutCase
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    seed = settings.seed
    cases = (
        DropoutCase(dtype="fp32", elements=2**20, rate=0.5, seed=seed),
        DropoutCase(dtype="fp16", elements=2**20 - 3, rate=0.1, seed=seed + 1),
        DropoutCase(dtype="fp64", elements=2**18, rate=0.8, rebuild="descriptors", seed=seed + 2),
    )
    yield Trial(workload="dropout", cases=cases, seconds=settings.seconds)


WORKLOAD = Workload("dropout", 2, _trials)
