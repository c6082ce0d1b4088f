"""Which faults a condition causes on purpose. Whatever else happens under it is a fault like any other."""

from collections.abc import Callable

from stressgpu.diagnose.rules.installation import is_start_up
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import ReproCondition
from stressgpu.triage.replay.size_limits import needed_bytes

# The CUDA errors of a failed allocation or a missing kernel. The rest tell of a kernel that went wrong.
_HARMLESS = ("MemoryAllocation", "NoKernelImage", "InitializationError")
OUR_OWN_KERNELS = "cuLaunchKernel"


def _for_want_of_memory(fault: Fault, gpu: Gpu) -> bool:
    if fault.free_bytes is not None:
        return fault.free_bytes < gpu.process_bytes
    needed = needed_bytes(fault.case, gpu) if fault.case else gpu.process_bytes
    return fault.kind != "hang" and (fault.conditions.leave_free or 0) < needed + gpu.process_bytes


PROVOKING: dict[ReproCondition, Callable[[Fault, Gpu], bool]] = {
    "memory-held": _for_want_of_memory,
    "fork": lambda fault, _: is_start_up(fault),
    "no-kernel-image": lambda *_: True,
}


def is_provoked(fault: Fault, condition: ReproCondition, gpu: Gpu | None) -> bool:
    kernel_failed = fault.cuda_error and not any(name in fault.cuda_error for name in _HARMLESS)
    if gpu is None or condition not in PROVOKING or fault.mismatch or fault.topic or kernel_failed:
        return False
    return PROVOKING[condition](fault, gpu)


def is_invalid_try(fault: Fault, condition: ReproCondition) -> bool:
    """With kernels hidden, ours may not load, and silence is the driver compiling. Neither is cuDNN's."""
    return (
        condition == "no-kernel-image"
        and fault.provoked
        and (fault.call == OUR_OWN_KERNELS or fault.kind == "hang")
    )
