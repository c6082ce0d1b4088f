"""One fresh process after another, each through its first handle, convolution and LSTM."""

from collections.abc import Iterator

from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import first_convolution, first_lstm


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    cases = (first_convolution(setting.seed), first_lstm(setting.seed))
    yield Trial(
        workload="relaunch", cases=cases, seconds=setting.seconds, conditions=Conditions(relaunch=True)
    )


WORKLOAD = Workload("relaunch", 10, _trials)
