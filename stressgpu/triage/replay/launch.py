"""One try: a fresh process that goes through the cases, as the user's program would."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from stressgpu.model.events import Event, FaultSeen, Skipped, WarningIssued, WorkDone, WorkIncomplete
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import ReproCondition, Trial
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.run.supervisor import HANDOVER_SECONDS, Supervisor
from stressgpu.run.worker_slot import GaveUpError, WorkerOptions
from stressgpu.triage.replay.provoked_faults import PROVOKING, is_invalid_try, is_provoked

Prelude = Callable[[GpuRunner], Awaitable[None]]


@dataclass
class Launch:
    faults: list[Fault] = field(default_factory=list)
    checked_calls: int = 0
    refusals: dict[str | None, str] = field(default_factory=dict)  # by label, or None for the whole try

    def not_run(self, trial: Trial) -> dict[int, str]:
        """By their place in the trial, each with the reason."""
        return {
            n: self.refusals[case.label] for n, case in enumerate(trial.cases) if case.label in self.refusals
        }

    @property
    def skip_reason(self) -> str:
        """For having checked nothing."""
        return next(reversed(self.refusals.values()), "its worker did nothing")


async def launch(
    supervisor: Supervisor,
    gpu: Gpu | None,
    trial: Trial,
    condition: ReproCondition,
    most_processes: int,
    prelude: Prelude | None = None,
    killed: bool = False,
) -> Launch:
    seen = Launch()

    def observe(event: Event) -> None:
        if isinstance(event, FaultSeen):
            seen.faults.append(replace(event.fault, provoked=is_provoked(event.fault, condition, gpu)))
            if is_invalid_try(seen.faults[-1], condition):
                return
            event = FaultSeen(fault=seen.faults[-1])
        elif isinstance(event, WorkDone):
            seen.checked_calls += event.checked_calls
        elif isinstance(event, Skipped):
            seen.refusals[event.case] = event.reason
        elif isinstance(event, WorkIncomplete):
            seen.refusals[None] = event.message[:1].lower() + event.message[1:].rstrip(".")
        # That work could not be done is just what such a condition is for.
        if not (condition in PROVOKING and isinstance(event, Skipped | WarningIssued | WorkIncomplete)):
            supervisor.record(event)

    branch = supervisor.branch(observe)
    lane = GpuRunner(branch, gpu, most_processes, WorkerOptions(trial.conditions.setup, patient=False))
    with contextlib.suppress(GaveUpError):
        if prelude:
            await prelude(lane)
            seen.checked_calls = 0
        if not seen.faults:
            await lane.run(trial)
        await (lane.kill_during_work(trial) if killed and not seen.faults else lane.close())
    await branch.end_all(HANDOVER_SECONDS)
    return seen
