"""Load patterns: how the checked loop spreads its calls over time. A trial's conditions select one."""

import math
import time
from collections.abc import Callable

from stressgpu.model.trials import Conditions, LoadStrategy
from stressgpu.verify.checked_loop import CheckedLoop, LoadPattern, run_steadily

REST_PER_CALL = 2
_ENOUGH_STEPS, _SECONDS_FOR_STEPS = 8, 1.0


def run_lightly(loop: CheckedLoop, until: float) -> None:
    """Makes one call at a time, with a pause after each."""
    while True:
        started = time.monotonic()
        loop.submit(1)
        loop.drain()
        rest = REST_PER_CALL * (time.monotonic() - started)
        loop.meter.expect(rest)
        if time.monotonic() + rest >= until:
            return
        time.sleep(rest)


class Pulse:
    """Switches the load on and off. It starts on multiples of the period, so all GPUs pulse together."""

    def __init__(self, period: float, thorough: bool = False) -> None:
        """If `thorough`, it makes several load steps even where a slow host has used up its time."""
        self._period = period
        self._steps_due = min(_ENOUGH_STEPS, int(_SECONDS_FOR_STEPS / period)) if thorough else 0
        self._launch_seconds: float | None = None

    def __call__(self, loop: CheckedLoop, until: float) -> None:
        period = self._period
        loop.meter.expect(period)
        if self._launch_seconds is None:
            self._launch_seconds = self._burst(loop, min(4, loop.operands.ring_size))
        while True:
            edge = math.ceil(time.monotonic() / period) * period
            time.sleep(max(0.0, edge - time.monotonic()))
            # Queued work cannot be cancelled, so the speed of the last pulse decides how much to queue.
            self._launch_seconds = self._burst(loop, max(1, round(period / 2 / self._launch_seconds)))
            self._steps_due -= 1
            if edge + period >= until and self._steps_due <= 0:
                return

    @staticmethod
    def _burst(loop: CheckedLoop, launches: int) -> float:
        started, ring_size = time.monotonic(), loop.operands.ring_size
        for done in range(0, launches, ring_size):
            loop.submit(min(ring_size, launches - done))
        loop.drain()
        return (time.monotonic() - started) / launches


_LOAD_STRATEGIES: dict[LoadStrategy, Callable[[Conditions], LoadPattern]] = {
    "steady": lambda _: run_steadily,
    "light": lambda _: run_lightly,
    # Triage's pulses are not `together`. Triage makes many tries, so one try may be brief.
    "pulsed": lambda conditions: Pulse(conditions.period or 0.0, thorough=conditions.together),
}


def load_pattern_for(conditions: Conditions) -> LoadPattern:
    return _LOAD_STRATEGIES[conditions.load_strategy](conditions)
