"""Runs one try of an experiment, and keeps its events out of the burn's own figures."""

import contextlib
from dataclasses import dataclass, field

from stressgpu.machine.host_memory import available_bytes
from stressgpu.model.events import (
    Event,
    FaultSeen,
    Skipped,
    TrialEnded,
    TrialStarted,
    WorkDone,
    WorkIncomplete,
)
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import Trial
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.run.supervisor import HANDOVER_SECONDS, Supervisor
from stressgpu.run.worker_slot import GaveUpError, WorkerOptions


@dataclass
class Attempt:
    faults: list[Fault] = field(default_factory=list)
    calls: int = 0
    checked_calls: int = 0
    skip_reason: str = "its worker did nothing"  # for having checked nothing


class TrialRunner:
    """One lane a GPU. It lasts while the set-up stays the same, so that tries share their processes."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._record, self._supervisor = supervisor.record, supervisor.branch(self._observe)
        self._lanes: dict[str | None, tuple[object, GpuRunner]] = {}
        self._attempts: dict[str | None, Attempt] = {}

    async def attempt(self, gpu: Gpu | None, trial: Trial, fresh: bool = False) -> Attempt:
        """`fresh` ends the process afterwards, as part of the try."""
        lane = await self._lane(gpu, trial)
        attempt = self._attempts[lane.uuid] = Attempt()
        try:
            with contextlib.suppress(GaveUpError):
                await lane.run(trial, keep_extra_workers=True)
                if fresh:
                    await lane.close()
        finally:
            del self._attempts[lane.uuid]
        return attempt

    async def clear(self) -> None:
        self._lanes.clear()
        await self._supervisor.end_all(HANDOVER_SECONDS)

    async def _lane(self, gpu: Gpu | None, trial: Trial) -> GpuRunner:
        uuid, conditions = gpu.uuid if gpu else None, trial.conditions
        wanted = conditions.setup, conditions.processes
        if uuid in self._lanes and self._lanes[uuid][0] != wanted:
            with contextlib.suppress(GaveUpError):
                await self._lanes.pop(uuid)[1].close()
        if uuid not in self._lanes:
            room = available_bytes() // self._supervisor.worker_bytes
            self._lanes[uuid] = (
                wanted,
                GpuRunner(self._supervisor, gpu, room, WorkerOptions(conditions.setup, patient=False)),
            )
        return self._lanes[uuid][1]

    def _observe(self, event: Event) -> None:
        # An experiment may be what takes the machine down, and a worker that cannot be killed always matters.
        if isinstance(event, TrialStarted | TrialEnded) or (
            isinstance(event, FaultSeen) and event.fault.topic == "unkillable"
        ):
            self._record(event)
        elif isinstance(event, FaultSeen) and (attempt := self._attempts.get(event.fault.gpu)):
            attempt.faults.append(event.fault)
        elif isinstance(event, WorkDone) and (attempt := self._attempts.get(event.gpu)):
            attempt.calls += event.calls
            attempt.checked_calls += event.checked_calls
        elif isinstance(event, Skipped) and (attempt := self._attempts.get(event.gpu)):
            attempt.skip_reason = event.reason
        elif isinstance(event, WorkIncomplete) and (attempt := self._attempts.get(event.gpu)):
            attempt.skip_reason = event.message[:1].lower() + event.message[1:].rstrip(".")
