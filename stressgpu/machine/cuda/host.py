"""The real CPU and RAM."""

import contextlib
import os
from collections.abc import Callable, Sequence

from stressgpu.machine.errors import UnsupportedError
from stressgpu.machine.host_memory import available_bytes
from stressgpu.reference.bit_patterns import Array


class RealHost:
    def __init__(self) -> None:
        # A low priority, so that the host test does not slow the GPU workers.
        os.nice(10)

    def cores(self) -> Sequence[int]:
        return sorted(os.sched_getaffinity(0))

    def spare_bytes(self) -> int:
        return available_bytes() // 2

    def compute(self, core: int, work: Callable[[], Array]) -> Array:
        allowed = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, {core})
        except OSError:
            raise UnsupportedError(f"core {core} is no longer available to this process") from None
        try:
            return work()
        finally:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, allowed)

    def store(self, target: Array, values: Array) -> None:
        target[:] = values
