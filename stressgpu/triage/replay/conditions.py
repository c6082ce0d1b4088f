"""What each of `--under`'s conditions does to a try."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from stressgpu.diagnose.evidence import Evidence
from stressgpu.model.machine import Gpu
from stressgpu.model.trials import Conditions, ReproCondition, Trial
from stressgpu.run.gpu_runner import GpuRunner
from stressgpu.triage.replay.launch import Launch
from stressgpu.triage.replay.provoked_faults import OUR_OWN_KERNELS
from stressgpu.triage.replay.size_limits import needed_bytes
from stressgpu.workloads.base import highest_power_dtype
from stressgpu.workloads.gemm import product

_SHARING_PROCESSES = 4
_HEATING_SECONDS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_NEAR_CELSIUS = 2


@dataclass
class Condition:
    """As it stands, `clean`. One of these serves every try on one GPU."""

    gpu: Gpu | None
    trial: Trial
    evidence: Evidence

    def problem(self) -> str | None:
        """Why it cannot be brought about here."""
        return None

    def applied(self, usual: Conditions) -> Conditions:
        return usual

    async def prelude(self, lane: GpuRunner) -> None:
        """Runs in the try's own process, just before the cases."""

    def adapts_to(self, launch: Launch) -> bool:
        """Whether the try is to be made again in another way, and not counted."""
        return False

    def learn(self, failed: bool) -> None: ...

    @property
    def card(self) -> Gpu:
        assert self.gpu is not None
        return self.gpu

    @property
    def free_bytes(self) -> int:
        state = self.evidence.states.get(self.card.uuid)
        return self.card.total_bytes if state is None or state.free_bytes is None else state.free_bytes


class _Shared(Condition):
    def problem(self) -> str | None:
        return "the GPU's compute mode admits one process" if self.card.exclusive else None


class _MemoryHeld(_Shared):
    """Starts with too little for any handle, and then halves the gap between failure and success."""

    _fails: int | None = None
    _works: int | None = None

    def problem(self) -> str | None:
        if self.card.integrated:
            return "the GPU's memory is the host's RAM, and taking it all could freeze the machine"
        return super().problem()

    @property
    def _leave(self) -> int:
        if self._fails is None:
            return (self._works or self.card.process_bytes) // 4
        return math.isqrt(self._fails * (self._works or self.free_bytes))

    def applied(self, usual: Conditions) -> Conditions:
        return replace(usual, leave_free=self._leave)

    def learn(self, failed: bool) -> None:
        if failed:
            self._fails = self._leave
        else:
            self._works = self._leave


class _Contention(_Shared):
    _most = _SHARING_PROCESSES

    @property
    def _processes(self) -> int:
        each = max(needed_bytes(case, self.card) for case in self.trial.cases)
        return min(self._most, self.free_bytes // each)

    def problem(self) -> str | None:
        return super().problem() or ("the GPU has room for one process only" if self._processes < 2 else None)

    def applied(self, usual: Conditions) -> Conditions:
        return replace(usual, processes=self._processes)

    def adapts_to(self, launch: Launch) -> bool:
        """Only cuDNN knows how large a workspace each process will want."""
        crowded = any("memory" in reason for reason in launch.refusals.values())
        if launch.faults or not crowded or self._processes == 2:
            return False
        self._most = self._processes - 1
        return True


class _ColdCache(Condition):
    def applied(self, usual: Conditions) -> Conditions:
        return replace(usual, setup=replace(usual.setup, empty_cache=True))


class _Fork(Condition):
    def applied(self, usual: Conditions) -> Conditions:
        return replace(usual, setup=replace(usual.setup, forked=True))


class _NoKernelImage(Condition):
    """Only cuDNN's kernels are to go missing, so ours are PTX, unless the driver is too old for it."""

    _ours_as_ptx = True

    def applied(self, usual: Conditions) -> Conditions:
        variables = (("CUDA_FORCE_PTX_JIT", "1"), *[("CUPY_COMPILE_WITH_PTX", "1")] * self._ours_as_ptx)
        return replace(usual, setup=replace(usual.setup, variables=variables, empty_cache=True))

    def adapts_to(self, launch: Launch) -> bool:
        if not (self._ours_as_ptx and any(fault.call == OUR_OWN_KERNELS for fault in launch.faults)):
            return False
        self._ours_as_ptx = False
        return True


class _Hot(Condition):
    _level: int | None = None  # the temperature that the first try reached

    @property
    def _celsius(self) -> int:
        reading = self.evidence.timeline.track(self.card.uuid).latest
        return (reading and reading.celsius) or 0

    async def prelude(self, lane: GpuRunner) -> None:
        """Heavy checked work, until the temperature stops rising or is back near where it did."""
        heater = product(highest_power_dtype(self.card), self.trial.cases[0].seed)
        conditions = replace(self.trial.conditions, must_fit=False)
        heating = replace(self.trial, cases=(heater,), conditions=conditions, exact_sizes=False)
        for seconds in _HEATING_SECONDS:
            before = self._celsius
            await lane.run(replace(heating, seconds=seconds))
            is_level = self._celsius <= before and seconds > _HEATING_SECONDS[0]
            if is_level or (self._level and self._celsius >= self._level - _NEAR_CELSIUS):
                break
        self._level = self._level or self._celsius


CONDITIONS: dict[ReproCondition, type[Condition]] = {
    "clean": Condition,
    "contention": _Contention,
    "cold-cache": _ColdCache,
    "hot": _Hot,
    "memory-held": _MemoryHeld,
    "fork": _Fork,
    "no-kernel-image": _NoKernelImage,
}
