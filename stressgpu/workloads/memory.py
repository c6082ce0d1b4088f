"""A region that sits through the round's hot phases, then pattern tests of nearly all free memory."""

from collections.abc import Iterator

from stressgpu.model.cases import MemoryCase
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _opening(setting: WorkloadSettings) -> Iterator[Trial]:
    yield Trial(
        workload="memory", cases=(MemoryCase(step="retain", share=setting.memory_share, seed=setting.seed),)
    )


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    case = MemoryCase(step="sweep", share=setting.memory_share, seed=setting.seed)
    yield Trial(workload="memory", cases=(case,), seconds=setting.seconds)


WORKLOAD = Workload("memory", 9, _trials, _opening)
