"""Reads each GPU's free memory, processes and compute mode from NVML. It creates no CUDA context."""

from pathlib import Path
from typing import Any

import pynvml

from stressgpu.machine.cuda import inventory, nvml
from stressgpu.machine.cuda.nvml import ask
from stressgpu.machine.errors import UnavailableError
from stressgpu.machine.inspection.file_access import try_read_text
from stressgpu.model.installation import ComputeMode, GpuState, MemoryUser

_MODES: dict[int, ComputeMode] = {
    pynvml.NVML_COMPUTEMODE_DEFAULT: "default",
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_THREAD: "exclusive",
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive",
    pynvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited",
}


def _process_name(pid: int) -> str | None:
    """Returns only the first word of a process's name, to keep its arguments out of the report.

    A process can put its arguments in its name, and the name that NVML gives includes them.
    """
    return next(iter((try_read_text(Path(f"/proc/{pid}/comm")) or "").split()), None)


def _memory_users(device: Any) -> tuple[MemoryUser, ...] | None:
    """Returns the processes that use the device's memory, the largest first. None if that is unknown."""
    compute = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device)
    graphics = ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, device)
    if compute is None and not graphics:
        return None
    # A process that does both is in both lists, with the same memory.
    used = {process.pid: process.usedGpuMemory for process in (*(graphics or ()), *(compute or ()))}
    largest_first = sorted(used, key=lambda pid: -(used[pid] or 0))
    return tuple(MemoryUser(pid=pid, name=_process_name(pid), bytes=used[pid]) for pid in largest_first)


def _state(uuid: str, physical_gpu: Any) -> GpuState:
    """For a MIG instance, memory and processes come from the instance, and the mode from its GPU."""
    if (device := ask(nvml.handle_of, uuid)) is None:
        return GpuState(uuid=uuid)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, device)
    return GpuState(
        uuid=uuid,
        free_bytes=memory.free if memory else None,
        holders=_memory_users(device),
        compute_mode=_MODES.get(ask(pynvml.nvmlDeviceGetComputeMode, physical_gpu)),
    )


def gpu_states() -> tuple[GpuState, ...]:
    """Returns the state of each GPU or MIG instance. Empty if NVML is not available."""
    try:
        nvml.start()
    except UnavailableError:
        return ()
    return tuple(_state(listed.uuid, listed.card) for listed in inventory.listed_by_nvml([]).values())
