"""A place for one worker. Whatever becomes of the worker is recorded, and another takes its place."""

import asyncio
import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.model.cases import Case
from stressgpu.model.errors import WorkerBugError
from stressgpu.model.events import FaultSeen, WarningIssued, WorkIncomplete
from stressgpu.model.faults import Fault, FaultKind
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import Conditions, Setup, Trial
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.worker_messages import Done, Leave, Unavailable, Work
from stressgpu.run.worker_process import Died, Outcome, Stalled, WorkerProcess

# A process raises these itself. Any other signal was sent to it.
_OWN_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP}
_MOST_TRIES = 3
# Another program may be holding the memory for only a moment.
_PAUSES_BEFORE_STARTS = (0, 1, 3)


class GaveUpError(Exception):
    """No more work can be done on this GPU. The journal already says why."""


def came_from_outside(outcome: Outcome) -> bool:
    if isinstance(outcome, Died):
        return outcome.status < 0 and -outcome.status not in _OWN_SIGNALS
    return isinstance(outcome, Stalled) and outcome.stopped


def signal_name(outcome: Outcome) -> str | None:
    if not isinstance(outcome, Died) or outcome.status >= 0:
        return None
    return next(
        (known.name for known in signal.Signals if known == -outcome.status), f"signal {-outcome.status}"
    )


def what_happened(outcome: Outcome) -> str:
    if isinstance(outcome, Stalled):
        return (
            "was stopped by a signal" if outcome.stopped else f"made no progress for {outcome.seconds:.0f} s"
        )
    if isinstance(outcome, Died):
        how = (
            f"died of {signal_name(outcome)}"
            if outcome.status < 0
            else f"exited with status {outcome.status}"
        )
        return f"{how}, saying {outcome.output!r}" if outcome.output else how
    return f"could not start: {outcome.reason}" if isinstance(outcome, Unavailable) else "gave no answer"


def lost_process(subject: str, outcome: Outcome) -> Fault:
    kind: FaultKind = "hang" if isinstance(outcome, Stalled) else "crash"
    return Fault(kind=kind, detail=f"{subject} {what_happened(outcome)}.", signal=signal_name(outcome))


@dataclass(frozen=True)
class WorkerOptions:
    """What holds for every worker of a lane."""

    setup: Setup = Setup()  # noqa: RUF009 (frozen)
    patient: bool = True  # a worker that cannot start is tried again
    excluded_cases: Callable[[str], Iterable[Case]] = lambda _: ()  # by workload


