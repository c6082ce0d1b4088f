"""The `pulse` workload: switches a heavy matrix multiplication on and off, at several periods.

Each period is a separate trial, so the journal is on disk before it starts, in case the machine loses power.
"""

from collections.abc import Iterator

from stressgpu.model.seeds import derive
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.gemm import large_gemm

_PERIODS = (0.001, 0.004, 0.015, 0.06, 0.25, 1.0, 3.0)
_ALWAYS_UP_TO = 0.25
_LONG_PERIOD_CYCLES = 2


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    periods = [period for period in _PERIODS if period <= max(_ALWAYS_UP_TO, settings.seconds / 5)]
    spare = max(0.0, settings.seconds - _LONG_PERIOD_CYCLES * sum(periods)) / len(periods)
    for period in periods:
        case = large_gemm(settings.highest_power_dtype, derive(settings.seed, period))
        seconds = _LONG_PERIOD_CYCLES * period + spare
        yield Trial(
            workload="pulse",
            cases=(case,),
            seconds=seconds,
            conditions=Conditions(period=period, together=True),
        )


WORKLOAD = Workload("pulse", 10, _trials)
