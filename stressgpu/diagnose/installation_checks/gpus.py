"""Each GPU: whether this cuDNN supports it, who holds its memory, and how it is shared."""

from collections.abc import Iterator, Sequence

from stressgpu.diagnose.installation_checks.helpers import (
    cuda_name,
    listed,
    note,
    numbers,
    ok,
    size,
    unknown,
    warning,
)
from stressgpu.model.events import LibrariesMapped
from stressgpu.model.installation import GpuState, MemoryUser
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Check

# Compute capabilities, from cuDNN's support matrices.
_MAXWELL, _TURING, _BLACKWELL, _BEYOND_THE_MATRIX = 50, 75, 100, 130
_BEFORE_TURING = {5: "Maxwell", 6: "Pascal", 7: "Volta"}
_LAST_BEFORE_TURING = "9.10.2.21"
_FIRST_FOR_BLACKWELL, _CUDA_FOR_BLACKWELL = (9, 7), 12080
_HELD_TO_NOTE, _HELD_TO_WARN = 0.1, 0.5  # shares of the memory, beyond a desktop's own


def _capability(gpu: Gpu) -> str:
    return f"compute capability {gpu.capability // 10}.{gpu.capability % 10}"


def architecture_problem(gpu: Gpu, mapped: LibrariesMapped | None) -> Check | None:
    def problem(message: str, step: str) -> Check:
        return warning("architecture", message, step, gpu.uuid)

    card = f"GPU {gpu.index} ({gpu.name}, {_capability(gpu)})"
    if gpu.capability < _MAXWELL:
        return problem(f"{card} is too old for any cuDNN 9.", "Use a GPU of compute capability 5.0 or later.")
    if mapped is None:
        return None
    version, cuda = numbers(mapped.version)[:2], mapped.cuda_version
    cudnn = f"cuDNN {mapped.version}" + (f" for {cuda_name(cuda)}" if cuda else "")
    for_cuda_13 = cuda is not None and cuda >= 13000
    if gpu.capability < _TURING and (for_cuda_13 or version > numbers(_LAST_BEFORE_TURING)[:2]):
        message = f"{card} is a {_BEFORE_TURING[gpu.capability // 10]} card, which {cudnn} does not support."
        wheel = f"nvidia-cudnn-cu12=={_LAST_BEFORE_TURING}"
        step = f"Install the last cuDNN that does: `pip install {wheel}`."
        if for_cuda_13:
            # The two wheels share their files, so removing one damages the other.
            step = (
                "Use a framework built for CUDA 12, with the last cuDNN that does: "
                f"`pip uninstall nvidia-cudnn-cu13 && pip install --force-reinstall {wheel}`."
            )
        return problem(message, step)
    if gpu.capability >= _BLACKWELL and (
        version < _FIRST_FOR_BLACKWELL or (cuda is not None and cuda < _CUDA_FOR_BLACKWELL)
    ):
        step = (
            "Use a framework built for CUDA 12.8 or later, with a newer cuDNN: "
            "`pip install --upgrade 'nvidia-cudnn-cu12>=9.10,<10'`."
        )
        return problem(f"{card} is newer than {cudnn}, which has no kernels compiled for it.", step)
    return None


def _architecture_check(gpu: Gpu, mapped: LibrariesMapped | None) -> Check:
    if problem := architecture_problem(gpu, mapped):
        return problem
    name, seen = "architecture", f"GPU {gpu.index} has {_capability(gpu)}"
    if mapped is None:
        return unknown(name, f"{seen}, but no cuDNN loaded to compare it with.", gpu=gpu.uuid)
    if gpu.capability >= _BEYOND_THE_MATRIX:
        step = f"Look it up in NVIDIA's support matrix for cuDNN {mapped.version}."
        return unknown(name, f"{seen}, which is newer than any that stressgpu knows.", step, gpu.uuid)
    return ok(name, f"{seen}, of a generation that cuDNN {mapped.version} supports.", gpu.uuid)


def _holder(holder: MemoryUser) -> str:
    amount = "" if holder.bytes is None else size(holder.bytes)
    if holder.name:
        return f"{holder.name} ({', '.join(filter(None, (f'pid {holder.pid}', amount)))})"
    return f"pid {holder.pid}" + (f" ({amount})" if amount else "")


def _held_share(gpu: Gpu, free: int) -> float:
    return (gpu.total_bytes - free - gpu.display_bytes) / max(gpu.total_bytes, 1)