class WorkerSlot:
    def __init__(
        self, supervisor: Supervisor, gpu: Gpu | None, terms: WorkerOptions, peer: str | None = None
    ) -> None:
        self._supervisor, self._gpu, self._uuid = supervisor, gpu, gpu.uuid if gpu else None
        self._terms = terms
        self._visible = [uuid for uuid in (self._uuid, peer) if uuid]
        self._worker: WorkerProcess | None = None
        self._last_trial: Trial | None = None
        self._retention: Trial | None = None  # what a new worker must write again, for the sweep to read back
        self.free_bytes = 0  # of GPU memory, when its worker last finished something

    async def open(self, coming: Trial) -> None:
        """Makes sure of a worker that has its GPU open, and reads the free memory."""
        how = coming.conditions
        conditions = Conditions(
            must_fit=how.must_fit, as_a_program=how.as_a_program, leave_free=how.leave_free
        )
        trial = Trial(workload=coming.workload, cases=(), conditions=conditions)
        for pause in _PAUSES_BEFORE_STARTS:
            await asyncio.sleep(pause)
            outcome, _ = await self._ask(trial)
            if isinstance(outcome, Done) and not outcome.context_lost:
                return
            if not (self._terms.patient or came_from_outside(outcome)):
                raise GaveUpError
        self._fall_short("Worker after worker could not start, so the remaining work was not done.")
        raise GaveUpError

    async def run(self, trial: Trial, room: int | None = None) -> None:
        """After a fault, a new worker goes on from the next case. After interference, from the same one."""
        clock = self._supervisor.clock
        until, interruptions, how = clock() + trial.seconds, 0, trial.conditions
        while trial.cases:
            if self._worker is None:
                await self.open(trial)
                if self._retention is not None:
                    await self._ask(self._retention)
            outcome, ended = await self._ask(replace(trial, seconds=max(0.0, until - clock())), room)
            if (case := trial.cases[0]).component == "memory":
                self._retention = trial if case.leaves_data else None
            if isinstance(outcome, Done) and not outcome.context_lost:
                return
            if came_from_outside(outcome):
                if (interruptions := interruptions + 1) == _MOST_TRIES:
                    self._fall_short(
                        f"`{trial.workload}` was cut short: its workers kept being killed or stopped."
                    )
                    return
            elif how.as_a_program or how.threads > 1 or (trial.open_ended and clock() >= until):
                return
            else:
                ended = max(1, ended) if isinstance(outcome, Done) else ended + 1
            trial = replace(trial, cases=trial.cases[ended:])

    async def close(self) -> None:
        """Has the worker exit cleanly. Failing to is a fault too."""
        if self._worker is None or self._last_trial is None:
            return
        outcome = await self._worker.ask(Leave())
        if isinstance(outcome, Done):
            outcome = await self._worker.ended()
        if not (isinstance(outcome, Died) and outcome.status == 0):
            leaving = replace(self._last_trial, conditions=Conditions(setup=self._terms.setup))
            self._record_loss(self._worker, leaving, outcome)
        await self._dismiss()

    async def kill_during_work(self, trial: Trial, room: int | None = None) -> None:
        """Kills the worker with calls in flight, as a user or a scheduler would."""
        worker = self._worker
        if worker is None:
            return
        worker.in_loop = False
        asking = asyncio.ensure_future(self._ask(trial, room))
        try:
            while not (asking.done() or worker.in_loop):
                await asyncio.sleep(0.01)
            await asyncio.wait([asking], timeout=0.05)
            if asking.done() or self._worker is None:
                await asking
        finally:
            asking.cancel()
        await self._dismiss()

    async def _ask(self, trial: Trial, room: int | None = None) -> tuple[Outcome, int]:
        try:
            worker = self._worker = self._worker or self._supervisor.start(self._visible, self._terms.setup)
        except OSError as error:
            self._fall_short(f"The system would not start another worker: {error.strerror}.")
            raise GaveUpError from None
        self._last_trial = trial = replace(
            trial, conditions=replace(trial.conditions, setup=self._terms.setup)
        )
        outcome = await worker.ask(
            Work(self._gpu, trial, room, tuple(self._terms.excluded_cases(trial.workload)))
        )
        if isinstance(outcome, Done) and not outcome.context_lost:
            self.free_bytes = outcome.free_bytes or 0
        else:
            self._record_loss(worker, trial, outcome)
            await self._dismiss()
        return outcome, worker.cases_ended

    async def _dismiss(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.kill()
            if isinstance(await worker.ended(), Stalled):
                detail = "A worker could not be killed: it is stuck in the driver."
                fault = Fault(kind="hang", topic="unkillable", gpu=self._uuid, detail=detail)
                self._supervisor.record(FaultSeen(fault=fault))
                raise GaveUpError

    def _record_loss(self, worker: WorkerProcess, trial: Trial, outcome: Outcome) -> None:
        if isinstance(outcome, Done):
            return
        sentence = f"A worker {what_happened(outcome)}."
        if isinstance(outcome, Unavailable):
            self._fall_short(sentence)
        elif came_from_outside(outcome):
            sent = signal_name(outcome) or "a stop signal"
            message = f"A worker got {sent}, which stressgpu did not send. Its work was done again."
            step = "Look for the out-of-memory killer in `dmesg`, or for a limit in the scheduler's log."
            self._supervisor.record(WarningIssued(gpu=self._uuid, message=message, next_step=step))
        elif isinstance(outcome, Died) and outcome.status > 0 and not worker.has_spoken:
            raise WorkerBugError(sentence)
        else:
            fault = replace(
                lost_process("A worker", outcome),
                gpu=self._uuid,
                workload=trial.workload,
                case=worker.case,
                provoked=trial.conditions.plant is not None,
                conditions=trial.conditions,
            )
            self._supervisor.record(FaultSeen(fault=fault))

    def _fall_short(self, message: str) -> None:
        step = "Deal with the cause given here or in the warnings, and run again."
        self._supervisor.record(WorkIncomplete(gpu=self._uuid, message=message, next_step=step))
