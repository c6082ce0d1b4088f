"""The `gemm` workload: cuBLAS matrix multiplications in every type. It is a heavy load without cuDNN."""

from collections.abc import Iterator

from stressgpu.model.cases import GemmCase
from stressgpu.model.dtypes import DType
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Trial
from stressgpu.workloads.base import Workload, WorkloadSettings
from stressgpu.workloads.network_layers import FLOAT_TYPES

_TYPES: tuple[DType, ...] = (*FLOAT_TYPES, "int8")


def large_gemm(dtype: DType, seed: int) -> GemmCase:
    """Returns a large matrix multiplication, transposed in the way that is fastest for its type."""
    return GemmCase(
        dtype=dtype, m=8192, n=8192, k=8192, transposed="a" if dtype == "fp32" else "b", seed=seed
    )


def _trials(settings: WorkloadSettings) -> Iterator[Trial]:
    cases = (large_gemm(dtype, derive(settings.seed, dtype)) for dtype in _TYPES)
    yield Trial(workload="gemm", cases=tuple(cases), seconds=settings.seconds)


WORKLOAD = Workload("gemm", 12, _trials)
