"""The simulator's stand-ins for cuDNN and cuBLAS."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec.structs import replace

from stressgpu.machine.errors import CallFailedError
from stressgpu.model.cases import (
    ConvBackwardFilter,
    ConvCase,
    DropoutCase,
    Engine,
    GemmCase,
    RnnCase,
    TensorCase,
)
from stressgpu.reference.bit_patterns import Array
from stressgpu.reference.contraction import contraction_of, evaluate
from stressgpu.reference.rnn import packed_layout, training_step

PLAIN, TENSOR_CORES = Engine(0), Engine(1)
_LEGACY_CALLS = {
    "conv-forward": "cudnnConvolutionForward",
    "conv-backward-data": "cudnnConvolutionBackwardData",
    "conv-backward-filter": "cudnnConvolutionBackwardFilter",
}


def execution_failed(call: str) -> CallFailedError:
    if call.startswith("cublas"):
        return CallFailedError(call, "CUBLAS_STATUS_EXECUTION_FAILED", 13)
    return CallFailedError(call, "CUDNN_STATUS_EXECUTION_FAILED", 5000)


def internal_error(call: str) -> CallFailedError:
    return CallFailedError(call, "CUDNN_STATUS_INTERNAL_ERROR", 4000)


def resolve(case: TensorCase) -> TensorCase:
    if not isinstance(case, ConvCase):
        return case
    unknown_engine = case.engine not in (None, PLAIN, TENSOR_CORES)
    if unknown_engine or (case.dtype == "int8" and (case.op != "conv-forward" or case.layout != "nhwc")):
        raise CallFailedError(calls_of(case)[0], "CUDNN_STATUS_NOT_SUPPORTED", 3000)
    return replace(case, engine=case.engine or (PLAIN if case.dtype in ("fp32", "fp64") else TENSOR_CORES))


def uses_tensor_cores(case: TensorCase) -> bool:
    if isinstance(case, DropoutCase) or case.dtype in ("fp32", "fp64"):
        return False
    return not isinstance(case, ConvCase) or case.engine == TENSOR_CORES


def is_repeatable(case: TensorCase) -> bool:
    return not (isinstance(case, ConvBackwardFilter) and case.engine == PLAIN)


def calls_of(case: TensorCase) -> tuple[str, ...]:
    if isinstance(case, RnnCase):
        return "cudnnRNNForward", "cudnnRNNBackwardData_v8", "cudnnRNNBackwardWeights_v8"
    if isinstance(case, DropoutCase):
        return "cudnnDropoutForward", "cudnnDropoutBackward"
    if isinstance(case, GemmCase):
        return ("cublasGemmEx",)
    return ("cudnnBackendExecute" if case.api == "graph" else _LEGACY_CALLS[case.op],)


def compute(case: TensorCase, inputs: Mapping[str, Array], seed: int) -> Mapping[str, Array]:
    draw: Callable[..., Array] = np.random.default_rng(seed).random
    if isinstance(case, DropoutCase):
        rate = float(np.float32(case.rate))
        mask = (draw(case.elements) >= rate) / (1 - rate)
        return {"y": inputs["x"] * mask, "dx": inputs["dy"] * mask}
    if isinstance(case, RnnCase):
        masks = (draw((case.layers, *inputs["dy"].shape)) >= case.dropout) / (1 - case.dropout)
        return training_step(case, packed_layout(case), inputs, masks)
    sum_ = contraction_of(case)
    return {sum_.out.name: evaluate(sum_, inputs[sum_.a.name].ravel(), inputs[sum_.b.name].ravel())}
