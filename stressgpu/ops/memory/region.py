"""A large region of GPU memory that a pattern test writes and reads back."""

import math
from collections import deque

from stressgpu.machine.buffers import ALIGNMENT, Buffer, Pending
from stressgpu.machine.errors import OutOfMemoryError
from stressgpu.machine.protocols import Device
from stressgpu.model.faults import Check
from stressgpu.model.machine import MIB
from stressgpu.model.tensors import WordPattern
from stressgpu.verify.gpu_limits import usable_bytes
from stressgpu.verify.mismatches import in_words
from stressgpu.verify.work_meter import WorkMeter

KERNELS_IN_FLIGHT = 4


def long_lived_region(device: Device, share: float) -> "Region":
    """Allocates at most half of the usable memory, because other work runs while the region exists."""
    return Region(device, int(min(share, 0.5) * usable_bytes(device)))


class Region:
    """Allocates as much of `size` as is available, in pieces small enough to keep each kernel short."""

    def __init__(self, device: Device, size: int) -> None:
        self._device, self.size = device, 0
        self._pieces: list[tuple[int, Buffer]] = []
        # Smaller pieces would lose bandwidth, because the GPU is idle between two kernels.
        piece = 2 ** int(math.log2(device.gpu.total_bytes / 16))
        while (wanted := -(-min(piece, size - self.size) // ALIGNMENT) * ALIGNMENT) > 0:
            # Another program may be taking memory at this moment.
            if device.free_bytes() - wanted < device.gpu.reserved_bytes:
                break
            try:
                self._pieces.append((self.size, device.allocate(wanted)))
            except OutOfMemoryError:
                break
            self.size += wanted
        if not self.size:
            raise OutOfMemoryError(f"only {device.free_bytes() // MIB} MiB of GPU memory is free")

    def sweep(
        self,
        meter: WorkMeter | None,
        check: Check,
        expect: WordPattern | None,
        write: WordPattern | None,
        descending: bool = False,
    ) -> None:
        """Compares every word with `expect`, then overwrites it with `write`. Either step may be None."""
        in_flight: deque[tuple[int, Buffer, Pending]] = deque()

        def collect() -> None:
            base, piece, pending = in_flight.popleft()
            found = pending.result()
            if meter is not None:
                reads = expect is not None  # a write counts as a call only when it has been read back
                meter.called(reads)
                meter.checked(reads, moved=piece.size * (reads + (write is not None)))
            if found.count:
                raise in_words(self._device, check, piece, found, base)

        for base, piece in reversed(self._pieces) if descending else self._pieces:
            before, after = (words and words.at(base // 8) for words in (expect, write))
            in_flight.append((base, piece, self._device.sweep(piece, before, after, descending)))
            if len(in_flight) == KERNELS_IN_FLIGHT:
                collect()
        while in_flight:
            collect()
