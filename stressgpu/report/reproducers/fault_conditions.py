"""What a file must recognise as its fault, and what it must set up for it."""

import re

from stressgpu.model.faults import OUT_OF_MEMORY, Fault
from stressgpu.model.machine import MIB

_CUDA_OUT_OF_MEMORY = 2
_FAILED_ALLOCATIONS = (4000, 4003, 4004)  # cuDNN's statuses that can mean one
_LITTLE_MEMORY = 256 * MIB


def symptom(fault: Fault) -> str:
    if fault.kind == "mismatch":
        return "wrong values"
    return fault.status or fault.kind


def cuda_error(fault: Fault) -> int:
    """One bad kernel can surface in cuDNN's next call or in CUDA's, so the error beneath counts too."""
    if fault.status == OUT_OF_MEMORY:
        return _CUDA_OUT_OF_MEMORY
    if (fault.status or "").startswith(("cudaError", "CUDA_ERROR")) and fault.status_number:
        return fault.status_number
    beneath = re.search(r"\(([1-9][0-9]{0,3})\)$", fault.cuda_error or "")
    return int(beneath[1]) if beneath and fault.kind == "status" else 0


def short_of_memory(fault: Fault) -> bool:
    """Whether want of memory was part of the fault."""
    little = fault.free_bytes is not None and fault.free_bytes < _LITTLE_MEMORY
    return fault.conditions.leave_free is not None or little or cuda_error(fault) == _CUDA_OUT_OF_MEMORY


def squeeze(fault: Fault) -> int | None:
    """What the failing process should leave free, where a stranger held the rest and may now be gone."""
    conditions = fault.conditions
    alone = conditions.processes == conditions.threads == 1 and conditions.leave_free is None
    needed = alone and fault.status_number in _FAILED_ALLOCATIONS and short_of_memory(fault)
    return fault.free_bytes if needed else None


def variables(fault: Fault) -> list[tuple[str, str | None]]:
    """Those that the file sets. Whoever runs it chooses the GPU and the libraries, and it has no CuPy."""
    theirs = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "CUPY_COMPILE_WITH_PTX")
    return [(name, value) for name, value in fault.conditions.setup.variables if name not in theirs]
