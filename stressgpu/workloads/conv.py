"""The heaviest convolution that we know, then every direction and type through both APIs."""

import itertools
from collections.abc import Iterator
from typing import Any

from stressgpu.model.cases import AnyConv, ConvForward
from stressgpu.model.dtypes import FORMATS, DType
from stressgpu.model.machine import Gpu
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import DIRECTIONS, FLOAT_TYPES, convolution

_APIS = ("legacy", "graph")
_HEAVY_SHARE, _TF32_SHARE = 0.45, 0.12
# Seven, which shares no factor with the numbers of directions, types and APIs that they rotate through.
_LAYERS: tuple[dict[str, Any], ...] = (
    {"input": (32, 256, 56, 56), "filters": 256},
    {"input": (32, 128, 56, 56), "filters": 256, "stride": 2},
    {"input": (4, 64, 24, 48, 48), "filters": 64},
    {"input": (16, 256, 48, 48), "filters": 256, "dilation": 2},
    {"input": (32, 512, 28, 28), "filters": 512, "groups": 8},
    {"input": (64, 1024, 14, 14), "filters": 512, "taps": 1},
    {"input": (32, 192, 28, 28), "filters": 192, "groups": 192, "taps": 5},
)


def heaviest(gpu: Gpu, dtype: DType, seed: int) -> AnyConv:
    """Its sums are long, so there is little output to check, and its tiles share out evenly among the SMs."""
    batch = max(2, gpu.multiprocessors // 4)
    return convolution(ConvForward, dtype, (batch, 2048, 32, 32), 1024, layout="nhwc", seed=seed)


def _varied(setting: WorkloadSettings) -> Iterator[AnyConv]:
    for number, (direction, dtype, api) in enumerate(itertools.product(DIRECTIONS, FLOAT_TYPES, _APIS)):
        layer = _LAYERS[(number + setting.round) % len(_LAYERS)]
        layout = ("nhwc", "nchw")[(number + number // 2 + setting.round) % 2]
        if (dtype, api) == ("fp64", "legacy"):
            layout = "nchw"  # cuDNN has no backward pass for the other
        yield convolution(
            direction, dtype, **layer, api=api, layout=layout, seed=derive(setting.seed, number)
        )
    for api in _APIS:
        yield convolution(
            ConvForward, "int8", **_LAYERS[0], api=api, layout="nhwc", seed=derive(setting.seed, api)
        )


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    shares = {setting.highest_power_dtype: _HEAVY_SHARE}
    if setting.gpu.capability >= FORMATS["tf32"].since_capability:
        shares["tf32"] = _TF32_SHARE
    for dtype, share in shares.items():
        heavy = heaviest(setting.gpu, dtype, setting.seed)
        yield Trial(workload="conv", cases=(heavy,), seconds=share * setting.seconds)
    rest = 1 - sum(shares.values())
    yield Trial(workload="conv", cases=tuple(_varied(setting)), seconds=rest * setting.seconds)


WORKLOAD = Workload("conv", 28, _trials)
