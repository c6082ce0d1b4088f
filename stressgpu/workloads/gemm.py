"""cuBLAS products in every type: as heavy as the convolutions, with no cuDNN."""

from collections.abc import Iterator

from stressgpu.model.cases import GemmCase
from stressgpu.model.dtypes import DType
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import FLOAT_TYPES

_TYPES: tuple[DType, ...] = (*FLOAT_TYPES, "int8")


def product(dtype: DType, seed: int) -> GemmCase:
    """Stored as its kernels like it: tensor cores read along the sum, and plain fp32 across it."""
    return GemmCase(
        dtype=dtype, m=8192, n=8192, k=8192, transposed="a" if dtype == "fp32" else "b", seed=seed
    )


def _trials(setting: WorkloadSettings) -> Iterator[Trial]:
    cases = (product(dtype, derive(setting.seed, dtype)) for dtype in _TYPES)
    yield Trial(workload="gemm", cases=tuple(cases), seconds=setting.seconds)


WORKLOAD = Workload("gemm", 12, _trials)
