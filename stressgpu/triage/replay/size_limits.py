"""Decides whether a case is too large to replay on a GPU."""

from stressgpu.model.cases import Case
from stressgpu.model.machine import GIB, Gpu
from stressgpu.ops.registry import operation_for


def needed_bytes(case: Case, gpu: Gpu) -> int:
    """Returns the GPU memory that a worker needs for the case, including its CUDA context."""
    return gpu.process_bytes + operation_for(case).operand_bytes


def why_too_large(case: Case, gpu: Gpu) -> str | None:
    """Returns the reason if the case does not fit in the GPU or cannot be checked, and otherwise None."""
    if (needed := needed_bytes(case, gpu)) > gpu.total_bytes:
        sizes = f"{needed / GIB:,.1f} GiB, and GPU {gpu.index} has {gpu.total_bytes / GIB:.1f} GiB"
        return f"with the copies of its output that the checks need, it takes {sizes}"
    return operation_for(case).why_too_large_to_check(gpu)
