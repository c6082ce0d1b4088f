"""The `memory` workload: a retention test during the other workloads, then pattern tests of free memory."""

from collections.abc import Iterator

from stressgpu.model.cases import MemoryCase
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings


def _opening(settings: WorkloadSettings) -> Iterator[Trial]:
    yield Trial(
        workload="memory", cases=(MemoryCase(step="retain", share=settings.memory_share, seed=settings.seed),)
    )


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    case = MemoryCase(step="sweep", share=settings.memory_share, seed=settings.seed)
    yield Trial(workload="memory", cases=(case,), seconds=settings.seconds)


WORKLOAD = Workload("memory", 9, _trials, _opening)
