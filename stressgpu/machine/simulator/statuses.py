"""The failing statuses that the simulated cuDNN and cuBLAS return."""

from stressgpu.machine.errors import CallFailedError


def execution_failed(call: str) -> CallFailedError:
    if call.startswith("cublas"):
        return CallFailedError(call, "CUBLAS_STATUS_EXECUTION_FAILED", 13)
    return CallFailedError(call, "CUDNN_STATUS_EXECUTION_FAILED", 5000)


def internal_error(call: str) -> CallFailedError:
    return CallFailedError(call, "CUDNN_STATUS_INTERNAL_ERROR", 4000)
