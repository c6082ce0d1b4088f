"""Decides whether repeated identical steps leak GPU memory, as opposed to another program using more."""

import itertools
from collections.abc import Iterator

from stressgpu.model.events import Event, FaultSeen, WarningIssued
from stressgpu.model.faults import Fault
from stressgpu.model.machine import MIB

_MIN_GROWTH = 32 * MIB  # the driver's own pools grow by a few MiB from time to time
_MIN_READINGS = 4
_READINGS_FOR_A_LEAK = 7
_PAUSE_STEPS = 4
_STEPS_AFTER_PAUSE = 3


class LeakWatch:
    """Takes a reading of used memory after each step.

    Growth is a leak if it is the same in each third of the steps, stops during a pause, and then resumes.
    The caller waits `pause_seconds` before each step, and continues while `wants_more`.
    """

    def __init__(self) -> None:
        self.readings: list[int] = []
        self._step_seconds = 0.0
        self._paused_at: int | None = None  # the first reading after the pause

    def add(self, reading: int, step_seconds: float) -> None:
        if self._pause_is_due:
            self._paused_at = len(self.readings)
        self.readings.append(reading)
        self._step_seconds = step_seconds

    @property
    def pause_seconds(self) -> float:
        return _PAUSE_STEPS * self._step_seconds if self._pause_is_due else 0.0

    @property
    def wants_more(self) -> bool:
        if self._paused_at is not None:
            return len(self.readings) <= self._paused_at + _STEPS_AFTER_PAUSE
        enough = _READINGS_FOR_A_LEAK if self._growth >= _MIN_GROWTH else _MIN_READINGS
        return len(self.readings) < enough or self._pause_is_due

    def events(self, gpu: str | None, workload: str, steps: str) -> Iterator[Event]:
        if self._growth < _MIN_GROWTH:
            return
        grew = f"GPU memory in use grew by {self._growth // MIB} MiB over {len(self.readings)} {steps}"
        if self._follows_the_steps:
            detail = f"{grew}. It grew evenly, and did not grow during a pause."
            yield FaultSeen(
                fault=Fault(kind="telemetry", topic="leak", gpu=gpu, workload=workload, detail=detail)
            )
        else:
            step = f"Run `stressgpu burn --workloads {workload} --minutes 2` with nothing else on the GPU."
            yield WarningIssued(
                gpu=gpu, message=f"{grew}. Another program may have taken it.", next_step=step
            )

    @property
    def _growth(self) -> int:
        return self.readings[-1] - self.readings[0] if self.readings else 0

    @property
    def _is_steady(self) -> bool:
        if self._growth < _MIN_GROWTH or len(self.readings) < _READINGS_FOR_A_LEAK:
            return False
        last = len(self.readings) - 1
        marks = [self.readings[round(last * third / 3)] for third in range(4)]
        thirds = [after - before for before, after in itertools.pairwise(marks)]
        return max(thirds) <= 3 * min(thirds)

    @property
    def _pause_is_due(self) -> bool:
        return self._paused_at is None and self._is_steady

    @property
    def _follows_the_steps(self) -> bool:
        if self._paused_at is None or self.wants_more:
            return False
        first, before, after = (self.readings[at] for at in (0, self._paused_at - 1, self._paused_at))
        per_step = (before - first) / (self._paused_at - 1)
        stopped = 0 <= after - before < per_step * (_PAUSE_STEPS + 2) / 2
        resumed = self.readings[-1] - after >= per_step * (len(self.readings) - 1 - self._paused_at) / 2
        return stopped and resumed
