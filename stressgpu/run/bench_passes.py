"""Runs `bench` on one GPU: several passes over the same trials, each pass in a new process.

The process, the clocks and the temperature differ between passes, as they do between runs. So the spread
between passes shows how much two runs can differ by chance.
"""

import contextlib
import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.model.bench import MIN_PASSES
from stressgpu.model.events import Event, Skipped, TimingSamples
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import BENCH, Trial
from stressgpu.run.combined_call_rate import nanoseconds_per_call
from stressgpu.run.supervisor import MEMORY_RELEASE_SECONDS, Supervisor
from stressgpu.run.trial_outcome import GaveUpError, TrialOutcome
from stressgpu.run.trial_runner import TrialRunner
from stressgpu.run.worker_options import WorkerOptions
from stressgpu.verify.bench_timing import thinned
from stressgpu.workloads import bench

_DEFAULT_SECONDS = 60.0  # a shorter run takes fewer samples in each pass


@dataclass(frozen=True)
class BenchPlan:
    """The user's settings for `bench`."""

    seconds: float
    seed: int
    processes: int


class BenchPasses:
    """Times every trial once in each pass. `max_processes` is how many workers fit in the host's memory."""

    def __init__(self, supervisor: Supervisor, gpu: Gpu, plan: BenchPlan, max_processes: int) -> None:
        self._supervisor, self._gpu, self._plan = supervisor.branch(), gpu, plan
        # These workers are kept for all passes, and are idle between their trials. Starting takes seconds.
        options = WorkerOptions(max_processes=max_processes - 1, keep_extra_workers=True)
        self._multi_process_runner = self._new_runner(options)
        self._saw_fault = False
        self._timing_name = "several processes"  # the name under which the report lists a skip

    async def run(self) -> None:
        with contextlib.suppress(GaveUpError):
            await self._run_passes()
        await self._supervisor.end_all(MEMORY_RELEASE_SECONDS)

    def _new_runner(self, options: WorkerOptions) -> TrialRunner:
        return TrialRunner(self._supervisor, self._gpu, options, self._journal_filter)

    async def _run_passes(self) -> None:
        clock, counts = self._supervisor.clock, self._process_counts()
        multi_process_trials = [trial for count in counts for trial in bench.call_rates(count)]
        if counts:  # start all workers and load cuDNN now, so that every pass has the same idle workers
            for trial in bench.call_rates(counts[-1]):
                self._check(await self._multi_process_runner.run(replace(trial, timing=None)))
        for number in itertools.count(1):
            started, single_process_runner = clock(), self._new_runner(WorkerOptions())
            for trial in bench.one_process():
                await self._time(single_process_runner, trial, number)
            self._check(await single_process_runner.close())
            for trial in multi_process_trials:
                await self._time(self._multi_process_runner, trial, number)
            now = clock()
            time_is_up = now + (now - started) / 2 >= self._plan.seconds
            if time_is_up and (number >= MIN_PASSES or self._saw_fault):
                break
        await self._multi_process_runner.close()

    def _process_counts(self) -> list[int]:
        counts = bench.process_counts(self._plan.processes)
        if counts and self._gpu.exclusive:
            self._record_skip("the GPU's compute mode allows only one process at a time")
            return []
        return counts

    async def _time(self, runner: TrialRunner, trial: Trial, pass_number: int) -> None:
        """Runs one trial. For a call rate, also records the combined rate of all its processes."""
        scale = min(1, self._plan.seconds / _DEFAULT_SECONDS)
        trial = bench.for_pass(trial, self._plan.seed, pass_number, scale)
        assert trial.timing is not None
        (_, name), *more = trial.timing.names
        self._timing_name = f"{name} (and {len(more)} more)" if more else name
        outcome = await runner.run(trial)
        self._check(outcome)
        per_process = [timing for timing in outcome.timings if timing.batches]
        if not per_process:
            return
        all_reported = len(per_process) == trial.conditions.processes
        if all_reported and (samples := nanoseconds_per_call([timing.batches for timing in per_process])):
            self._supervisor.record(replace(per_process[0], batches=(), nanoseconds=thinned(samples)))
        else:
            self._record_skip("in at least one pass, its processes never all ran at the same time")

    def _check(self, outcome: TrialOutcome) -> None:
        self._saw_fault |= bool(outcome.faults)
        outcome.raise_if_gave_up()

    def _record_skip(self, reason: str) -> None:
        self._supervisor.record(
            Skipped(gpu=self._gpu.uuid, workload=BENCH, reason=reason, case=self._timing_name)
        )

    def _journal_filter(self, event: Event) -> Event | None:
        if isinstance(event, TimingSamples) and event.batches:
            return None  # `_time` combines the batches of all processes into one event
        return replace(event, case=self._timing_name) if isinstance(event, Skipped) else event
