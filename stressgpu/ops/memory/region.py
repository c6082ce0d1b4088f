"""A large region of GPU memory that a pattern test writes and reads back."""

import math
from collections import deque

from stressgpu.machine.buffers import ALIGNMENT, Buffer, Pending
from stressgpu.machine.errors import OutOfMemoryError
from stressgpu.machine.protocols import Device
from stressgpu.model.faults import Check
from stressgpu.model.machine import GIB, MIB
from stressgpu.model.tensors import WordPattern
from stressgpu.verify.mismatches import in_words
from stressgpu.verify.work_meter import WorkMeter

KERNELS_IN_FLIGHT = 4


class Region:
    """Allocates as much of `size` as is available, in pieces small enough to keep each kernel short."""

    def __init__(self, device: Device, size: int) -> None:
        self._device, self.size = device, 0
        self._pieces: list[tuple[int, Buffer]] = []
        piece = min(2 * GIB, 2 ** int(math.log2(device.gpu.total_bytes / 16)))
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
        meter: WorkMeter,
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
            # A write counts as a call only when it has been read back.
            meter.called(expect is not None)
            meter.checked(expect is not None, moved=piece.size * ((expect is not None) + (write is not None)))
            if found.count:
                raise in_words(self._device, check, piece, found, base)

        for base, piece in reversed(self._pieces) if descending else self._pieces:
            before, after = (words and words.at(base // 8) for words in (expect, write))
            in_flight.append((base, piece, self._device.sweep(piece, before, after, descending)))
            if len(in_flight) == KERNELS_IN_FLIGHT:
                collect()
        while in_flight:
            collect()
