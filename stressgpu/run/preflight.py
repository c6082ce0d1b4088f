"""The doctor's examination. Its children pin nothing, so they see what a user's program would."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from stressgpu.model.errors import WorkerBugError
from stressgpu.model.events import FaultSeen, WarningIssued
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import DOCTOR, Conditions, Setup
from stressgpu.run.gpu_discovery import survey
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.worker_messages import Done, Found, Inspect, Load, Unavailable
from stressgpu.run.worker_process import Died, WorkerProcess
from stressgpu.run.worker_slot import (
    GaveUpError,
    WorkerOptions,
    came_from_outside,
    lost_process,
    what_happened,
)
from stressgpu.workloads import doctor

_UNPINNED = Setup(pinned=False)
_INSPECTION_SECONDS = 30.0


async def discover_and_inspect(supervisor: Supervisor, will_try_cudnn: bool) -> Found:
    inspector = supervisor.start()
    async with asyncio.TaskGroup() as group:
        group.create_task(_load_cudnn(supervisor))
        group.create_task(supervisor.start_ahead())  # for the telemetry
        if will_try_cudnn:
            group.create_task(supervisor.start_ahead(_UNPINNED))
        found = await survey(supervisor, load_cudnn=False)
        await _inspect(
            supervisor, inspector
        )  # only now, since CUDA makes the device nodes when it first starts
    return found


async def _inspect(supervisor: Supervisor, worker: WorkerProcess) -> None:
    try:
        async with asyncio.timeout(_INSPECTION_SECONDS):
            outcome = await worker.ask(Inspect())
        problem = None if isinstance(outcome, Done) else what_happened(outcome)
    except TimeoutError:
        problem = f"gave no answer in {_INSPECTION_SECONDS:.0f} s"
    worker.kill()
    if problem:
        message = f"The process that inspects the installation {problem}."
        supervisor.record(
            WarningIssued(gpu=None, message=message, next_step="Check that `nvidia-smi` answers promptly.")
        )


async def _load_cudnn(supervisor: Supervisor) -> None:
    """Needs no GPU, so a broken installation shows even where the driver is broken too."""
    worker = supervisor.start(visible=(), setup=_UNPINNED)
    outcome = await worker.ask(Load())
    worker.kill()
    if isinstance(outcome, Done) or came_from_outside(outcome):
        return
    if isinstance(outcome, Unavailable):
        return  # stressgpu itself is not whole, which the survey says
    fault = lost_process("The process that loads cuDNN", outcome)
    if isinstance(outcome, Died) and outcome.status > 0 and not worker.has_spoken:
        raise WorkerBugError(fault.detail)
    supervisor.record(
        FaultSeen(fault=replace(fault, workload=DOCTOR, conditions=Conditions(setup=_UNPINNED)))
    )


async def try_cudnn(supervisor: Supervisor, gpus: Sequence[Gpu], seed: int) -> None:
    async def on(gpu: Gpu) -> None:
        lane = GpuRunner(supervisor, gpu, terms=WorkerOptions(_UNPINNED, patient=False))
        with contextlib.suppress(GaveUpError):
            await lane.run(doctor.trial(seed))
            await lane.close()

    async with asyncio.TaskGroup() as group:
        for gpu in gpus:
            group.create_task(on(gpu))
