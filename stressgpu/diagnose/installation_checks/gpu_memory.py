"""Checks how much of a GPU's memory is free, and which processes use the rest."""

from stressgpu.diagnose.installation_checks.check_constructors import note, ok, unknown, warning
from stressgpu.diagnose.installation_checks.formatting import listed, size
from stressgpu.model.installation import GpuState, MemoryUser
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Check

_USED_FRACTION_FOR_NOTE, _USED_FRACTION_FOR_WARNING = 0.1, 0.5


def _describe_process(process: MemoryUser) -> str:
    amount = "" if process.bytes is None else size(process.bytes)
    if process.name:
        return f"{process.name} ({', '.join(filter(None, (f'pid {process.pid}', amount)))})"
    return f"pid {process.pid}" + (f" ({amount})" if amount else "")


def _used_fraction(gpu: Gpu, free: int) -> float:
    """Returns the fraction of the GPU's memory that is in use, not counting what a desktop normally needs."""
    return (gpu.total_bytes - free - gpu.display_bytes) / max(gpu.total_bytes, 1)


def describe_memory(gpu: Gpu, state: GpuState) -> str:
    """Says how much of the GPU's memory is free, and which processes use the rest."""
    if state.free_bytes is None:
        amount = f"The driver does not report how much of GPU {gpu.index}'s {size(gpu.total_bytes)} is free."
    else:
        # NVML and CUDA count the driver's reserved memory differently, so "free" can exceed the total.
        free = min(state.free_bytes, gpu.total_bytes)
        amount = f"GPU {gpu.index} has {size(free)} of {size(gpu.total_bytes)} free."
    if state.holders:
        processes = sorted(state.holders, key=lambda process: -(process.bytes or 0))
        return f"{amount} Memory is used by {listed(map(_describe_process, processes))}."
    if state.free_bytes is None or _used_fraction(gpu, state.free_bytes) <= _USED_FRACTION_FOR_NOTE:
        return amount
    if state.holders is None:
        return f"{amount} The driver does not report which processes use the rest."
    return f"{amount} The process that uses the rest is not visible. It may be in another container."


def memory_check(gpu: Gpu, state: GpuState) -> Check:
    message = describe_memory(gpu, state)
    if state.free_bytes is None:
        return unknown("memory", message, gpu=gpu.uuid)
    used = _used_fraction(gpu, state.free_bytes)
    step = (
        "Stop those processes or wait for them to finish, because memory that is in use cannot be tested."
        if state.holders
        else "Run `sudo fuser -v /dev/nvidia*` on the host to find the process. If there is none, reboot."
    )
    if used > _USED_FRACTION_FOR_WARNING or state.free_bytes < gpu.process_bytes:
        return warning("memory", message, step, gpu.uuid)
    if used > _USED_FRACTION_FOR_NOTE:
        return note("memory", message, step, gpu.uuid)
    return ok("memory", message, gpu.uuid)
