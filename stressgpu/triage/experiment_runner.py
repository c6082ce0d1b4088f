"""Runs the tries of triage's experiments, and keeps their events out of the burn's own results."""

from stressgpu.machine.host_memory import available_bytes
from stressgpu.model.events import Event, FaultSeen, TrialEnded, TrialStarted
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import Setup, Trial
from stressgpu.run.supervisor import MEMORY_RELEASE_SECONDS, Supervisor
from stressgpu.run.trial_outcome import TrialOutcome
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.run.worker_options import WorkerOptions


def _journal_filter(event: Event) -> Event | None:
    """Keeps only the trial's start and end, which show what crashed a machine, and an unkillable worker."""
    unkillable = isinstance(event, FaultSeen) and event.fault.topic == "unkillable"
    return event if unkillable or isinstance(event, TrialStarted | TrialEnded) else None


class ExperimentRunner:
    """Keeps one `TrialRunner` for each GPU, so that tries with the same set-up reuse their workers."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor.branch()
        self._runners: dict[str | None, tuple[tuple[Setup, int], TrialRunner]] = {}

    async def run(self, gpu: Gpu | None, trial: Trial, fresh: bool = False) -> TrialOutcome:
        """Runs one try. With `fresh`, the workers exit as part of it, so the next try has new ones."""
        runner = await self._runner_for(gpu, trial)
        outcome = await runner.run(trial, then_close=fresh)
        # An unkillable worker is already in the journal as a separate fault.
        outcome.faults = [fault for fault in outcome.faults if fault.topic != "unkillable"]
        return outcome

    async def clear(self) -> None:
        """Kills all workers, and waits for them to release their GPU memory."""
        self._runners.clear()
        await self._supervisor.end_all(MEMORY_RELEASE_SECONDS)

    async def _runner_for(self, gpu: Gpu | None, trial: Trial) -> TrialRunner:
        """Returns the GPU's runner. Replaces it if the set-up or the number of processes has changed."""
        uuid, conditions = gpu.uuid if gpu else None, trial.conditions
        key = conditions.setup, conditions.processes
        if uuid in self._runners and self._runners[uuid][0] != key:
            await self._runners.pop(uuid)[1].close()
        if uuid not in self._runners:
            options = WorkerOptions(
                setup=conditions.setup,
                retry_start=False,
                max_processes=available_bytes() // self._supervisor.worker_bytes,
                keep_extra_workers=True,
            )
            self._runners[uuid] = key, TrialRunner(self._supervisor, gpu, options, _journal_filter)
        return self._runners[uuid][1]
