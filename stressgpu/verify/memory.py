"""Pattern tests of GPU memory."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from stressgpu.machine.buffers import ALIGNMENT, Buffer, Pending
from stressgpu.machine.errors import NoRoomError
from stressgpu.machine.protocols import Device
from stressgpu.model.cases import MemoryCase
from stressgpu.model.events import CoverageReached
from stressgpu.model.faults import Check
from stressgpu.model.machine import GIB, MIB
from stressgpu.model.seeds import derive
from stressgpu.model.tensors import WordPattern
from stressgpu.verify.mismatches import in_words
from stressgpu.verify.sizing import usable_bytes
from stressgpu.verify.work_meter import WorkMeter

_IN_FLIGHT = 4
_PATTERNS_PER_CYCLE = 8
_EVERY_BYTE = 0x0101010101010101


class Region:
    """As much of `size` as can be had, in pieces small enough to keep each kernel short."""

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
            except NoRoomError:
                break
            self.size += wanted
        if not self.size:
            raise NoRoomError(f"only {device.free_bytes() // MIB} MiB of GPU memory is free")

    def sweep(
        self,
        meter: WorkMeter,
        check: Check,
        expect: WordPattern | None,
        write: WordPattern | None,
        descending: bool = False,
    ) -> None:
        in_flight: deque[tuple[int, Buffer, Pending]] = deque()

        def collect() -> None:
            base, piece, pending = in_flight.popleft()
            found = pending.result()
            # A write is only a call once it has been read back.
            meter.called(expect is not None)
            meter.checked(expect is not None, moved=piece.size * ((expect is not None) + (write is not None)))
            if found.count:
                raise in_words(self._device, check, piece, found, base)

        for base, piece in reversed(self._pieces) if descending else self._pieces:
            before, after = (words and words.at(base // 8) for words in (expect, write))
            in_flight.append((base, piece, self._device.sweep(piece, before, after, descending)))
            if len(in_flight) == _IN_FLIGHT:
                collect()
        while in_flight:
            collect()


@dataclass(frozen=True)
class Retained:
    region: Region
    pattern: WordPattern


def _patterns(seed: int) -> Iterator[WordPattern]:
    """Each is followed by its inverse, which makes every pair of passes a moving inversion."""
    for cycle in itertools.count():
        walking = _EVERY_BYTE << (seed + cycle) % 8
        random = WordPattern("random", derive(seed, cycle))
        for pattern in (
            WordPattern("address", 0),
            WordPattern("constant", 0),
            WordPattern("constant", walking),
            random,
        ):
            yield pattern
            yield pattern.inverse()


def retain(device: Device, case: MemoryCase, meter: WorkMeter) -> Retained:
    """Leaves at least half of the room to the workloads that will heat the card."""
    region = Region(device, int(min(case.share, 0.5) * usable_bytes(device)))
    pattern = WordPattern("random", case.seed)
    region.sweep(meter, "retention", None, pattern)
    return Retained(region, pattern)


def read_back(retained: Retained, device: Device, meter: WorkMeter) -> None:
    retained.region.sweep(meter, "retention", retained.pattern, None)
    total = device.gpu.total_bytes
    meter.sink.emit(
        CoverageReached(gpu=meter.gpu, what="retained-memory", reached=retained.region.size, of=total)
    )


def sweep(device: Device, case: MemoryCase, until: float, meter: WorkMeter) -> None:
    gpu = device.gpu
    # The kernel and its records take their memory now, while there is some.
    warm_up = device.allocate(ALIGNMENT)
    for pending in [device.sweep(warm_up, None, WordPattern("constant", 0)) for _ in range(_IN_FLIGHT)]:
        pending.result()
    free = device.free_bytes()
    # Another GPU's worker may open a context here, to test peer transfers.
    spare = gpu.reserved_bytes + (gpu.process_bytes if gpu.peers else gpu.process_bytes // 16)
    with meter.waiting():
        region = Region(device, min(math.ceil(case.share * free), free - spare))
    meter.steady()
    written = None
    for number, pattern in enumerate(_patterns(case.seed)):
        if number >= _PATTERNS_PER_CYCLE and time.monotonic() >= until:
            break
        region.sweep(meter, "pattern", written, pattern, descending=number % 2 == 0)
        written = pattern
    region.sweep(meter, "pattern", written, None)
    meter.report()
    meter.sink.emit(CoverageReached(gpu=meter.gpu, what="free-memory", reached=region.size, of=free))
    meter.sink.emit(
        CoverageReached(gpu=meter.gpu, what="total-memory", reached=region.size, of=gpu.total_bytes)
    )
