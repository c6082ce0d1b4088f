"""Dropout forward and backward, from restored states and from states set up afresh."""

from collections.abc import Iterator

from stressgpu.model.cases import DropoutCase
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    seed = setting.seed
    cases = (
        DropoutCase(dtype="fp32", elements=2**20, rate=0.5, seed=seed),
        DropoutCase(dtype="fp16", elements=2**20 - 3, rate=0.1, seed=seed + 1),
        DropoutCase(dtype="fp64", elements=2**18, rate=0.8, rebuild="descriptors", seed=seed + 2),
    )
    yield Trial(workload="dropout", cases=cases, seconds=setting.seconds)


WORKLOAD = Workload("dropout", 2, _trials)
