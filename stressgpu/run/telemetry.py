"""Keeps a monitor process sampling while the work runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from stressgpu.model.events import WarningIssued, WorkIncomplete
from stressgpu.model.machine import Gpu
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.worker_messages import Unavailable, Watch
from stressgpu.run.worker_process import WorkerProcess
from stressgpu.run.worker_slot import what_happened

_MOST_MONITORS = 3
_LAST_SAMPLE_SECONDS = 0.7


async def _monitor(supervisor: Supervisor, gpus: Sequence[Gpu], worker: WorkerProcess) -> None:
    step = "Check that `nvidia-smi -q` answers promptly for every GPU."
    for attempt in range(_MOST_MONITORS):
        worker = supervisor.start() if attempt else worker
        outcome = await worker.ask(Watch(tuple(gpus)))
        worker.kill()
        message = f"The telemetry monitor {what_happened(outcome)}. ECC errors and Xids may have gone unseen."
        supervisor.record(WarningIssued(gpu=None, message=message, next_step=step))
        if isinstance(outcome, Unavailable):
            return
    supervisor.record(
        WorkIncomplete(gpu=None, message="Telemetry kept failing, and was given up.", next_step=step)
    )


@contextlib.asynccontextmanager
async def monitored(supervisor: Supervisor, gpus: Sequence[Gpu]) -> AsyncIterator[None]:
    """Counters are judged by their change, so a sample precedes the work and another follows it."""
    if not gpus:
        yield
        return
    async with asyncio.TaskGroup() as group:
        first = supervisor.start()
        monitor = group.create_task(_monitor(supervisor, gpus, first))
        while first.alive and not (first.in_loop or monitor.done()):
            await asyncio.sleep(0.01)
        yield
        await asyncio.sleep(_LAST_SAMPLE_SECONDS)
        monitor.cancel()
