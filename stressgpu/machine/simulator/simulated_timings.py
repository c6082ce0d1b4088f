"""Simulated times for a plan's steps. Like real ones, they vary more between passes than within one."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from stressgpu.machine.simulation_spec import Simulation
from stressgpu.machine.simulator.fault_hooks import OTHER_CUDNN, Healthy
from stressgpu.model.bench import Clock, Laps

_MICROSECONDS = {
    "first handle": 5e4,
    "first query": 2e4,
    "first set-up": 5e3,
    "first launch": 1e4,
    "handle": 1e3,
}
_OTHER_COPY_SLOWDOWN = 1.5  # times as slow, so that a comparison has something to find


class SimulatedStopwatch:
    def __init__(self, simulation: Simulation, fault: Healthy, has_first_handle: bool) -> None:
        self.clock: Clock | None = None
        self._simulation, self._case = simulation, simulation.case
        self._is_other_copy = fault.setup.cudnn == OTHER_CUDNN
        # A separate generator, so that timing does not change when a fault occurs.
        self._random = random.Random(self._case.seed)
        self._pass_factor = self._random.lognormvariate(0, 0.01)
        self._laps: Laps = defaultdict(list)
        for step in ["first handle"] * has_first_handle + ["first query", "first set-up", "first launch"]:
            self._record(step)

    @contextmanager
    def timing(self, launches: int) -> Iterator[None]:
        began, clock = time.monotonic_ns(), self.clock
        yield
        if clock == "batch":
            self._laps["began"].append(began)
            self._laps["ended"].append(time.monotonic_ns())
        elif clock is not None:
            rebuild = getattr(self._case, "rebuild", "nothing")
            steps = ["handle"] * (rebuild == "handle") + ["set-up"] * (rebuild != "nothing")
            for step in [*self._simulation.calls_per_batch, *[*steps, *self._simulation.calls] * launches]:
                self._record(step)

    def take(self) -> Laps:
        laps, self._laps = self._laps, defaultdict(list)
        return dict(laps)

    def _record(self, step: str) -> None:
        case, usual = self._case, _MICROSECONDS.get(step, 20.0)
        if self.clock == "device":
            tensor_cores = self._simulation.tensor_cores
            usual += case.flops / (4e4 if tensor_cores else 5e3)
            if self._is_other_copy and tensor_cores and case.has_engines:
                usual *= _OTHER_COPY_SLOWDOWN
        self._laps[step].append(
            round(1000 * usual * self._pass_factor * self._random.lognormvariate(0, 0.003))
        )
