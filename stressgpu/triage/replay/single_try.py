"""Runs one try of `repro`: a new process runs the cases in order, as the user's program would."""

from collections.abc import Iterable

from msgspec.structs import replace

from stressgpu.model.events import Event, FaultSeen, Skipped, WarningIssued, WorkIncomplete
from stressgpu.model.faults import Fault
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import ReproCondition, Trial
from stressgpu.run.supervisor import MEMORY_RELEASE_SECONDS, Supervisor
from stressgpu.run.trial_outcome import TrialOutcome
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.run.worker_options import WorkerOptions
from stressgpu.triage.replay.provoked_faults import PROVOKING_CONDITIONS, invalidates_try, is_provoked


async def run_try(
    supervisor: Supervisor,
    gpu: Gpu | None,
    trial: Trial,
    condition: ReproCondition,
    max_processes: int,
    warm_up_trials: Iterable[Trial],
    kill: bool,
) -> TrialOutcome:
    """Runs the warm-up trials and then `trial`. Faults that the condition causes are marked as provoked.

    With `kill`, a process that had no fault is killed during further work, and is not asked to exit.
    """

    def marked(fault: Fault) -> Fault:
        return replace(fault, provoked=is_provoked(fault, condition, gpu))

    def journal_filter(event: Event) -> Event | None:
        if isinstance(event, FaultSeen):
            fault = marked(event.fault)
            return None if invalidates_try(fault, condition) else FaultSeen(fault=fault)
        if condition in PROVOKING_CONDITIONS and isinstance(event, Skipped | WarningIssued | WorkIncomplete):
            return None  # the purpose of such a condition is to prevent the work
        return event

    branch, outcome = supervisor.branch(), TrialOutcome()
    options = WorkerOptions(setup=trial.conditions.setup, retry_start=False, max_processes=max_processes)
    runner = TrialRunner(branch, gpu, options, journal_filter)
    for warm_up in warm_up_trials:
        outcome.extend(await runner.run(warm_up))
        if outcome.gave_up:
            break
    outcome.calls = outcome.checked_calls = 0  # the warm-up's calls must not make the try count as a pass
    if not (outcome.faults or outcome.gave_up):
        outcome.extend(await runner.run(trial))
    if not outcome.gave_up:
        outcome.extend(
            await (runner.kill_during_work(trial) if kill and not outcome.faults else runner.close())
        )
    await branch.end_all(MEMORY_RELEASE_SECONDS)
    outcome.faults = [marked(fault) for fault in outcome.faults]
    return outcome
