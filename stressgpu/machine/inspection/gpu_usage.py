"""What NVML says of each GPU's memory and of who may use it. Creates no context."""

from pathlib import Path
from typing import Any

import pynvml

from stressgpu.machine.cuda import inventory, nvml
from stressgpu.machine.cuda.nvml import ask
from stressgpu.machine.errors import UnavailableError
from stressgpu.machine.inspection.file_access import text_of
from stressgpu.model.installation import ComputeMode, GpuState, MemoryUser

_MODES: dict[int, ComputeMode] = {
    pynvml.NVML_COMPUTEMODE_DEFAULT: "default",
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_THREAD: "exclusive",
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive",
    pynvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited",
}


def _name_of(pid: int) -> str | None:
    """The first word only: a process can put its arguments in its name, and NVML's name for it has them."""
    return next(iter((text_of(Path(f"/proc/{pid}/comm")) or "").split()), None)


def _holders(part: Any) -> tuple[MemoryUser, ...] | None:
    compute = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, part)
    graphics = ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, part)
    if compute is None and not graphics:
        return None
    # A process that does both is in both lists, with the same memory.
    used = {process.pid: process.usedGpuMemory for process in (*(graphics or ()), *(compute or ()))}
    largest_first = sorted(used, key=lambda pid: -(used[pid] or 0))
    return tuple(MemoryUser(pid=pid, name=_name_of(pid), bytes=used[pid]) for pid in largest_first)


def _state(uuid: str, card: Any) -> GpuState:
    """A MIG instance reports its own memory and processes, and its card reports the mode."""
    if (part := ask(nvml.handle_of, uuid)) is None:
        return GpuState(uuid=uuid)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, part)
    return GpuState(
        uuid=uuid,
        free_bytes=memory.free if memory else None,
        holders=_holders(part),
        compute_mode=_MODES.get(ask(pynvml.nvmlDeviceGetComputeMode, card)),
    )


def gpu_states() -> tuple[GpuState, ...]:
    try:
        nvml.start()
    except UnavailableError:
        return ()
    return tuple(_state(listed.uuid, listed.card) for listed in inventory.listed_by_nvml([]).values())
