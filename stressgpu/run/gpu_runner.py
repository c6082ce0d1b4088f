"""Runs trials on one GPU, or on the host, with as many processes as their conditions ask for."""

import asyncio
import contextlib

from msgspec.structs import replace

from stressgpu.model.events import Skipped, TrialEnded, TrialStarted, WarningIssued
from stressgpu.model.machine import Gpu
from stressgpu.model.seeds import derive
from stressgpu.model.trials import BENCH, Trial
from stressgpu.run.supervisor import Supervisor
from stressgpu.run.worker_messages import Done, Hold
from stressgpu.run.worker_slot import GaveUpError, WorkerOptions, WorkerSlot, what_happened
from stressgpu.verify.memory_leaks import LeakWatch

_SECONDS_BEFORE_KILL = 60.0  # never reached
# However long the processes took to start, they then share the GPU for this much of the trial's time.
_LEAST_OVERLAP = 0.5
_USUAL = WorkerOptions()


def _reseeded(trial: Trial, number: int) -> Trial:
    return replace(trial, cases=tuple(replace(case, seed=derive(case.seed, number)) for case in trial.cases))


class GpuRunner:
    def __init__(
        self, supervisor: Supervisor, gpu: Gpu | None, most_processes: int = 1, terms: WorkerOptions = _USUAL
    ) -> None:
        """`most_processes` is how many workers the host's memory has room for."""
        self._supervisor, self.gpu, self._most_processes = supervisor, gpu, most_processes
        self.uuid = gpu.uuid if gpu else None
        self._terms, self._resident = terms, WorkerSlot(supervisor, gpu, terms)
        self._guests: list[WorkerSlot] = []

    async def run(self, trial: Trial, keep_extra_workers: bool = False) -> None:
        """Runs one trial. With `keep_extra_workers`, the processes that shared the GPU stay for the next."""
        record, clock = self._supervisor.record, self._supervisor.clock
        conditions = replace(trial.conditions, setup=self._terms.setup)
        record(
            TrialStarted(gpu=self.uuid, workload=trial.workload, seconds=trial.seconds, conditions=conditions)
        )
        started = clock()
        try:
            if conditions.leave_free is not None:
                await self._beside_a_holder(trial, conditions.leave_free)
            elif conditions.relaunch:
                await self._relaunch(trial)
            elif conditions.processes > 1:
                await self._contend(trial, keep_extra_workers)
            elif conditions.peer is not None:
                await self._with_peer(trial)
            else:
                await self._resident.run(trial)
        except GaveUpError:
            record(TrialEnded(gpu=self.uuid, workload=trial.workload, seconds=clock() - started))
            raise
        record(TrialEnded(gpu=self.uuid, workload=trial.workload, seconds=clock() - started))

    async def close(self) -> None:
        while self._guests:
            await self._guests.pop().close()
        await self._resident.close()

    async def kill_during_work(self, trial: Trial) -> None:
        await self._resident.kill_during_work(replace(trial, seconds=_SECONDS_BEFORE_KILL))

    async def _beside_a_holder(self, trial: Trial, leave: int) -> None:
        assert self.gpu is not None
        holder = self._supervisor.start([self.gpu.uuid])
        try:
            if isinstance(outcome := await holder.ask(Hold(self.gpu, leave)), Done):
                await self._resident.run(trial)
            else:
                reason = f"the process that was to hold the memory {what_happened(outcome)}"
                self._supervisor.record(Skipped(gpu=self.uuid, workload=trial.workload, reason=reason))
        finally:
            holder.kill()
            await holder.ended()

    async def _with_peer(self, trial: Trial) -> None:
        """In a worker of its own, so that no context stays behind on the peer."""
        seat = WorkerSlot(self._supervisor, self.gpu, self._terms, trial.conditions.peer)
        with contextlib.suppress(GaveUpError):  # the peer may be to blame, so this GPU carries on
            await seat.run(trial)
            await seat.close()

    async def _relaunch(self, trial: Trial) -> None:
        """Each process starts by reading the free memory, which shows whether the last one's came back."""
        assert self.gpu is not None
        seat, clock, watch = self._resident, self._supervisor.clock, LeakWatch()
        until, step_seconds = clock() + trial.seconds, 0.0
        await seat.close()
        while watch.wants_more or clock() + step_seconds / 2 < until:
            await asyncio.sleep(watch.pause_seconds)
            started, number = clock(), len(watch.readings)
            await seat.open(trial)
            used = self.gpu.total_bytes - seat.free_bytes
            step = replace(_reseeded(trial, number), seconds=0.0)
            await seat.run(step)
            if number % 2:
                await self.kill_during_work(step)
            else:
                await seat.close()
            step_seconds = clock() - started
            watch.add(used, step_seconds)
        for event in watch.events(self.uuid, trial.workload, "processes that had all ended"):
            self._supervisor.record(event)

    async def _contend(self, trial: Trial, keep_extra_workers: bool) -> None:
        gpu, clock = self.gpu, self._supervisor.clock
        assert gpu is not None
        until = clock() + trial.seconds
        await self._resident.open(trial)
        # The resident's context is counted again, to cover the libraries that it has yet to load.
        spare = self._resident.free_bytes - gpu.reserved_bytes + len(self._guests) * gpu.process_bytes
        count = min(trial.conditions.processes, self._most_processes, spare // (gpu.process_bytes * 5 // 4))
        if count < trial.conditions.processes:
            self._say_fewer(trial, max(1, count))
        if count < 2:
            return
        guests = self._guests + [WorkerSlot(self._supervisor, gpu, self._terms) for _ in range(count)]
        seats = [self._resident, *guests[: max(count - 1, len(self._guests))]]
        self._guests = seats[1:] if keep_extra_workers else []
        if keep_extra_workers:  # any more, from a larger trial, wait for the next
            del seats[trial.conditions.processes :]
        try:
            async with asyncio.TaskGroup() as group:
                for seat in seats[1:]:
                    group.create_task(seat.open(trial))
            seconds = max(until - clock(), _LEAST_OVERLAP * trial.seconds)
            async with asyncio.TaskGroup() as group:
                for number, seat in enumerate(seats):
                    cases, first = _reseeded(trial, number).cases, number % len(trial.cases)
                    own = replace(trial, cases=cases[first:] + cases[:first], seconds=seconds)
                    group.create_task(self._contender(seat, own, spare // count - gpu.process_bytes))
        except* GaveUpError:
            raise GaveUpError from None

    async def _contender(self, seat: WorkerSlot, trial: Trial, room: int) -> None:
        await seat.run(trial, room)
        if seat is not self._resident and seat not in self._guests:
            await seat.close()

    def _say_fewer(self, trial: Trial, count: int) -> None:
        short, wanted = "host" if count >= self._most_processes else "GPU", trial.conditions.processes
        message = f"`{trial.workload}` had {short} memory for {count} of its {wanted} processes."
        less = f"--procs {count}" if trial.workload == BENCH else f"--skip {trial.workload}"
        step = f"Free some {short} memory, or run with `{less}`."
        if count < 2:
            reason = f"too little {short} memory is free for a second process"
            self._supervisor.record(Skipped(gpu=self.uuid, workload=trial.workload, reason=reason))
        self._supervisor.record(WarningIssued(gpu=self.uuid, message=message, next_step=step))
