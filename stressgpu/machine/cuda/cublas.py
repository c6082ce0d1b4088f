"""Matrix products by cublasGemmEx, with the compute type stated."""

import ctypes
from collections.abc import Mapping
from ctypes import byref, c_double, c_float, c_int32, c_void_p
from typing import Any

from stressgpu.machine.buffers import Slots
from stressgpu.machine.errors import CallFailedError, UnsupportedError
from stressgpu.machine.protocols import Numerics
from stressgpu.model.bench import Clock, Laps
from stressgpu.model.cases import GemmCase, TensorCase
from stressgpu.model.dtypes import DType
from stressgpu.reference.rnn import WeightLayout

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
_NO_REDUCED_PRECISION_REDUCTION = 16


class Cublas:
    def __init__(self, library: ctypes.CDLL, stream: int) -> None:
        self._library, self.handle = library, c_void_p()
        library.cublasGetStatusName.restype = ctypes.c_char_p
        self.call("cublasCreate_v2", byref(self.handle))
        self.call("cublasSetStream_v2", self.handle, c_void_p(stream))
        self.call("cublasSetMathMode", self.handle, _NO_REDUCED_PRECISION_REDUCTION)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CallFailedError(name, self._library.cublasGetStatusName(status).decode(), status)

    def close(self) -> None:
        self.call("cublasDestroy_v2", self.handle)


class GemmPlan:
    def __init__(self, cublas: Cublas, case: GemmCase) -> None:
        self._cublas, self._case = cublas, case
        self.case: TensorCase = case
        self.numerics, self.calls = Numerics(), 0
        self.scratch: Mapping[str, int] = {}
        self.weight_layout: WeightLayout | None = None

    def launch(
        self, shared: Mapping[str, Slots], outputs: Mapping[str, Slots], count: int, seed: int
    ) -> None:
        case, c = self._case, outputs["c"]
        scalar: Any = {"fp64": c_double, "int8": c_int32}.get(case.dtype, c_float)
        a, b = (
            (c_void_p(slots.payload().address), _DATA_TYPES[case.dtype], slots.tensor.shape[1])
            for slots in (shared["a"], shared["b"])
        )
        ways = [_TRANSPOSED if name == case.transposed else _PLAIN for name in "ba"]
        for slot in range(count):
            # cuBLAS is column-major, so it is asked for the transpose of c.
            self._cublas.call(
                "cublasGemmEx", self._cublas.handle, *ways, case.n, case.m, case.k,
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
        """The handle belongs to the device."""
