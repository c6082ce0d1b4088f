"""Finds the GPUs, in a child process, and chooses those to test."""

from collections.abc import Sequence

from msgspec.structs import replace

from stressgpu.model.errors import UsageError
from stressgpu.model.events import FaultSeen, WorkIncomplete
from stressgpu.model.machine import Gpu
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.worker_messages import Found, Survey, Unavailable
from stressgpu.run.worker_slot import came_from_outside, lost_process

_NO_GPU_STEP = (
    "Check that `nvidia-smi` lists a GPU. To see a run without one, use `stressgpu burn --simulate healthy "
    "--minutes 0.25`; to test the CPU and RAM alone, `stressgpu burn --workloads host`."
)


async def survey(supervisor: Supervisor, load_cudnn: bool) -> Found:
    worker = supervisor.start()
    outcome = await worker.ask(Survey(load_cudnn))
    worker.kill()
    if isinstance(outcome, Found):
        return outcome
    fault = lost_process("The process that looks for GPUs", outcome)
    if worker.has_spoken and not isinstance(outcome, Unavailable) and not came_from_outside(outcome):
        supervisor.record(FaultSeen(fault=fault))
    return Found((), None, (fault.detail,))


def choose(found: Sequence[Gpu], wanted: Sequence[str] | None) -> tuple[Gpu, ...]:
    """`wanted` holds indices, or UUIDs that may be cut short."""
    chosen = list(found) if wanted is None else []
    for name in wanted or () if found else ():
        by_index = name.isdecimal()
        matches = [
            gpu
            for gpu in found
            if (gpu.index == int(name) if by_index else gpu.uuid.lower().startswith(name.lower()))
        ]
        if not matches or (len(matches) > 1 and not by_index):
            usable = ", ".join(f"{gpu.index} ({gpu.uuid})" for gpu in found)
            raise UsageError(
                f"--gpus: {name!r} names {'several GPUs' if matches else 'no usable GPU'}; there are {usable}"
            )
        chosen += matches
    # A peer transfer opens a context on the peer, so the peer must be ours to use, and must allow two.
    shareable = [gpu.uuid for gpu in found if gpu in chosen and not gpu.exclusive]

    def peers_of(gpu: Gpu) -> tuple[str, ...]:
        """Starting from the next GPU, so that no two GPUs pick the same peer at once."""
        if gpu.uuid not in shareable:
            return ()
        after = shareable.index(gpu.uuid) + 1
        return tuple(uuid for uuid in shareable[after:] + shareable[:after] if uuid in gpu.peers)

    return tuple(replace(gpu, peers=peers_of(gpu)) for gpu in found if gpu in chosen)


def shortfalls(found: Found, everything_wanted: bool, expected: int | None) -> list[WorkIncomplete]:
    if not found.gpus:
        message = " ".join(found.problems) or "CUDA finds no GPU."
        return [WorkIncomplete(gpu=None, message=message, next_step=_NO_GPU_STEP, cause="no-gpu")]
    step = "Compare `nvidia-smi -L` with `lspci -d 10de:`, then check `dmesg` and CUDA_VISIBLE_DEVICES."
    messages = list(found.problems) if everything_wanted else []
    if expected is not None and len(found.gpus) < expected:
        messages.append(f"{expected} GPUs were expected, and CUDA can use {len(found.gpus)}.")
    return [WorkIncomplete(gpu=None, message=message, next_step=step) for message in messages]
