"""Runs a matrix multiplication on a real GPU with cublasGemmEx. Only a worker imports this module."""

from collections.abc import Mapping
from ctypes import byref, c_double, c_float, c_int32, c_void_p
from typing import Any

from stressgpu.machine.buffers import Slots
from stressgpu.machine.cuda.library_handles import CublasHandle
from stressgpu.machine.errors import UnsupportedError
from stressgpu.machine.protocols import Numerics
from stressgpu.model.bench import Clock, Laps
from stressgpu.model.cases import GemmCase, TensorCase
from stressgpu.model.dtypes import DType

# From library_types.h and cublas_api.h.
_DATA_TYPES: dict[DType, int] = {
    "fp32": 0,
    "tf32": 0,
    "fp64": 1,
    "fp16": 2,
    "int8": 3,
    "int32": 10,
    "bf16": 14,
}
_COMPUTE_TYPES: dict[DType, int] = {"fp16": 68, "bf16": 68, "fp32": 68, "fp64": 70, "int8": 72, "tf32": 77}
_PLAIN, _TRANSPOSED, _DEFAULT_ALGORITHM = 0, 1, -1


class GemmPlan:
    def __init__(self, cublas: CublasHandle, case: GemmCase) -> None:
        self._cublas, self._case = cublas, case
        self.case: TensorCase = case
        self.numerics, self.calls = Numerics(), 0
        self.scratch: Mapping[str, int] = {}
        self.details: object = None

    def launch(
        self, shared: Mapping[str, Slots], outputs: Mapping[str, Slots], count: int, seed: int
    ) -> None:
        case, c = self._case, outputs["c"]
        scalar: Any = {"fp64": c_double, "int8": c_int32}.get(case.dtype, c_float)
        a, b = (
            (c_void_p(slots.payload().address), _DATA_TYPES[case.dtype], slots.tensor.shape[1])
            for slots in (shared["a"], shared["b"])
        )
        transposes = [_TRANSPOSED if name == case.transposed else _PLAIN for name in "ba"]
        for slot in range(count):
            # cuBLAS is column-major, so it is asked for the transpose of c.
            self._cublas.call(
                "cublasGemmEx", self._cublas.handle, *transposes, case.n, case.m, case.k,
                byref(scalar(1)), *b, *a, byref(scalar(0)),
                c_void_p(c.payload(slot).address), _DATA_TYPES[c.tensor.dtype], case.n,
                _COMPUTE_TYPES[case.dtype], _DEFAULT_ALGORITHM,
            )  # fmt: skip
            self.calls += 1

    def time_by(self, clock: Clock | None) -> None:
        raise UnsupportedError("only cuDNN's calls can be timed")

    def laps(self) -> Laps:
        return {}

    def close(self) -> None:
        """Does nothing, because the device owns the handle."""
