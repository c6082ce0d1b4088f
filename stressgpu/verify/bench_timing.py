"""Times the checked loop's calls, for `bench`. Each batch is checked afterwards, outside the timed span."""

import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from stressgpu.model.bench import FIRST, Laps, Timing
from stressgpu.model.events import TimingSamples
from stressgpu.verify.checked_loop import CheckedLoop

_WARM_UP_SHARE = 0.25
_MIN_BATCHES = 2
MAX_SAMPLES = 200  # that one pass puts in the journal


def thinned(samples: list[int]) -> tuple[int, ...]:
    """Returns at most `MAX_SAMPLES` samples, evenly spaced by rank, which keeps every percentile."""
    ranked, kept = sorted(samples), min(len(samples), MAX_SAMPLES)
    return tuple(ranked[(2 * number + 1) * len(ranked) // (2 * kept)] for number in range(kept))


class _Timer:
    def __init__(self, timing: Timing) -> None:
        self._timing, self._launches = timing, 1
        self._laps: Laps = defaultdict(list)

    def __call__(self, loop: CheckedLoop, until: float) -> None:
        """Ignores `until` and runs for `timing.seconds`, so a slow set-up does not shorten the timing."""
        timing, plan = self._timing, loop.oracle.plans[0]
        self._launches = min(timing.launches, loop.operands.ring_size)
        self._laps |= {step: laps for step, laps in plan.laps().items() if step.startswith(FIRST)}
        plan.time_by(timing.clock)
        try:
            for _ in self._batches(loop, _WARM_UP_SHARE * timing.seconds, 1):
                pass
            for batch in self._batches(loop, timing.seconds, _MIN_BATCHES):
                for step, laps in batch.items():
                    # The first call of a batch is slow, because the last check's data fills the caches.
                    self._laps[step] += laps[1:] if timing.clock == "device" and laps[1:] else laps
        finally:
            plan.time_by(None)

    def _batches(self, loop: CheckedLoop, seconds: float, least: int) -> Iterator[Laps]:
        until = time.monotonic() + seconds
        while (least := least - 1) >= 0 or time.monotonic() < until:
            loop.submit(self._launches)
            loop.drain()
            yield loop.oracle.plans[0].laps()

    def events(self, loop: CheckedLoop) -> Iterator[TimingSamples]:
        timing, case, gpu = self._timing, loop.case, loop.meter.gpu
        assert gpu is not None
        engine = case.chosen_engine
        computes = timing.clock == "device" and timing.section != "set-up"
        for step, name in timing.names:
            event = TimingSamples(
                gpu=gpu,
                section=timing.section,
                name=name,
                clock=timing.clock,
                work=case.with_engine(None).label,
                engine=engine.index if engine else None,
                # Each of an RNN's three calls does a third of its work.
                flops=case.flops // len(timing.names) if computes else 0,
            )
            if timing.clock == "batch":
                spans = zip(self._laps["began"], self._laps["ended"], strict=True)
                yield replace(event, batches=tuple((*span, self._launches) for span in spans))
            elif self._laps[step]:
                yield replace(event, nanoseconds=thinned(self._laps[step]))


def run_timed(loop: CheckedLoop, timing: Timing) -> None:
    """Makes each of the loop's checks once. Reports the times only if all the checks pass."""
    timer = _Timer(timing)
    loop.run(0, timer)
    for event in timer.events(loop):
        loop.meter.sink.emit(event)
