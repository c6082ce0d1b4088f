"""A heavy product switched on and off. Each period is a trial, so the journal is synced before it."""

from collections.abc import Iterator

from stressgpu.model.seeds import derive
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.gemm import product

_PERIODS = (0.001, 0.004, 0.015, 0.06, 0.25, 1.0, 3.0)
_ALWAYS_UP_TO = 0.25
_LONG_PERIOD_CYCLES = 2


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    periods = [period for period in _PERIODS if period <= max(_ALWAYS_UP_TO, setting.seconds / 5)]
    spare = max(0.0, setting.seconds - _LONG_PERIOD_CYCLES * sum(periods)) / len(periods)
    for period in periods:
        case = product(setting.highest_power_dtype, derive(setting.seed, period))
        seconds = _LONG_PERIOD_CYCLES * period + spare
        yield Trial(
            workload="pulse",
            cases=(case,),
            seconds=seconds,
            conditions=Conditions(period=period, together=True),
        )


WORKLOAD = Workload("pulse", 10, _trials)
