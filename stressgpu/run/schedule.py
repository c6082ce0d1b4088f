"""A burn's timetable: rounds in which every workload has a turn, on all GPUs at once."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.machine.host_memory import available_bytes
from stressgpu.model.events import Skipped, WorkIncomplete
from stressgpu.model.machine import Gpu
from stressgpu.model.seeds import derive
from stressgpu.model.trials import Trial, Workarounds
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.run.supervisor import HANDOVER_SECONDS, Supervisor
from stressgpu.run.worker_slot import GaveUpError, WorkerOptions
from stressgpu.workloads.base import DoesNotApplyError, Workload, WorkloadSettings

# Each round pays for its set-up again. A default burn needs seven, to rotate through every layer and peer.
_ROUND_SECONDS = 1800 / 7
_LEAST_SCALE = 0.5
_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.25
_LONGEST_WAIT_FOR_OTHERS = 20.0

Position = tuple[float, ...]  # round, workload, trial


@dataclass(frozen=True)
class BurnPlan:
    gpu_workloads: Sequence[Workload]
    host_workloads: Sequence[Workload]
    seconds: float
    seed: int
    processes: int
    memory_share: float
    named: frozenset[str] = frozenset()


class Schedule:
    """The first round always runs to its end, so that a run of any length covers every workload."""

    def __init__(self, supervisor: Supervisor, plan: BurnPlan, gpus: Sequence[Gpu]) -> None:
        self._supervisor, self._plan, self._gpus = supervisor.branch(), plan, gpus
        self._rounds = max(1, round(plan.seconds / _ROUND_SECONDS))
        # Half a worker's allowance is for the processes that watch the telemetry and test the host.
        each = supervisor.worker_bytes
        available = available_bytes() - each // 2
        processes = max(1, min(plan.processes, available // each // max(1, len(gpus))))
        # An integrated GPU's own tests take most of the RAM.
        spare = 0 if any(gpu.integrated for gpu in gpus) else available - processes * len(gpus) * each
        self._ram_bytes = max(available // 16, spare // 2)
        self._processes, self.finished = processes, False
        self._first_round, self._started, self._seconds_before = 0, 0.0, 0.0
        self._idle_seconds: dict[str | None, float] = defaultdict(float)

    async def run(
        self,
        workarounds: Callable[[], Workarounds] = Workarounds,
        pause: Callable[[], bool] = lambda: False,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Goes on until it has finished, `pause` holds at the end of a round, or `stop` holds at any time.

        Another call takes it up again, from the start of the round that was stopped.
        """
        supervisor, self._workarounds, self._pause = self._supervisor, workarounds(), pause
        self._terms = WorkerOptions(
            self._workarounds.setup, excluded_cases=lambda name: workarounds().excluded_cases.get(name, ())
        )
        self._lanes = [GpuRunner(supervisor, gpu, self._processes, self._terms) for gpu in self._gpus]
        self._positions: dict[str | None, Position] = {gpu.uuid: () for gpu in self._gpus}
        self._given_up: set[str | None] = set()
        self._pauses: dict[int, bool] = {}  # by the round that would follow
        self._unfinished: dict[str | None, int] = {}  # the round that each lane is in, or has paused before
        self._started = supervisor.clock() - self._seconds_before
        async with asyncio.TaskGroup() as group:
            lanes = group.create_task(self._run_lanes())
            while not (lanes.done() or (stop() and lanes.cancel())):
                await asyncio.wait([lanes], timeout=_POLL_SECONDS)
        self._seconds_before = self._elapsed()
        self._first_round = min(self._unfinished.values(), default=self._first_round)
        self.finished = not (self._unfinished or lanes.cancelled())
        await supervisor.end_all(HANDOVER_SECONDS)

    async def _run_lanes(self) -> None:
        plan, supervisor = self._plan, self._supervisor
        async with asyncio.TaskGroup() as group:
            gpus = [group.create_task(self._run_lane(lane, plan.gpu_workloads)) for lane in self._lanes]
            if not plan.host_workloads:
                return
            host = group.create_task(
                self._run_lane(GpuRunner(supervisor, None, terms=self._terms), plan.host_workloads)
            )
            if gpus:
                await asyncio.wait(gpus)
                if not any(supervisor.checked_calls[lane.uuid] for lane in self._lanes) and host.cancel():
                    self._unfinished.clear()
                    step = "To test the CPU and RAM alone, use `--workloads host`."
                    message = "No GPU could do any work, so the run was stopped."
                    supervisor.record(WorkIncomplete(gpu=None, message=message, next_step=step))

    def _elapsed(self) -> float:
        return self._supervisor.clock() - self._started

    async def _run_lane(self, lane: GpuRunner, workloads: Sequence[Workload]) -> None:
        try:
            for number in range(self._first_round, self._rounds):
                self._unfinished[lane.uuid] = number
                # The first lane to get here decides for all, so that they pause together.
                if number > self._first_round and self._pauses.setdefault(number, self._pause()):
                    self._reach(lane, (math.inf,))
                    await lane.close()
                    return
                self._idle_seconds[lane.uuid] += await self._run_round(
                    lane, number, list(self._trials(lane, workloads, number))
                )
                if not self._supervisor.checked_calls[lane.uuid]:
                    break
            await lane.close()
        except GaveUpError:
            self._given_up.add(lane.uuid)
        self._unfinished.pop(lane.uuid, None)
        if (idle_seconds := self._idle_seconds[lane.uuid]) > self._plan.seconds / 2:
            message = f"No work could be done for {idle_seconds:.0f} s, which is most of the run."
            step = "The skipped cases in the report say why. Deal with that, and run again."
            self._supervisor.record(WorkIncomplete(gpu=lane.uuid, message=message, next_step=step))
        self._reach(lane, (math.inf,))

    async def _run_round(self, lane: GpuRunner, number: int, trials: list[tuple[Position, Trial]]) -> float:
        """Starts again if it ends far too early, as when memory is short. Gives the seconds spent idle."""
        length, checked = self._plan.seconds / self._rounds, self._supervisor.checked_calls
        until, idle_seconds = length * (number + 1), 0.0
        while True:
            before, started = checked[lane.uuid], self._elapsed()
            await self._run_trials(lane, trials, until, may_stop=number > 0)
            again = checked[lane.uuid] and until - self._elapsed() > max(_RETRY_SECONDS, length / 10)
            if checked[lane.uuid] == before:
                await asyncio.sleep(_RETRY_SECONDS if again else 0)
                idle_seconds += self._elapsed() - started if before else 0.0
            if not again:
                return idle_seconds

    async def _run_trials(
        self, lane: GpuRunner, trials: list[tuple[Position, Trial]], until: float, may_stop: bool
    ) -> None:
        whole = sum(trial.seconds for _, trial in trials)
        least_scale = _LEAST_SCALE * (min(1.0, (until - self._elapsed()) / whole) if whole else 0.0)
        for index, (position, trial) in enumerate(trials):
            if may_stop and self._elapsed() >= self._plan.seconds:
                return
            self._reach(lane, position)
            if trial.conditions.together:
                await self._wait_for_others(position)
            if (peer := trial.conditions.peer) is not None and peer in self._given_up:
                reason = f"its peer, {peer}, has stopped working"
                self._supervisor.record(Skipped(gpu=lane.uuid, workload=trial.workload, reason=reason))
                continue
            # What one trial overran is shared among those that follow.
            planned = sum(later.seconds for _, later in trials[index:])
            scale = max(0.0, least_scale, (until - self._elapsed()) / planned) if planned else 0.0
            await lane.run(replace(trial, seconds=trial.seconds * scale))

    def _trials(
        self, lane: GpuRunner, workloads: Sequence[Workload], number: int
    ) -> Iterator[tuple[Position, Trial]]:
        plan, weights = self._plan, sum(workload.weight for workload in workloads)
        settings = [
            WorkloadSettings(
                gpu_or_host=lane.gpu,
                seconds=plan.seconds / self._rounds * workload.weight / weights,
                seed=derive(plan.seed, workload.name, number),
                round=number,
                named=workload.name in plan.named,
                processes=plan.processes,
                memory_share=plan.memory_share,
                ram_bytes=self._ram_bytes,
            )
            for workload in workloads
        ]
        for workload, setting in zip(workloads, settings, strict=True):
            yield from (((number,), trial) for trial in workload.opening(setting))
        for order, (workload, setting) in enumerate(zip(workloads, settings, strict=True)):
            try:
                trials = list(workload.trials(setting))
            except DoesNotApplyError as error:
                skipped = Skipped(gpu=lane.uuid, workload=workload.name, reason=str(error), applies=False)
                self._supervisor.record(skipped)
                continue
            cause = self._workarounds.without_cudnn.get(lane.uuid) or self._workarounds.without_cudnn.get(
                None
            )
            if cause and any(case.library == "cudnn" for trial in trials for case in trial.cases):
                reason = f"cuDNN is unusable here: {cause}"
                self._supervisor.record(Skipped(gpu=lane.uuid, workload=workload.name, reason=reason))
            else:
                yield from (((number, order, step), trial) for step, trial in enumerate(trials))

    def _reach(self, lane: GpuRunner, position: Position) -> None:
        if lane.gpu is not None:
            self._positions[lane.uuid] = position

    async def _wait_for_others(self, position: Position) -> None:
        """A GPU that is hung holds the others up only for a while."""
        clock = self._supervisor.clock
        until = clock() + _LONGEST_WAIT_FOR_OTHERS
        while min(self._positions.values()) < position and clock() < until:
            await asyncio.sleep(0.005)