def describe_memory(gpu: Gpu, state: GpuState) -> str:
    if state.free_bytes is None:
        seen = f"The driver does not say how much of GPU {gpu.index}'s {size(gpu.total_bytes)} is free"
    else:
        # NVML and CUDA count the driver's own reserve differently.
        free = min(state.free_bytes, gpu.total_bytes)
        seen = f"GPU {gpu.index} has {size(free)} of {size(gpu.total_bytes)} free"
    if state.holders:
        holders = sorted(state.holders, key=lambda holder: -(holder.bytes or 0))
        return f"{seen}; memory is held by {listed(map(_holder, holders))}."
    if state.free_bytes is None or _held_share(gpu, state.free_bytes) <= _HELD_TO_NOTE:
        return f"{seen}."
    if state.holders is None:
        return f"{seen}, and the driver does not say who holds the rest."
    return f"{seen}; whatever holds the rest cannot be seen from here, as when it is in another container."


def _memory_check(gpu: Gpu, state: GpuState) -> Check:
    message = describe_memory(gpu, state)
    if state.free_bytes is None:
        return unknown("memory", message, gpu=gpu.uuid)
    held = _held_share(gpu, state.free_bytes)
    step = (
        "Wait for those processes or end them, since memory in use cannot be tested."
        if state.holders
        else "Find the holder with `sudo fuser -v /dev/nvidia*` on the host; if there is none, reboot."
    )
    if held > _HELD_TO_WARN or state.free_bytes < gpu.process_bytes:
        return warning("memory", message, step, gpu.uuid)
    return (
        note("memory", message, step, gpu.uuid) if held > _HELD_TO_NOTE else ok("memory", message, gpu.uuid)
    )


def _mode_checks(gpus: Sequence[Gpu], states: dict[str, GpuState]) -> Iterator[Check]:
    for gpu in gpus:
        # CUDA's own flag says only that the mode is not the default.
        mode = states[gpu.uuid].compute_mode or ("exclusive" if gpu.exclusive else "default")
        command = f"`sudo nvidia-smi -i {gpu.index} -c DEFAULT`"
        if mode == "prohibited":
            message = f"GPU {gpu.index}'s compute mode lets no process use it."
            yield warning("compute-mode", message, f"Run {command}.", gpu.uuid)
        elif mode == "exclusive":
            message = f"GPU {gpu.index} is in exclusive mode, so only one process can use it at a time."
            yield note("compute-mode", message, f"To let processes share it, run {command}.", gpu.uuid)


def _mig_note(gpu: Gpu) -> Check:
    message = f"{gpu.uuid} is a MIG instance, so it is only a part of GPU {gpu.index}."
    step = f"To test the whole card, run `sudo nvidia-smi -i {gpu.index} -mig 0` while it is idle."
    return note("mig", message, step, gpu.uuid)


def _watchdog_note(gpu: Gpu) -> Check:
    message = f"GPU {gpu.index} drives a display, so a watchdog may end a kernel that runs for seconds."
    step = "If launches time out, use a GPU with no display, or stop the desktop while you work."
    return note("watchdog", message, step, gpu.uuid)


def gpu_checks(
    gpus: Sequence[Gpu], states: Sequence[GpuState], mapped: LibrariesMapped | None
) -> list[Check]:
    if not gpus:
        names = ("architecture", "memory", "compute-mode", "mig", "watchdog")
        return [unknown(name, "CUDA finds no GPU to check.") for name in names]
    by_uuid = {gpu.uuid: GpuState(uuid=gpu.uuid) for gpu in gpus} | {state.uuid: state for state in states}
    modes = list(_mode_checks(gpus, by_uuid))
    instances = [_mig_note(gpu) for gpu in gpus if gpu.mig]
    displays = [_watchdog_note(gpu) for gpu in gpus if gpu.display]
    return [
        *(_architecture_check(gpu, mapped) for gpu in gpus),
        *(_memory_check(gpu, by_uuid[gpu.uuid]) for gpu in gpus),
        *(modes or [ok("compute-mode", "Every GPU is in the default mode, so processes can share it.")]),
        *(instances or [ok("mig", "No GPU is split into MIG instances.")]),
        *(displays or [ok("watchdog", "No GPU drives a display, so no watchdog limits its kernels.")]),
    ]
