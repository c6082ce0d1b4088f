"""Several processes on one GPU, each at a different point in the same mix."""

from collections.abc import Iterator

from stressgpu.model.cases import ConvBackwardFilter, ConvForward, DropoutCase
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import DoesNotApplyError, Workload, WorkloadSettings
from stressgpu.workloads.network_layers import convolution, first_convolution, first_lstm


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    if setting.gpu.exclusive:
        raise DoesNotApplyError("the GPU's compute mode allows one process at a time")
    if setting.processes < 2:
        raise DoesNotApplyError("--procs 1 leaves no process to contend with")
    seed, dtype = setting.seed, setting.highest_power_dtype
    cases = (
        convolution(ConvForward, dtype, (32, 512, 28, 28), 512, layout="nhwc", api="graph", seed=seed),
        first_lstm(seed, "descriptors"),
        convolution(ConvBackwardFilter, dtype, (32, 256, 28, 28), 256, layout="nhwc", seed=seed),
        first_convolution(seed, "handle"),
        DropoutCase(dtype="fp32", elements=2**18, rate=0.5, seed=seed),
    )
    conditions = Conditions(processes=setting.processes)
    yield Trial(workload="contention", cases=cases, seconds=setting.seconds, conditions=conditions)


WORKLOAD = Workload("contention", 8, _trials)
