"""The checks that come before the work: inspect the installation, load cuDNN, and make a few calls.

Their workers do not pin cuDNN's sub-libraries, so they load the same files as a user's program would.
"""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from stressgpu.model.errors import WorkerBugError
from stressgpu.model.events import FaultSeen, WarningIssued
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import DOCTOR, Conditions, Setup
from stressgpu.run.gpu_discovery import discover
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.run.worker_failures import crash_or_hang_fault, describe_failure, is_external_interference
from stressgpu.run.worker_messages import Done, Found, InspectInstallation, LoadCudnn, Unavailable
from stressgpu.run.worker_options import WorkerOptions
from stressgpu.run.worker_process import Died, WorkerProcess
from stressgpu.workloads import doctor

_UNPINNED = Setup(pinned=False)
_INSPECTION_SECONDS = 30.0


async def discover_and_inspect(supervisor: Supervisor, will_try_cudnn: bool) -> Found:
    """Finds the GPUs, inspects the installation and loads cuDNN, each in its own process."""
    inspector = supervisor.start()
    async with asyncio.TaskGroup() as group:
        group.create_task(_load_cudnn(supervisor))
        group.create_task(supervisor.prestart())  # for the telemetry monitor
        if will_try_cudnn:
            group.create_task(supervisor.prestart(_UNPINNED))
        found = await discover(supervisor, load_cudnn=False)
        # This comes after the discovery, because CUDA creates the device nodes when it first starts.
        await _inspect_installation(supervisor, inspector)
    return found


async def _inspect_installation(supervisor: Supervisor, worker: WorkerProcess) -> None:
    try:
        async with asyncio.timeout(_INSPECTION_SECONDS):
            result = await worker.ask(InspectInstallation())
        problem = None if isinstance(result, Done) else describe_failure(result)
    except TimeoutError:
        problem = f"did not answer within {_INSPECTION_SECONDS:.0f} s"
    worker.kill()
    if problem:
        message = f"The process that inspects the installation {problem}."
        step = "Check that `nvidia-smi` answers without delay."
        supervisor.record(WarningIssued(gpu=None, message=message, next_step=step))


async def _load_cudnn(supervisor: Supervisor) -> None:
    """Loads cuDNN without a GPU, so a broken installation is found even if the driver is broken too."""
    worker = supervisor.start(visible=(), setup=_UNPINNED)
    result = await worker.ask(LoadCudnn())
    worker.kill()
    if isinstance(result, Done) or is_external_interference(result):
        return
    if isinstance(result, Unavailable):
        return  # stressgpu itself is not fully installed, and GPU discovery reports that
    fault = crash_or_hang_fault("The process that loads cuDNN", result)
    if isinstance(result, Died) and result.status > 0 and not worker.has_replied:
        raise WorkerBugError(fault.detail)
    supervisor.record(
        FaultSeen(fault=replace(fault, workload=DOCTOR, conditions=Conditions(setup=_UNPINNED)))
    )


async def try_cudnn(supervisor: Supervisor, gpus: Sequence[Gpu], seed: int) -> None:
    """Makes a few checked cuDNN calls on every GPU. The results go to the journal."""
    options = WorkerOptions(setup=_UNPINNED, retry_start=False)
    async with asyncio.TaskGroup() as group:
        for gpu in gpus:
            group.create_task(TrialRunner(supervisor, gpu, options).run(doctor.trial(seed), then_close=True))
