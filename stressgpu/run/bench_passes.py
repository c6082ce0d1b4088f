"""`bench` on one GPU: pass after pass over the same trials, each pass in a fresh process.

What differs from pass to pass (the process, the clocks, the temperature) is what differs from run to run.
"""

import contextlib
import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.model.bench import LEAST_PASSES
from stressgpu.model.events import Event, FaultSeen, Skipped, TimingSamples
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import BENCH, Trial
from stressgpu.run.call_rates import nanoseconds_per_call
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.run.supervisor import HANDOVER_SECONDS, Supervisor
from stressgpu.run.worker_slot import GaveUpError
from stressgpu.verify.timing import thinned
from stressgpu.workloads import bench

USUAL_SECONDS = 60.0


@dataclass(frozen=True)
class BenchPlan:
    seconds: float
    seed: int
    processes: int


class BenchPasses:
    def __init__(self, supervisor: Supervisor, gpu: Gpu, plan: BenchPlan, most_processes: int) -> None:
        """`most_processes` is how many workers the host's memory has room for."""
        self._record, self._supervisor = supervisor.record, supervisor.branch(self._observe)
        self._gpu, self._plan = gpu, plan
        # These stay from pass to pass, idle between their turns, since starting them takes seconds.
        self._crew = GpuRunner(self._supervisor, gpu, most_processes - 1)
        self._shares: list[TimingSamples] = []
        self._faulty = False
        self._name = "several processes"  # what a skip is listed as

    async def run(self) -> None:
        with contextlib.suppress(GaveUpError):
            await self._until_time_is_up()
        await self._supervisor.end_all(HANDOVER_SECONDS)

    async def _until_time_is_up(self) -> None:
        clock, counts = self._supervisor.clock, self._counts()
        shared = [trial for count in counts for trial in bench.call_rates(count)]
        if counts:  # so that every pass has the same idle neighbours, and they have loaded cuDNN
            for trial in bench.call_rates(counts[-1]):
                await self._crew.run(replace(trial, timing=None), keep_extra_workers=True)
        for number in itertools.count(1):
            started, alone = clock(), GpuRunner(self._supervisor, self._gpu)
            for trial in bench.one_process():
                await self._time(alone, trial, number)
            await alone.close()
            for trial in shared:
                await self._time(self._crew, trial, number)
            now = clock()
            if now + (now - started) / 2 >= self._plan.seconds and (number >= LEAST_PASSES or self._faulty):
                break
        await self._crew.close()

    def _counts(self) -> list[int]:
        counts = bench.process_counts(self._plan.processes)
        if counts and self._gpu.exclusive:
            reason = "the GPU's compute mode allows one process at a time"
            self._observe(Skipped(gpu=self._gpu.uuid, workload=BENCH, reason=reason))
            return []
        return counts

    async def _time(self, lane: GpuRunner, trial: Trial, number: int) -> None:
        trial = bench.for_pass(trial, self._plan.seed, number, min(1, self._plan.seconds / USUAL_SECONDS))
        assert trial.timing is not None
        (_, name), *more = trial.timing.names
        self._name = f"{name} (and {len(more)} more)" if more else name
        await lane.run(trial, keep_extra_workers=True)
        shares, self._shares = self._shares, []
        if not shares:
            return
        all_there = len(shares) == trial.conditions.processes
        if all_there and (samples := nanoseconds_per_call([share.batches for share in shares])):
            self._record(replace(shares[0], batches=(), nanoseconds=thinned(samples)))
        else:
            reason = "in some pass, its processes were never all at work together"
            self._observe(Skipped(gpu=self._gpu.uuid, workload=BENCH, reason=reason))

    def _observe(self, event: Event) -> None:
        self._faulty |= isinstance(event, FaultSeen)
        if isinstance(event, TimingSamples) and event.batches:
            self._shares.append(event)
        elif isinstance(event, Skipped):
            self._record(replace(event, case=self._name))
        else:
            self._record(event)
