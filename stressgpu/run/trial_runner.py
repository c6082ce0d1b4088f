"""Runs trials on one GPU, or on the host, and returns the outcome of each."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from stressgpu.model.events import Event, TrialEnded, TrialStarted
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import Trial
from stressgpu.run.gpu_worker_slots import WorkerPool
from stressgpu.run.process_strategies import PROCESS_STRATEGIES
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.trial_outcome import GaveUpError, TrialOutcome
from stressgpu.run.worker_options import WorkerOptions

# Returns the event to write to the journal, which may be a changed one, or None to write nothing.
JournalFilter = Callable[[Event], Event | None]

_DEFAULT_OPTIONS = WorkerOptions()


class TrialRunner:
    """The one way to run a trial. Its workers keep running between trials, until `close`.

    `gpu` is None for the host. The outcome is collected from every event, whatever `journal_filter` returns.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        gpu: Gpu | None,
        options: WorkerOptions = _DEFAULT_OPTIONS,
        journal_filter: JournalFilter = lambda event: event,
    ) -> None:
        self.gpu, self.uuid = gpu, gpu.uuid if gpu else None
        self._record, self._journal_filter, self._clock = supervisor.record, journal_filter, supervisor.clock
        self._pool = WorkerPool(supervisor.branch(self._on_event), gpu, options)
        self._outcome = TrialOutcome()

    async def run(self, trial: Trial, *, then_close: bool = False) -> TrialOutcome:
        """Runs one trial. With `then_close`, the workers then exit, and a failure to exit counts too."""
        strategy = PROCESS_STRATEGIES[trial.conditions.process_strategy]
        conditions = replace(trial.conditions, setup=self._pool.options.setup)
        self._on_event(
            TrialStarted(gpu=self.uuid, workload=trial.workload, seconds=trial.seconds, conditions=conditions)
        )
        started = self._clock()
        outcome = await self._collect_outcome(strategy(self._pool, trial))
        self._on_event(TrialEnded(gpu=self.uuid, workload=trial.workload, seconds=self._clock() - started))
        if then_close and not outcome.gave_up:
            outcome.extend(await self.close())
        return outcome

    async def close(self) -> TrialOutcome:
        """Asks the workers to exit. A worker that does not exit cleanly is a fault."""
        return await self._collect_outcome(self._pool.close())

    async def kill_during_work(self, trial: Trial) -> TrialOutcome:
        """Starts the trial again in the running worker, and kills that worker while its calls run."""
        return await self._collect_outcome(self._pool.kill_during_work(trial))

    async def _collect_outcome(self, work: Awaitable[None]) -> TrialOutcome:
        outcome = self._outcome = TrialOutcome()
        try:
            await work
        except GaveUpError:
            outcome.gave_up = True
        return outcome

    def _on_event(self, event: Event) -> None:
        self._outcome.collect(event)
        if (to_record := self._journal_filter(event)) is not None:
            self._record(to_record)
