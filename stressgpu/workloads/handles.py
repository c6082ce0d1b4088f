"""The `handles` workload: threads that create, use and destroy a handle and descriptors for every call."""

from collections.abc import Iterator

from stressgpu.model.cases import ConvBackwardData, DropoutCase
from stressgpu.model.trials import Conditions, Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import convolution, first_convolution, first_lstm


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    seed = settings.seed
    cases = (
        first_convolution(seed, "handle"),
        first_lstm(seed, "handle"),
        DropoutCase(dtype="fp32", elements=2**16, rate=0.5, rebuild="handle", seed=seed),
        convolution(
            ConvBackwardData, "fp16", (8, 32, 16, 16), 32, layout="nhwc", rebuild="handle", seed=seed
        ),
    )
    yield Trial(
        workload="handles", cases=cases, seconds=settings.seconds, conditions=Conditions(threads=len(cases))
    )


WORKLOAD = Workload("handles", 4, _trials)
